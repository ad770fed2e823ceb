// The few things that CUDA C and OpenCL C spell differently. The other files use only these.
//
// Every kernel runs `count` jobs of one kind, which lie in the heap from word `table` on. The job
// is the fast index of the groups, so that jobs which read the same limbs find them in cache.

#ifdef __CUDACC_RTC__
typedef unsigned long long u64;
typedef long long i64;
typedef unsigned int u32;
typedef ulonglong2 TwoWords;
#define ENTRY extern "C" __global__ __launch_bounds__(kThreads, 2)  // up to 128 registers
#define FUNCTION __device__ __forceinline__
#define GLOBAL
#define LOCAL
#define SHARED __shared__
#define THREAD threadIdx.x
#define GROUP blockIdx.x
#define SHARED_BARRIER() __syncthreads()
#define HEAP_BARRIER() __syncthreads()
#define mul_hi __umul64hi
#define as_double __longlong_as_double
#define as_float __uint_as_float
FUNCTION u32 rotate(u32 x, u32 bits) { return __funnelshift_l(x, x, bits); }
FUNCTION u32 reversed(u32 x) { return __brev(x); }
#else
#pragma OPENCL EXTENSION cl_khr_fp64 : enable
#pragma OPENCL FP_CONTRACT OFF  // as NVRTC's --fmad=false, so that doubles round as the CPU's do
typedef ulong u64;
typedef long i64;
typedef uint u32;
typedef ulong2 TwoWords;
#define ENTRY __kernel __attribute__((reqd_work_group_size(256, 1, 1)))
#define FUNCTION static inline
#define GLOBAL __global
#define LOCAL __local
#define SHARED __local
#define THREAD ((u32)get_local_id(0))
#define GROUP ((u32)get_group_id(0))
#define SHARED_BARRIER() barrier(CLK_LOCAL_MEM_FENCE)
#define HEAP_BARRIER() barrier(CLK_GLOBAL_MEM_FENCE)
FUNCTION u32 reversed(u32 x) {
  x = (x & 0x55555555) << 1 | (x >> 1 & 0x55555555);
  x = (x & 0x33333333) << 2 | (x >> 2 & 0x33333333);
  x = (x & 0x0f0f0f0f) << 4 | (x >> 4 & 0x0f0f0f0f);
  return rotate(x & 0x00ff00ff, 24U) | rotate(x & 0xff00ff00, 8U);
}
#endif

#define KERNEL(name) ENTRY void name(GLOBAL u64* heap, u64 table, u32 count)
#define JOB(Job) ((GLOBAL const Job*)(heap + table) + GROUP % count)
// Words that only this job reads follow the table.
#define LIST(job) (heap + table + count * (sizeof(*job) / 8) + job->list)
#define PART (GROUP / count)
#define POSITION (PART * kThreads + THREAD)
