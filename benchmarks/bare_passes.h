// Passes over memory with no sums to wait for and next to no arithmetic: what the machine allows.
#pragma once

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "cpu/sweep/plan.h"

namespace mxop::cpu {

class BarePasses {
 public:
  // Each thread reads `streams` places at once. Which count is the fastest depends on the machine.
  BarePasses(int64_t floats, int threads, int streams)
      : blocks_(floats / kBlock), threads_(threads), streams_(streams) {}

  template <class... Inputs>
  void Read(const Inputs*... inputs) const {
    ParallelFor(blocks_, threads_, [&](int64_t begin, int64_t end) {
      for (int64_t block = begin; block < end; ++block) {
        ForEachVectorOf(block, [=](int64_t i) {
          const Vec<float> value = (Load<float>(inputs + i) + ...);
          asm volatile("" : : "v"(value));  // keeps the loads
        });
      }
    });
  }

  // Goes backwards, to meet what Read has left in the cache.
  template <class... Inputs>
  void Write(float* out, const Inputs*... inputs) const {
    ParallelFor(blocks_, threads_, [&](int64_t begin, int64_t end) {
      for (int64_t block = end - 1; block >= begin; --block) {
        ForEachVectorOf(block, [=](int64_t i) {
          StoreNontemporal<float>(out + i, (Load<float>(inputs + i) + ...));
        });
      }
      _mm_sfence();
    });
  }

 private:
  static constexpr int64_t kBlock = 1 << 15;  // a last, partial block is left out
  static constexpr int kLine = kCacheLine / sizeof(float);

  template <class Visitor>
  void ForEachVectorOf(int64_t block, Visitor visit) const {
    const int64_t length = kBlock / streams_, first = block * kBlock;
    for (int64_t step = first; step < first + length; step += kLine) {
      for (int64_t line = step; line < first + kBlock; line += length) {
        for (int lane = 0; lane < kLine; lane += kLanes<float>) visit(line + lane);
      }
    }
  }

  int64_t blocks_;
  int threads_;
  int streams_;
};

}  // namespace mxop::cpu
