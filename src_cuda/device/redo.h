// The slow path: a channel is done again, in a wider type.
//
// The device decides which channels need this, so the host never waits to find out. A block takes
// a short channel whole. A long one is cut into portions: one kernel sums them, and the next merges
// the sums and maps. So no block ever waits for another.
#pragma once

#include "src_cuda/device/job.h"
#include "src_cuda/device/reduce.h"

namespace mxop::cuda {

// The part of a channel that one block takes: every `count`th stretch of kBlock elements.
struct Portion {
  int64_t index = 0;
  int64_t count = 1;
};

// How blocks share the channels that need the slow path. `portions` blocks in a row look after the
// same `block_channels`.
struct Repairs {
  int block_channels;
  unsigned portions;  // at most kBlock

  // In the workspace, from the kernel that sums to the one that maps. Null if there is only one.
  bool* needed = nullptr;     // (channels)
  double* centers = nullptr;  // (channels)
  double* sums = nullptr;     // (channels, sums, portions)

  MXOP_DEVICE int64_t first_channel() const {
    return int64_t(blockIdx.x / portions) * block_channels;
  }
  MXOP_DEVICE Portion portion() const { return {blockIdx.x % portions, portions}; }

  // The channel that this thread decides on, or -1.
  MXOP_DEVICE int64_t OwnChannel(int64_t channels) const {
    const int64_t channel = first_channel() + threadIdx.x;
    return int(threadIdx.x) < block_channels && channel < channels ? channel : -1;
  }

  // Every thread must call this, and says whether its own channel is one to visit.
  template <class Visitor>
  MXOP_DEVICE void ForEachNeeded(bool is_needed, Visitor&& visit) const {
    __shared__ bool flags[kBlock];
    flags[threadIdx.x] = is_needed;
    if (!__syncthreads_or(is_needed)) return;
    MXOP_NO_UNROLL
    for (int i = 0; i < block_channels; ++i) {
      if (flags[i]) visit(first_channel() + i);
    }
  }
};

// Of a channel's element `i`, which lies `at` in the array.
template <class W, class Job>
MXOP_DEVICE W WeightedGradient(const Job& job, int64_t i, int64_t at) {
  const W dy = Convert<W>(job.dy[at]);
  return job.weighted() ? dy * Convert<W>(job.gamma[i]) : dy;
}

template <class W, class Job>
MXOP_DEVICE void SumChannel(const Job& job, int64_t channel, Portion portion, W center, W* totals) {
  using Formula = typename Job::Formula;
  constexpr int kSums = Formula::Sums::kCount;
  const int64_t size = job.channels.size(), stride = portion.count * kBlock;
  const int64_t stretch = 64 * stride;  // short sums stay accurate
  MXOP_UNROLL
  for (int k = 0; k < kSums; ++k) totals[k] = 0;
  for (int64_t start = portion.index * kBlock; start < size; start += stretch) {
    W sums[kSums];
    MXOP_UNROLL
    for (int k = 0; k < kSums; ++k) sums[k] = 0;
    MXOP_NO_UNROLL
    for (int64_t i = start + threadIdx.x; i < Min(size, start + stretch); i += stride) {
      const int64_t at = job.channels.Offset(channel, i);
      Formula::Sums::Add(sums, Convert<W>(job.x[at]) - center, WeightedGradient<W>(job, i, at));
    }
    MXOP_UNROLL
    for (int k = 0; k < kSums; ++k) totals[k] += sums[k];
  }
  MXOP_UNROLL
  for (int k = 0; k < kSums; ++k) totals[k] = BlockSum(totals[k]);
}

// Every thread of the block must call this. It leaves the block's sums for Redo.
template <class Job>
MXOP_DEVICE void SumPortion(const Job& job, int64_t channel, double center,
                            const Repairs& repairs) {
  constexpr int kSums = Job::Formula::Sums::kCount;
  const Portion portion = repairs.portion();
  double sums[kSums];
  SumChannel(job, channel, portion, center, sums);
  if (threadIdx.x != 0) return;
  if (portion.index == 0) repairs.centers[channel] = center;
  MXOP_UNROLL
  for (int k = 0; k < kSums; ++k) {
    repairs.sums[(channel * kSums + k) * portion.count + portion.index] = sums[k];
  }
}

template <class Formula>
MXOP_DEVICE void MergePortions(const Repairs& repairs, int64_t channel,
                               Solution<double, Formula>& solution) {
  constexpr int kSums = Formula::Sums::kCount;
  solution.center = repairs.centers[channel];
  MXOP_UNROLL
  for (int k = 0; k < kSums; ++k) {
    const double* sums = repairs.sums + (channel * kSums + k) * repairs.portions;
    solution.sums[k] = BlockSum(threadIdx.x < repairs.portions ? sums[threadIdx.x] : 0);
  }
}

// If `may_refuse`, returns false and changes nothing where W is too narrow.
template <class W, class Job>
MXOP_DEVICE bool RedoIn(const Job& job, int64_t channel, Portion portion, const Repairs& summed,
                        bool may_refuse) {
  using Formula = typename Job::Formula;
  Solution<W, Formula> solution{};
  if constexpr (Formula::kCentering != Centering::kEstimated) {
    solution.center = job.template Center<W>(channel);
  }
  MXOP_NO_UNROLL
  for (int attempt = 0; attempt < 2; ++attempt) {
    if constexpr (Formula::Sums::kCount > 0) {
      constexpr bool kMayBeSummed = std::is_same_v<W, double>;
      if (kMayBeSummed && summed.sums && attempt == 0) {
        if constexpr (kMayBeSummed) MergePortions(summed, channel, solution);
      } else {
        // The other blocks may already have left, so new sums are the first one's work alone.
        if (portion.index != 0) return true;
        portion = {};
        if (Formula::kCentering == Centering::kEstimated && attempt == 0) {
          solution.center = Convert<W>(job.x[job.channels.Offset(channel, 0)]);
        }
        SumChannel(job, channel, portion, solution.center, solution.sums);
      }
    }
    const SolveStatus status = job.pass.formula.Solve(channel, solution);
    if (status == SolveStatus::kWiden && may_refuse) return false;
    if (status != SolveStatus::kRecenter) break;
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

// Every thread of the block must call this. `summed` may hold what SumPortion left.
template <class Job>
MXOP_DEVICE void Redo(const Job& job, int64_t channel, Portion portion,
                      const Repairs& summed = {}) {
  if constexpr (std::is_same_v<typename Job::Element, double>) {
    if (!RedoIn<double>(job, channel, portion, summed, true))
      RedoIn<Extended>(job, channel, portion, summed, false);
  } else {
    RedoIn<double>(job, channel, portion, summed, false);
  }
}

}  // namespace mxop::cuda
