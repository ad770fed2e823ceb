// Base conversion, a key's masks, and the products of a key switch.

// As ring/base_conversion.hpp. The doubles are summed in the CPU's order, and so round alike.
KERNEL(convert) {
  GLOBAL const ConvertJob* job = JOB(ConvertJob);
  GLOBAL const u64* reciprocals = LIST(job);
  const u32 x = POSITION, sources = (u32)job->source_count;
  Sum sums[kTargets];
#pragma unroll
  for (u32 t = 0; t < kTargets; ++t) sums[t] = sum_of(0);
  double turns = 0;
  for (u32 i = 0; i <= sources; ++i) {
    u64 term;
    if (i < sources) {
      term = heap[job->sources + i * job->degree + x];
      turns += (double)(i64)term * as_double(reciprocals[i]);
    } else {
      term = (u64)(i64)rint(turns);
    }
#pragma unroll
    for (u32 t = 0; t < kTargets; ++t) {
      if (job->outs[t] != 0) sums[t] = plus_product(sums[t], term, heap[job->scalars[t] + i]);
    }
  }
#pragma unroll
  for (u32 t = 0; t < kTargets; ++t) {
    if (job->outs[t] != 0) heap[job->outs[t] + x] = total(sums[t], job->primes[t]);
  }
}

// automorphism(digits * key + factor * addends) + afters, for both halves. The automorphism keeps
// aligned runs together, so a warp's reads stay in the same few cache lines.
KERNEL(switch_key) {
  GLOBAL const SwitchJob* job = JOB(SwitchJob);
  GLOBAL const u64* limbs = LIST(job);
  const u32 x = POSITION, spare = 32 - (u32)job->log_degree;
  const u32 exponent = (2 * (reversed(x) >> spare) + 1) * (u32)job->galois;
  const u32 from = reversed(exponent >> 1 << spare);
  Sum sums[2];
#pragma unroll
  for (u32 h = 0; h < 2; ++h) {
    sums[h] = sum_of(job->afters[h] == 0 ? 0 : heap[job->afters[h] + x]);
    if (job->addends[h] != 0)
      sums[h] = plus_product(sums[h], heap[job->addends[h] + from], job->factor);
  }
  for (u32 i = 0; i < (u32)job->digits; ++i, limbs += 3) {
    const u64 digit = heap[limbs[0] + from];
#pragma unroll
    for (u32 h = 0; h < 2; ++h) sums[h] = plus_product(sums[h], digit, heap[limbs[1 + h] + from]);
  }
#pragma unroll
  for (u32 h = 0; h < 2; ++h) heap[job->outs[h] + x] = total(sums[h], job->prime);
}

// A column of AES's next state. The last round substitutes, and does not mix.
FUNCTION u32 aes_column(LOCAL const u32* columns, u32 a, u32 b, u32 c, u32 d, bool last) {
  a = columns[a & 255], b = columns[b >> 8 & 255], c = columns[c >> 16 & 255], d = columns[d >> 24];
  if (last) return (a >> 8 & 255) | (b & 0xff00) | (c & 0xff00) << 8 | (d & 0xff00) << 16;
  return a ^ rotate(b, 8U) ^ rotate(c, 16U) ^ rotate(d, 24U);
}

// As ring/uniform.hpp: two residues from each block, drawn again until they are under the prime.
KERNEL(expand) {
  SHARED u32 columns[kThreads];
  GLOBAL const ExpandJob* job = JOB(ExpandJob);
  GLOBAL const u64* key = LIST(job);
  columns[THREAD] = (u32)heap[job->columns + THREAD];
  SHARED_BARRIER();
  const u64 q = job->q;
  u64 even = q, odd = q;
  for (u32 attempt = 0; even >= q || odd >= q; ++attempt) {
    u32 s0 = POSITION ^ (u32)key[0], s1 = (u32)key[1];
    u32 s2 = (u32)job->stream ^ (u32)key[2], s3 = attempt ^ (u32)key[3];
    for (u32 k = 4; k <= 40; k += 4) {
      const u32 t0 = aes_column(columns, s0, s1, s2, s3, k == 40) ^ (u32)key[k];
      const u32 t1 = aes_column(columns, s1, s2, s3, s0, k == 40) ^ (u32)key[k + 1];
      const u32 t2 = aes_column(columns, s2, s3, s0, s1, k == 40) ^ (u32)key[k + 2];
      s3 = aes_column(columns, s3, s0, s1, s2, k == 40) ^ (u32)key[k + 3];
      s0 = t0, s1 = t1, s2 = t2;
    }
    if (even >= q) even = ((u64)s1 << 32 | s0) & job->mask;
    if (odd >= q) odd = ((u64)s3 << 32 | s2) & job->mask;
  }
  heap[job->out + 2 * POSITION] = even;
  heap[job->out + 2 * POSITION + 1] = odd;
}
