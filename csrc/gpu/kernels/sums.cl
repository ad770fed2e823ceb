// Sums of products of ciphertexts and plaintexts. A plaintext has one residue for each run.

// One limb of a Combination.
KERNEL(combine) {
  GLOBAL const CombineJob* job = JOB(CombineJob);
  GLOBAL const u64* limbs = LIST(job);
  const Prime p = job->prime;
  const u32 x = POSITION, products = (u32)job->products, terms = products + (u32)job->weighted;
  Sum sums[3] = {sum_of(job->constant_runs == 0
                            ? 0
                            : heap[job->constant_runs + (x >> (u32)job->constant_shift)]),
                 sum_of(0), sum_of(0)};
  for (u32 i = 0; i < terms; ++i, limbs += 4) {
    u64 body = heap[limbs[0] + x], mask = heap[limbs[1] + x];
    if (i < products) {
      if (job->multiplier == 2) body = below(2 * body, p.q), mask = below(2 * mask, p.q);
      const u64 other_body = heap[limbs[2] + x], other_mask = heap[limbs[3] + x];
      sums[0] = plus_product(sums[0], body, other_body);
      sums[1] = plus_product(plus_product(sums[1], body, other_mask), mask, other_body);
      sums[2] = plus_product(sums[2], mask, other_mask);
    } else {
      const u64 weight = heap[limbs[2] + (x >> (u32)limbs[3])];
      sums[0] = plus_product(sums[0], body, weight);
      sums[1] = plus_product(sums[1], mask, weight);
    }
    if (i % kMostTerms != kMostTerms - 1) continue;
#pragma unroll
    for (u32 power = 0; power < 3; ++power) sums[power] = sum_of(total(sums[power], p));
  }
#pragma unroll
  for (u32 power = 0; power < 3; ++power) {
    if (job->outs[power] != 0) heap[job->outs[power] + x] = total(sums[power], p);
  }
}

// One limb of a few rows of BabySteps.
KERNEL(sum_rows) {
  GLOBAL const SumJob* job = JOB(SumJob);
  GLOBAL const u64* operands = LIST(job);
  GLOBAL const u64* entry = heap + job->entries;
  const Prime p = job->prime;
  const u32 x = POSITION, log_size = (u32)job->log_size, entries = (u32)job->entry_count;
  const u64 run = job->runs + (x >> (u32)job->run_shift);
  Sum sums[kRows][2];
#pragma unroll
  for (u32 row = 0; row < kRows; ++row) sums[row][0] = sums[row][1] = sum_of(0);
  for (u32 i = 0; i < entries; ++i, entry += 1 + kRows) {
    const u64 body = heap[operands[2 * entry[0]] + x], mask = heap[operands[2 * entry[0] + 1] + x];
#pragma unroll
    for (u32 row = 0; row < kRows; ++row) {
      if (entry[1 + row] == 0) continue;
      const u64 weight = heap[run + ((entry[1 + row] - 1) << log_size)];
      sums[row][0] = plus_product(sums[row][0], body, weight);
      sums[row][1] = plus_product(sums[row][1], mask, weight);
    }
    if (i % kMostTerms != kMostTerms - 1) continue;
#pragma unroll
    for (u32 k = 0; k < 2 * kRows; ++k) sums[k / 2][k % 2] = sum_of(total(sums[k / 2][k % 2], p));
  }
#pragma unroll
  for (u32 k = 0; k < 2 * kRows; ++k) {
    const u64 out = job->outs[k / 2][k % 2];
    if (out != 0) heap[out + x] = total(sums[k / 2][k % 2], p);
  }
}
