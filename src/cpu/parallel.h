#pragma once

#include <omp.h>

#include <cstdint>

namespace mxop::cpu {

// Below this many elements, waking other threads costs more than it saves.
inline constexpr int64_t kParallelElements = 1 << 15;

inline int ThreadsFor(int64_t elements, int threads) {
  return elements < kParallelElements ? 1 : threads;
}

constexpr int64_t DivideUp(int64_t value, int64_t divisor) {
  return (value + divisor - 1) / divisor;
}

constexpr int64_t RoundUp(int64_t value, int64_t step) { return DivideUp(value, step) * step; }

// Calls work(begin, end) on equal shares of [0, count). It must not throw.
template <class Work>
void ParallelFor(int64_t count, int threads, Work&& work) {
  if (threads <= 1 || count <= 1) return work(int64_t{0}, count);
  // The whole team, even for little work: libgomp ends and restarts threads when its size changes.
#pragma omp parallel num_threads(threads)
  {
    const int64_t team = omp_get_num_threads(), member = omp_get_thread_num();
    const int64_t begin = count * member / team, end = count * (member + 1) / team;
    if (begin < end) work(begin, end);
  }
}

}  // namespace mxop::cpu
