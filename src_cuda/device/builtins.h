// The part of CUDA C++ that the kernels use.
//
// NVRTC compiles this folder for the GPU, and takes every function as a device function. g++ reads
// it too, to fill in the kernels' arguments. Only the tests define what is declared for g++ here.
#pragma once

#include <cstdint>

#ifdef __CUDACC_RTC__

#define MXOP_KERNEL extern "C" __global__ void __launch_bounds__(mxop::cuda::kBlock, 2)
#define MXOP_DEVICE __forceinline__
#define MXOP_OUT_OF_LINE __noinline__ inline
#define MXOP_UNROLL _Pragma("unroll")
#define MXOP_NO_UNROLL _Pragma("unroll 1")

MXOP_DEVICE float HalfBitsToFloat(uint16_t bits) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(bits));
  return value;
}

MXOP_DEVICE uint16_t FloatToHalfBits(float value) {
  uint16_t bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  return bits;
}

// NVRTC would split a plain assignment of 16 bytes into narrower stores.
MXOP_DEVICE void StoreWords(void* to, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  asm volatile(
      "{ .reg .u64 to; cvta.to.global.u64 to, %0; st.global.v4.b32 [to], {%1, %2, %3, %4}; }"
      :
      : "l"(to), "r"(a), "r"(b), "r"(c), "r"(d)
      : "memory");
}

#else

#define MXOP_KERNEL static void
#define MXOP_DEVICE inline
#define MXOP_OUT_OF_LINE inline
#define MXOP_UNROLL
#define MXOP_NO_UNROLL
#define __shared__ static

struct GridIndex {
  unsigned x;
};

extern GridIndex threadIdx, blockIdx, gridDim;

// The line tells one barrier from another.
void __syncthreads(int line = __builtin_LINE());
int __syncthreads_or(int predicate, int line = __builtin_LINE());
unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes, int line = __builtin_LINE());
uint64_t __umul64hi(uint64_t a, uint64_t b);
float HalfBitsToFloat(uint16_t bits);
uint16_t FloatToHalfBits(float value);

inline void StoreWords(void* to, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  struct alignas(16) [[gnu::may_alias]] Words {
    uint32_t a, b, c, d;
  };
  *static_cast<Words*>(to) = {a, b, c, d};
}

#endif

namespace mxop::cuda {

inline constexpr int kWarpBits = 5, kWarp = 1 << kWarpBits;
inline constexpr int kBlockBits = 8, kBlock = 1 << kBlockBits;  // the threads of every block

template <class N>
constexpr N Min(N a, N b) {
  return a < b ? a : b;
}

constexpr int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The thread's number in the whole grid.
MXOP_DEVICE int64_t GridThread() { return int64_t(blockIdx.x) * kBlock + threadIdx.x; }

}  // namespace mxop::cuda
