#include "gpu/plaintexts.hpp"

#include <algorithm>
#include <cmath>

namespace fheformer::gpu {

Plaintexts::Plaintexts(const DeviceRing& ring, std::span<const Plaintext* const> plaintexts,
                       bool keep_residues)
    : ring_(&ring),
      count_(plaintexts.size()),
      log_size_(plaintexts.empty() ? 1 : std::countr_zero(plaintexts[0]->coefficients.size())),
      kept_(keep_residues ? ring.host().prime_count() : 0) {
  std::vector<u64> all;
  all.reserve(words() + count_);
  for (const Plaintext* plain : plaintexts)
    all.insert(all.end(), plain->coefficients.begin(), plain->coefficients.end());
  for (const Plaintext* plain : plaintexts) all.push_back(plain->shift);
  coefficients_ = ring.queue().upload(all);
}

Plaintexts::Plaintexts(const DeviceRing& ring, size_t count, size_t period)
    : ring_(&ring),
      count_(count),
      log_size_(std::countr_zero(2 * period)),
      coefficients_(ring.queue().allocate(words() + count)) {
  ring.queue().write(coefficients_.at(words()), std::vector<u64>(count));
}

std::vector<Plaintexts::Runs> Plaintexts::runs(const Primes& primes) const {
  const std::scoped_lock lock(keeping_);
  std::vector<Runs> all;
  std::vector<DeviceRing::Transform> transforms;
  for (const size_t prime : primes) {
    if (!kept_.empty() && kept_[prime]) {
      all.push_back(kept_[prime]);
      continue;
    }
    all.push_back(std::make_shared<Block>(ring_->queue().allocate(words())));
    transforms.push_back(
        {prime, coefficients(), all.back()->at(), 1, 0, coefficients_.at(words())});
  }
  ring_->forward(transforms, log_size_, count_);
  for (size_t i = 0; !kept_.empty() && i < primes.size(); ++i) kept_[primes[i]] = all[i];
  return all;
}

struct WeightEncoder::Matrix : Resident {
  std::shared_ptr<Queue> queue;
  Block floats;
  float largest = 0;
};

const WeightEncoder::Matrix& WeightEncoder::resident(const WeightDiagonals& diagonals) const {
  const std::span<const float> weights = diagonals.weights;
  return diagonals.copies.on<Matrix>(&ring_->queue(), [&] {
    const std::scoped_lock lock(sharing_);
    std::weak_ptr<Matrix>& known = matrices_[{weights.data(), weights.size()}];
    if (std::shared_ptr<Matrix> matrix = known.lock()) return matrix;
    std::vector<u64> words((weights.size() + 1) / 2);
    std::memcpy(words.data(), weights.data(), weights.size_bytes());
    // As integers, sizes keep their order, and infinities and NaNs come last.
    std::uint32_t top = 0;
    for (const float weight : weights)
      top = std::max(top, std::bit_cast<std::uint32_t>(std::abs(weight)));
    auto matrix = std::make_shared<Matrix>();
    matrix->queue = ring_->shared_queue();
    matrix->floats = ring_->queue().upload(words);
    matrix->largest = std::bit_cast<float>(top);
    known = matrix;
    return matrix;
  });
}

std::unique_ptr<Plaintexts> WeightEncoder::encode(const WeightDiagonals& diagonals,
                                                  double scale) const {
  const Matrix& matrix = resident(diagonals);
  if (!(matrix.largest * std::abs(scale) < 0x1p61)) return nullptr;
  Queue& queue = ring_->queue();
  const size_t slots = ring_->degree() / 2;
  const Address twiddles = queue.constant({kEncoderTwiddles, slots}, [&] {
    std::vector<u64> table;
    for (size_t index = 0; index < slots; ++index) {
      const Complex twiddle = encoder_->twiddle(0, index);
      table.insert(table.end(),
                   {std::bit_cast<u64>(twiddle.real()), std::bit_cast<u64>(twiddle.imag())});
    }
    return table;
  });

  const size_t count = diagonals.places.size(), period = diagonals.columns;
  std::vector<u64> words;
  words.reserve(4 * count);
  for (const auto& [row, column, offset, back] : diagonals.places)
    words.insert(words.end(), {row, column, offset, back});
  auto result = std::make_unique<Plaintexts>(*ring_, count, period);
  const Block places = queue.upload(words), scratch = queue.allocate(result->words());
  const size_t stages = std::countr_zero(period),
               together = kThreads / std::min<size_t>(period, kThreads);
  const EncodeJob job{matrix.floats.at(),
                      diagonals.outputs,
                      diagonals.inputs,
                      stages,
                      diagonals.cyclic ? 1U : 0U,
                      diagonals.folded ? 1U : 0U,
                      diagonals.twin,
                      places.at(),
                      count,
                      twiddles,
                      std::bit_cast<u64>(scale / static_cast<double>(period)),
                      scratch.at(),
                      result->coefficients()};
  // Each weight is fetched with the three words beside it.
  const size_t moved = result->words() * (4 + 3 + 3 * stages);
  queue.launch(Kernel::kEncode, Jobs<EncodeJob>{{job}, {}, moved},
               (count + together - 1) / together);
  return result;
}

}  // namespace fheformer::gpu
