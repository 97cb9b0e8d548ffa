#pragma once

#include <omp.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <vector>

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

// One of `parts` nearly equal parts of [0, count).
struct Range {
  int64_t begin, end;

  static Range Part(int64_t count, int64_t parts, int64_t part) {
    return {count * part / parts, count * (part + 1) / parts};
  }

  int64_t size() const { return end - begin; }
};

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

// Calls work(task, thread) for each task below `count`. A thread starts on an equal share, whose
// data is likely to be in its cache from the operator before. Cores are seldom equally fast, so it
// then takes tasks from the ends of the others' shares. `thread` is only good for finding scratch
// memory.
template <class Work>
void ForEachTask(int64_t count, int threads, Work&& work) {
  struct alignas(64) Share {
    std::atomic<int64_t> left, end;

    // How many it got. Several while many are left, since a claim can take as long as a short task.
    int64_t Claim() {
      const int64_t seen = left, wanted = 1 + seen / 16;
      return seen > 0 ? std::clamp<int64_t>(left.fetch_sub(wanted), 0, wanted) : 0;
    }
  };
  if (count <= 1) threads = 1;
  std::vector<Share> shares(threads);
  for (int thread = 0; thread < threads; ++thread) {
    const Range own = Range::Part(count, threads, thread);
    shares[thread].left = own.size(), shares[thread].end = own.end;
  }
  ParallelFor(threads, threads, [&](int64_t thread, int64_t) {
    int64_t task = count * thread / threads;
    for (int step = 0; step < threads; ++step) {
      Share& share = shares[(thread + step) % threads];
      while (int64_t claimed = share.Claim()) {
        if (step) task = share.end -= claimed;
        while (claimed--) work(task++, thread);
      }
    }
  });
}

}  // namespace mxop::cpu
