// The negacyclic NTT of ring/ntt.hpp, in one pass over the memory up to 2^11 and in two beyond.
//
// A group holds a tile in shared memory: whole transforms, or the same few columns of every row
// of one. Each thread takes eight values through three stages between two barriers. Nothing is
// reduced within a pass: values stay under 2^56 going forwards, and under 2^63 going back.

typedef struct {
  u64 start;     // of the tile's first transform, or of the tile itself if it is contiguous
  u32 offset;    // from there to the tile
  u32 columns;   // the bits of a tile's index under those that the butterflies span
  u32 lowest, stages, log_size;
} Tile;

FUNCTION Tile tile_of(PassJob job, u32 part) {
  Tile tile = {(u64)part << kTileBits, 0, 0, (u32)job.lowest, (u32)job.stages, (u32)job.log_size};
  if (tile.lowest != 0) {
    const u32 parts = tile.log_size - kTileBits;
    tile.columns = kTileBits - tile.stages;
    tile.start = (u64)(part >> parts) << tile.log_size;
    tile.offset = (part & ((1U << parts) - 1)) << tile.columns;
  }
  return tile;
}

FUNCTION u64 place(Tile tile, u32 index) {
  const u32 column = index & ((1U << tile.columns) - 1);
  return tile.start + (tile.offset + (index >> tile.columns << tile.lowest) + column);
}

// Keeps the 16 words that a half warp reads in different banks, at every stride.
FUNCTION u32 banked(u32 index) { return index ^ (index >> 3 & 15); }

// The stages whose spans in the tile are 2^first up to 2^(end - 1), at most three.
FUNCTION void run_stages(LOCAL u64* values, GLOBAL const TwoWords* twiddles, Tile tile, u32 first,
                         u32 end, u64 q, bool inverse) {
  const u32 window = first < kTileBits - 3 ? first : kTileBits - 3;
  const u32 base = THREAD >> window << (window + 3) | (THREAD & ((1U << window) - 1));
  const u32 position = (u32)place(tile, base);
  u64 x[8];
#pragma unroll
  for (u32 k = 0; k < 8; ++k) x[k] = values[banked(base | k << window)];
#pragma unroll
  for (u32 step = 0; step < 3; ++step) {
    const u32 bit = inverse ? step : 2 - step;
    if (window + bit < first || window + bit >= end) continue;
    const u32 above = window + bit - tile.columns + tile.lowest + 1;
    const u32 blocks = 1U << (tile.log_size - above);
#pragma unroll
    for (u32 pair = 0; pair < 4; ++pair) {
      const u32 block = (position >> above) + (pair >> bit);
      const u32 k = pair >> bit << (bit + 1) | (pair & ((1U << bit) - 1)), l = k | 1U << bit;
      // A twiddle's inverse is minus its mirror image within the stage.
      const TwoWords w = twiddles[blocks | ((inverse ? ~block : block) & (blocks - 1))];
      const u64 a = x[k], b = inverse ? x[l] : times(x[l], w.x, w.y, q);
      x[k] = a + b;
      x[l] = inverse ? times(b + (q << 12) - a, w.x, w.y, q) : a + 2 * q - b;
    }
  }
#pragma unroll
  for (u32 k = 0; k < 8; ++k) values[banked(base | k << window)] = x[k];
}

FUNCTION void run_pass(LOCAL u64* values, GLOBAL const TwoWords* twiddles, Tile tile, u64 q,
                       bool inverse) {
  const u32 steps = (tile.stages + 2) / 3;
  SHARED_BARRIER();
  for (u32 step = 0; step < steps; ++step) {
    const u32 first = 3 * (inverse ? step : steps - 1 - step);
    const u32 end = first + 3 < tile.stages ? first + 3 : tile.stages;
    run_stages(values, twiddles, tile, tile.columns + first, tile.columns + end, q, inverse);
    SHARED_BARRIER();
  }
}

FUNCTION u64 residue_of(i64 coefficient, u64 shift, Prime p) {
  u64 x = reduce(coefficient < 0 ? 0 - (u64)coefficient : (u64)coefficient, p);
#pragma unroll 1
  for (u64 done = 0; done < shift; done += 13)
    x = reduce(x << (shift - done < 13 ? shift - done : 13), p);
  return coefficient < 0 ? p.q - x : x;
}

KERNEL(forward) {
  SHARED u64 values[1 << kTileBits];
  const PassJob job = *JOB(PassJob);
  const Tile tile = tile_of(job, PART);
#pragma unroll
  for (u32 k = 0; k < 8; ++k) {
    const u32 index = k * kThreads + THREAD;
    const u64 at = place(tile, index);
    u64 x = at < job.length ? heap[job.in + at] : 0;
    if (job.shifts != 0 && at < job.length)
      x = residue_of((i64)x, heap[job.shifts + (at >> tile.log_size)], job.prime);
    values[banked(index)] = x;
  }
  run_pass(values, (GLOBAL const TwoWords*)(heap + job.twiddles), tile, job.prime.q, false);
#pragma unroll
  for (u32 k = 0; k < 8; ++k) {
    const u32 index = k * kThreads + THREAD;
    const u64 at = place(tile, index);
    if (at >= job.length) continue;
    u64 x = values[banked(index)];
    if (job.addend != 0)
      x += times(heap[job.addend + at], job.factor.value, job.factor.quotient, job.prime.q);
    heap[job.out + at] = tile.lowest == 0 ? reduce(x, job.prime) : x;
  }
}

KERNEL(inverse) {
  SHARED u64 values[1 << kTileBits];
  const PassJob job = *JOB(PassJob);
  const Tile tile = tile_of(job, PART);
#pragma unroll
  for (u32 k = 0; k < 8; ++k) {
    const u32 index = k * kThreads + THREAD;
    const u64 at = place(tile, index);
    values[banked(index)] = at < job.length ? heap[job.in + at] : 0;
  }
  run_pass(values, (GLOBAL const TwoWords*)(heap + job.twiddles), tile, job.prime.q, true);
#pragma unroll
  for (u32 k = 0; k < 8; ++k) {
    const u32 index = k * kThreads + THREAD;
    const u64 at = place(tile, index), q = job.prime.q;
    if (at >= job.length) continue;
    heap[job.out + at] =
        below(times(values[banked(index)], job.factor.value, job.factor.quotient, q), q);
  }
}
