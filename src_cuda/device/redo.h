// The slow path: a whole block does one channel again, in a wider type.
//
// The device decides which channels need this, so the host never waits to find out.
#pragma once

#include "src_cuda/device/job.h"
#include "src_cuda/device/reduce.h"

namespace mxop::cuda {

// Blocks that share a channel each map a part of it. Only a formula without sums may be shared.
struct Portion {
  int64_t index = 0;
  int64_t count = 1;
};

// Of a channel's element `i`, which lies `at` in the array.
template <class W, class Job>
MXOP_DEVICE W WeightedGradient(const Job& job, int64_t i, int64_t at) {
  const W dy = Convert<W>(job.dy[at]);
  return job.weighted() ? dy * Convert<W>(job.gamma[i]) : dy;
}

template <class W, class Job>
MXOP_DEVICE void SumChannel(const Job& job, int64_t channel, W center, W* totals) {
  using Formula = typename Job::Formula;
  constexpr int kSums = Formula::Sums::kCount, kStretch = 64 * kBlock;  // short sums stay accurate
  const int64_t size = job.channels.size();
  MXOP_UNROLL
  for (int k = 0; k < kSums; ++k) totals[k] = 0;
  for (int64_t start = 0; start < size; start += kStretch) {
    W sums[kSums];
    MXOP_UNROLL
    for (int k = 0; k < kSums; ++k) sums[k] = 0;
    MXOP_NO_UNROLL
    for (int64_t i = start + threadIdx.x; i < Min(size, start + kStretch); i += kBlock) {
      const int64_t at = job.channels.Offset(channel, i);
      Formula::Sums::Add(sums, Convert<W>(job.x[at]) - center, WeightedGradient<W>(job, i, at));
    }
    MXOP_UNROLL
    for (int k = 0; k < kSums; ++k) totals[k] += sums[k];
  }
  MXOP_UNROLL
  for (int k = 0; k < kSums; ++k) totals[k] = BlockSum(totals[k]);
}

// If `may_refuse`, returns false and changes nothing where W is too narrow.
template <class W, class Job>
MXOP_DEVICE bool RedoIn(const Job& job, int64_t channel, Portion portion, bool may_refuse) {
  using Formula = typename Job::Formula;
  Solution<W, Formula> solution{};
  if constexpr (Formula::kCentering == Centering::kEstimated) {
    solution.center = Convert<W>(job.x[job.channels.Offset(channel, 0)]);
  } else {
    solution.center = job.template Center<W>(channel);
  }
  MXOP_NO_UNROLL
  for (int attempt = 0; attempt < 2; ++attempt) {
    if constexpr (Formula::Sums::kCount > 0)
      SumChannel(job, channel, solution.center, solution.sums);
    const Verdict verdict = job.pass.formula.Solve(channel, solution);
    if (verdict == Verdict::kWiden && may_refuse) return false;
    if (verdict != Verdict::kRecenter) break;
  }
  if (threadIdx.x == 0 && portion.index == 0) job.pass.Publish(channel, solution.results);
  if (!job.out) return true;
  const int64_t first = portion.index * kBlock + threadIdx.x;
  MXOP_NO_UNROLL
  for (int64_t i = first; i < job.channels.size(); i += portion.count * kBlock) {
    const int64_t at = job.channels.Offset(channel, i);
    const W d = Convert<W>(job.x[at]) - solution.center;
    W value = Formula::Map::Of(solution.factors, d, WeightedGradient<W>(job, i, at));
    if (Formula::Map::kInputs == 1 && job.weighted()) {
      value = value * Convert<W>(job.gamma[i]) + Convert<W>(job.beta[i]);
    }
    Put(job.out[at], value, job.adds);
  }
  return true;
}

// Every thread of the block must call this.
template <class Job>
MXOP_DEVICE void Redo(const Job& job, int64_t channel, Portion portion = {}) {
  if constexpr (std::is_same_v<typename Job::Element, double>) {
    if (!RedoIn<double>(job, channel, portion, true))
      RedoIn<Extended>(job, channel, portion, false);
  } else {
    RedoIn<double>(job, channel, portion, false);
  }
}

// Each thread says whether channel `first + threadIdx.x` needs the slow path.
template <class Job>
MXOP_DEVICE void RedoWhere(bool needed, const Job& job, int64_t first) {
  __shared__ bool flags[kBlock];
  flags[threadIdx.x] = needed;
  if (!__syncthreads_or(needed)) return;
  MXOP_NO_UNROLL
  for (int i = 0; i < kBlock; ++i) {
    if (flags[i]) Redo(job, first + i);
  }
}

}  // namespace mxop::cuda
