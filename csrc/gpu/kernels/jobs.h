// What the host tells each kernel. Both sides compile this, so every field is a 64-bit word.
// An address counts words from the heap's start, and 0 stands for none.

enum {  // NOLINT(performance-enum-size): OpenCL C cannot name a base type
  kThreads = 256,     // in every group
  kTileBits = 11,     // a group transforms 2^11 residues in shared memory, eight to a thread
  kLowPassBits = 9,   // of a transform that takes two passes
  kTargets = 8,       // that one thread converts to, from one reading of the sources
  kRows = 4,          // that one thread sums, from one reading of the operands
  kMostTerms = 2048,  // between two reductions of a sum, which holds 2^13 products
};

typedef struct {
  u64 value, quotient;  // floor(value * 2^64 / q), for Shoup's multiplication
} Factor;

typedef struct {
  u64 q, one;   // floor(2^64 / q)
  Factor wrap;  // 2^64 modulo q
} Prime;

typedef struct {
  u64 in, out, length;
} CopyJob;

typedef struct {
  u64 q, a, b, out;
} AddJob;

// `stages` butterfly stages, from spans of 2^lowest up, of transforms that lie end to end.
typedef struct {
  Prime prime;
  u64 twiddles;  // Factors: powers of the root in bit-reversed order
  u64 in, out, length, log_size, lowest, stages;
  u64 shifts;     // if set, `in` is signed, and each transform's is times 2 to its word here
  u64 addend;     // added to a forward transform's result, times `factor`
  Factor factor;  // of an inverse transform's result
} PassJob;

// The list has each source's reciprocal, as a double.
typedef struct {
  Prime primes[kTargets];
  u64 scalars[kTargets];  // one for each source, and one for the rounded sum
  u64 outs[kTargets];
  u64 sources, source_count, degree, list;
} ConvertJob;

// The list has the addresses of each digit, and of its key's body and mask.
typedef struct {
  Prime prime;
  u64 outs[2], addends[2], afters[2];
  u64 factor, galois, log_degree, digits, list;
} SwitchJob;

// The list has both halves of each product's factors, and then of each weighted pair, with its
// runs and the logarithm of their length.
typedef struct {
  Prime prime;
  u64 outs[3];
  u64 products, multiplier, weighted, constant_runs, constant_shift, list;
} CombineJob;

// Each entry is an operand's index and then its term in each row, counted from 1. The list has
// both halves of every operand.
typedef struct {
  Prime prime;
  u64 outs[kRows][2];
  u64 entries, entry_count, runs, log_size, run_shift, list;
} SumJob;

// The list has AES's round keys.
typedef struct {
  u64 q, mask, stream, out, columns, list;
} ExpandJob;

// As WeightDiagonals. `twiddles` are the encoder's, and `factor` is a double.
typedef struct {
  u64 weights, outputs, inputs, log_columns, cyclic, folded, twin;
  u64 places, place_count, twiddles, factor, scratch, out;
} EncodeJob;
