// Arithmetic modulo a prime under 2^50.

// From any word to [0, 2q).
FUNCTION u64 times(u64 x, u64 value, u64 quotient, u64 q) {
  return x * value - mul_hi(x, quotient) * q;
}

FUNCTION u64 below(u64 x, u64 bound) { return x >= bound ? x - bound : x; }

FUNCTION u64 reduce(u64 x, Prime p) { return below(times(x, 1, p.one, p.q), p.q); }

// Products of 25-bit halves, which a GPU multiplies and adds in one instruction, with no carry.
typedef struct {
  u64 low, middle, high;
} Sum;

FUNCTION Sum sum_of(u64 x) {
  const Sum sum = {x, 0, 0};
  return sum;
}

FUNCTION Sum plus_product(Sum sum, u64 a, u64 b) {
  const u32 a0 = (u32)a & 0x1ffffff, a1 = (u32)(a >> 25);
  const u32 b0 = (u32)b & 0x1ffffff, b1 = (u32)(b >> 25);
  sum.low += (u64)a0 * b0;
  sum.middle += (u64)a0 * b1;
  sum.middle += (u64)a1 * b0;
  sum.high += (u64)a1 * b1;
  return sum;
}

FUNCTION u64 total(Sum sum, Prime p) {
  const u64 first = sum.low + (sum.middle << 25), lower = first + (sum.high << 50);
  const u64 upper = (sum.middle >> 39) + (sum.high >> 14) + (first < sum.low) + (lower < first);
  const u64 both = times(upper, p.wrap.value, p.wrap.quotient, p.q) + times(lower, 1, p.one, p.q);
  return below(below(both, 2 * p.q), p.q);
}

KERNEL(copy) {
  const CopyJob job = *JOB(CopyJob);
  if (POSITION < job.length) heap[job.out + POSITION] = heap[job.in + POSITION];
}

KERNEL(add) {
  const AddJob job = *JOB(AddJob);
  heap[job.out + POSITION] = below(heap[job.a + POSITION] + heap[job.b + POSITION], job.q);
}
