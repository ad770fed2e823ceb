// From a plain matrix to its diagonals' coefficients, with the very operations of
// ckks/weight_diagonals.cpp and ckks/encoder.cpp. A group takes one diagonal, or several short ones.

FUNCTION double weight_at(GLOBAL const u64* heap, EncodeJob job, u64 row, u64 column, u64 source) {
  const u64 columns = (u64)1 << job.log_columns;
  if (job.cyclic != 0) source &= columns - 1;
  if (source >= columns || row >= job.outputs || column + source >= job.inputs) return 0;
  const u64 index = row * job.inputs + column + source;
  return as_float((u32)(heap[job.weights + index / 2] >> (index % 2 * 32)));
}

FUNCTION u64 nearest(double x) { return (u64)(i64)(x + copysign(0.5, x)); }

KERNEL(encode) {
  const EncodeJob job = *JOB(EncodeJob);
  const u32 period = 1U << job.log_columns, lanes = period < kThreads ? period : kThreads;
  const u64 diagonal = (u64)PART * (kThreads / lanes) + THREAD / lanes;
  const u32 lane = THREAD % lanes, size = diagonal < job.place_count ? period : 0;
  GLOBAL double* real = (GLOBAL double*)(heap + job.scratch) + 2 * period * diagonal;
  GLOBAL double* imaginary = real + period;
  GLOBAL const double* twiddles = (GLOBAL const double*)(heap + job.twiddles);
  for (u32 k = lane; k < size; k += lanes) {
    GLOBAL const u64* place = heap + job.places + 4 * diagonal;
    const u64 f = (k + place[3]) & (period - 1), row = place[0] + f, source = f + place[2];
    const double own = weight_at(heap, job, row, place[1], source);
    real[k] = job.folded != 0 ? own * 0.5 : own;
    imaginary[k] =
        job.folded != 0 ? weight_at(heap, job, row, place[1], source + job.twin) * -0.5 : 0;
  }
  HEAP_BARRIER();
  for (u32 span = period / 2; span != 0; span /= 2) {
    for (u32 pair = lane; pair < size / 2; pair += lanes) {
      const u32 j = pair & (span - 1), k = 2 * pair - j, l = k + span;
      const double cosine = twiddles[2 * (span + j)], sine = twiddles[2 * (span + j) + 1];
      const double x = real[k] - real[l], y = imaginary[k] - imaginary[l];
      real[k] += real[l];
      imaginary[k] += imaginary[l];
      real[l] = x * cosine + y * sine;
      imaginary[l] = y * cosine - x * sine;
    }
    HEAP_BARRIER();
  }
  for (u32 k = lane; k < size; k += lanes) {
    const u32 from = reversed(k) >> 1 >> (31 - (u32)job.log_columns);
    const u64 out = job.out + 2 * period * diagonal + k;
    heap[out] = nearest(real[from] * as_double(job.factor));
    heap[out + period] = nearest(imaginary[from] * as_double(job.factor));
  }
}
