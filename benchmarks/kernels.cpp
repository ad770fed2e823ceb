// Each kernel's time on one limb of N = 2^16, and whole operations, on one thread.
// Usage: kernel_benchmark [KERNEL_SET [PART_OF_A_NAME]]
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <string>

#include "ckks/bootstrap.hpp"
#include "ckks/dense.hpp"
#include "ckks/secret_key.hpp"
#include "tests/recipes.hpp"

namespace fheformer {
namespace {

struct Bench {
  const KernelSet& kernels;
  std::string wanted;

  bool wants(const std::string& name) const { return name.find(wanted) != std::string::npos; }

  template <class Work>
  void time(const std::string& name, size_t repeats, const Work& work) const {
    if (!wants(name)) return;
    std::vector<double> times(repeats + 1);
    for (double& time : times) {
      const auto start = std::chrono::steady_clock::now();
      work();
      time = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    }
    std::ranges::sort(times);
    std::printf("%-40s median %10.3f ms, least %10.3f ms\n", name.c_str(), 1e3 * times[repeats / 2],
                1e3 * times[0]);
  }

  void limbs(const Context& context) const {
    const Ring& ring = context.ring;
    const Primes specials = context.parameters.specials(8);
    const size_t n = ring.degree();
    const UniformPoly uniform({}, 0);
    Poly source = ring.allocate(specials);
    for (const size_t prime : specials)
      uniform.fill(source[prime], 0, n, prime, ring.modulus(prime));
    const Limb limb = ring.limb();
    for (const size_t prime : {size_t{0}, specials[0], context.parameters.low().size()}) {
      const Modulus& q = ring.modulus(prime);
      const std::string bits = ", " + std::to_string(q.bits) + " bits";
      u64* data = limb.get();
      time("limb: expand a seed" + bits, 200, [&] { uniform.fill(data, 0, n, prime, q); });
      uniform.fill(data, 0, n, prime, q);
      time("limb: forward NTT" + bits, 200, [&] { ring.ntt(prime).forward(data, data); });
      time("limb: inverse NTT" + bits, 200, [&] { ring.ntt(prime).inverse(data, data); });
      const std::vector<const u64*> terms(64, data);
      for (const size_t count : {4, 64}) {
        time("limb: " + std::to_string(count) + " products, cached" + bits, 50, [&] {
          for (size_t x = 0; x < n; x += kChunk)
            kernels.dot(data + kChunk, {terms.data(), terms.data(), count}, kChunk, q);
        });
      }
    }
  }

  // What a base conversion does between its NTTs.
  void shared_sums(const Context& context) const {
    const Ring& ring = context.ring;
    constexpr size_t kTerms = 10;
    const size_t n = ring.degree();
    const std::vector<u64> scalars(kVectorStep);
    std::vector<Limb> limbs(kTerms + kGroup);
    std::vector<const u64*> vectors;
    std::vector<SumTarget> targets;
    for (Limb& limb : limbs) {
      limb = ring.limb();
      std::fill_n(limb.get(), n, 0);  // zero is the same in operand form
      if (vectors.size() < kTerms) {
        vectors.push_back(limb.get());
      } else {
        targets.push_back({limb.get(), scalars.data(),
                           &ring.modulus(context.parameters.at_level(0).low + targets.size())});
      }
    }
    time("limb: 9 sums of the same 10 limbs", 50, [&] {
      kernels.sum_each(targets.data(), targets.size(), {vectors.data(), nullptr, kTerms, 48}, n);
    });
  }

  void rotation() const {
    const Context context(Parameters(test::sample_recipe(16, 22, false, 48, 9)), kernels, 1);
    const SecretKey secret(context);
    const Ciphertext x = secret.encrypt({0.5}, 22);
    const EvaluationKeys keys =
        secret.make_keys({{rotation_key(context.parameters, 1, x.basis), x.basis}});
    time("rotation, 22 levels", 60, [&] { Evaluator(context, keys).rotate(x, 1); });
  }

  // On the chain that BERT-base runs on.
  void bootstrap(const Context& context) const {
    const SecretKey secret(context);
    KeyPlan plan;
    BootstrapPlan(context.parameters, context.parameters.slots())
        .plan_keys(plan, context.parameters, 13);
    const EvaluationKeys keys = secret.make_keys(plan);
    const Bootstrapper bootstrapper(context, context.parameters.slots());
    const Ciphertext x = secret.encrypt({0.5}, 0);
    const Ciphertext* inputs[] = {&x};
    time("bootstrap to level 13", 3,
         [&] { bootstrapper.refresh(Evaluator(context, keys), inputs, 1, 13); });
  }

  void dense(const Context& context, size_t outputs, size_t inputs, size_t level,
             size_t tokens = 128) const {
    const std::string name = "matrix, " + std::to_string(tokens) + " tokens, " +
                             std::to_string(inputs) + " to " + std::to_string(outputs);
    if (!wants(name)) return;
    const std::vector<float> weights(outputs * inputs, 0.01F);
    const DenseLayer layer{weights, outputs, inputs, context.parameters.slots() / tokens,
                           false,   true,    32};
    const SecretKey secret(context);
    const Ciphertext x = secret.encrypt({0.5}, level);
    KeyPlan plan;
    layer.plan_keys(plan, context.parameters, x.basis);
    const EvaluationKeys keys = secret.make_keys(plan);
    const std::vector blocks((inputs + layer.columns - 1) / layer.columns, &x);
    time(name, 2, [&] { layer.apply(Evaluator(context, keys), blocks, x.basis, 0x1p40); });
  }
};

}  // namespace
}  // namespace fheformer

int main(int argc, char** argv) try {
  using namespace fheformer;
  const Bench bench{select_kernels(argc > 1 ? argv[1] : ""), argc > 2 ? argv[2] : ""};
  const Context context(Parameters(test::sample_recipe(16, 16, true)), bench.kernels, 1);
  bench.limbs(context);
  bench.shared_sums(context);
  if (bench.wants("rotation")) bench.rotation();
  if (bench.wants("bootstrap")) bench.bootstrap(context);
  bench.dense(context, 768, 768, 4);
  bench.dense(context, 3072, 768, 9);
  bench.dense(context, 768, 3072, 1);
  bench.dense(context, 3072, 768, 9, 32);
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
