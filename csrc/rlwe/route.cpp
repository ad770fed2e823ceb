#include "rlwe/route.hpp"

#include <cmath>

#include "rlwe/cost.hpp"

namespace fheformer {
namespace {

double bits(const Primes& primes, const std::vector<u64>& values) {
  double total = 0;
  for (const size_t prime : primes) total += std::log2(static_cast<double>(values[prime]));
  return total;
}

// Each digit joins the first lift that has room for it. Returns whether all have stayed in bounds.
bool gather_digits(Route& route, const Gadget& gadget, const std::vector<u64>& values) {
  const double budget = bits(route.specials, values) - kDigitSlackBits;
  bool fits = true;
  for (const Primes& digit : gadget.digits) {
    route.lift_of.push_back(kNoLift);
    if (digit.empty()) continue;
    const double room = budget - bits(digit, values);
    size_t lift = 0;
    while (lift < route.lifts.size() && bits(route.lifts[lift], values) > room) ++lift;
    if (lift == route.lifts.size()) route.lifts.emplace_back();
    route.lifts[lift] = route.lifts[lift] + digit;
    route.lift_of.back() = lift;
    route.primes = route.primes + digit;
    fits = fits && room >= 0;
  }
  return fits;
}

}  // namespace

Route cheapest_route(const Gadget& gadget, const std::vector<u64>& values) {
  const Primes& specials = gadget.specials;
  Route best{{}, {}, {}, specials, gadget.unused};
  gather_digits(best, gadget, values);
  for (auto end = specials.end() - 1; end > specials.begin(); --end) {
    Route route{{}, {}, {}, {specials.begin(), end}, Primes(end, specials.end()) + gadget.unused};
    if (!gather_digits(route, gadget, values)) break;
    if (SwitchCost(route).total() < SwitchCost(best).total()) best = std::move(route);
  }
  return best;
}

}  // namespace fheformer
