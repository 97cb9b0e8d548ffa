// The kernels that run a formula. Sweep does it all, if each block has whole channels or there is
// nothing to sum. Otherwise it takes SumSplits, SolveSplits and MapSplits.
#pragma once

#include "src_cuda/device/redo.h"
#include "src_cuda/device/tile.h"

namespace mxop::cuda {

template <class Job, bool kAcross, bool kAligned>
struct Sweep {
  Job job;
  Plan plan;

  using Steps = Tile<Job, kAcross, kAligned>;

  MXOP_DEVICE void operator()() const {
    using A = typename Steps::A;
    __shared__ typename Steps::Cells cells;
    const Steps tile(job, plan, cells, blockIdx.x);
    if constexpr (Steps::kSums > 0) tile.Sum();

    bool any_slow = false;
    tile.ForEachCell([&](const typename Steps::Cell& cell) {
      Solution<A, typename Job::Formula> solution{};
      MXOP_UNROLL
      for (int k = 0; k < Steps::kSums; ++k) solution.sums[k] = tile.SumOf(cell, k);
      solution.center = Steps::kSums > 0 && Steps::kCentered ? cells.centers[cell.lane][cell.team]
                                                             : job.template Center<A>(cell.channel);
      const bool slow = job.pass.formula.Solve(cell.channel, solution) != SolveStatus::kReady;
      tile.SetFactors(cell, solution.center, solution.factors, slow);
      const bool first = cell.copy == 0 && tile.split() == 0;
      if (first && !slow) job.pass.Publish(cell.channel, solution.results);
      any_slow |= slow;
    });
    any_slow = __syncthreads_or(any_slow);
    if (job.out) tile.Map();
    if (!any_slow) return;

    MXOP_NO_UNROLL
    for (int index = 0; index < tile.cell_count(); ++index) {
      const typename Steps::Cell cell = tile.CellAt(index);
      if (cell.copy == 0 && cells.slow[cell.lane][cell.team]) {
        Redo(job, cell.channel, {tile.split(), plan.splits});
      }
    }
  }
};

// What the three kernels hand on, in the workspace.
template <class A>
struct Partials {
  A* sums;     // (splits * fold, kSums, channels)
  A* factors;  // (kFactors + 1, channels); the last row is the centers
  Repairs repairs;
};

template <class Job, bool kAcross, bool kAligned>
struct SumSplits {
  using Steps = Tile<Job, kAcross, kAligned>;

  Job job;
  Plan plan;
  Partials<typename Steps::A> partials;

  MXOP_DEVICE void operator()() const {
    __shared__ typename Steps::Cells cells;
    const Steps tile(job, plan, cells, blockIdx.x);
    tile.Sum();
    tile.ForEachCell([&](const typename Steps::Cell& cell) {
      const int64_t part = tile.split() * plan.fold + cell.copy;
      MXOP_UNROLL
      for (int k = 0; k < Steps::kSums; ++k) {
        partials.sums[(part * Steps::kSums + k) * job.channels.count + cell.channel] =
            tile.SumOf(cell, k);
      }
    });
  }
};

// A team per channel merges the parts, in float64. The blocks that share the channels' repairs all
// do so, which spares a launch to tell them which channels those are.
template <class Job>
struct SolveSplits {
  using A = Compute<typename Job::Element>;
  using Formula = typename Job::Formula;

  Job job;
  Teams teams;
  int64_t parts;
  Partials<A> partials;

  MXOP_DEVICE void operator()() const {
    __shared__ double cells[Formula::Sums::kCount][kBlock];
    __shared__ A centers[kBlock];
    const Repairs& repairs = partials.repairs;
    const int64_t first = repairs.first_channel();
    double sums[Formula::Sums::kCount] = {};
    if (first + teams.team() < job.channels.count) AddParts(first + teams.team(), sums);
    teams.Deposit(sums, cells);
    __syncthreads();

    const int64_t channel = repairs.OwnChannel(job.channels.count);
    bool slow = false;
    if (channel >= 0) {
      Solution<A, Formula> solution{};
      MXOP_UNROLL
      for (int k = 0; k < Formula::Sums::kCount; ++k)
        solution.sums[k] = teams.Collect(cells[k], threadIdx.x);
      solution.center = job.template Center<A>(channel);
      slow = job.pass.formula.Solve(channel, solution) != SolveStatus::kReady;
      centers[threadIdx.x] = solution.center;
      if (repairs.portion().index == 0) HandOn(channel, solution, slow);
    }
    repairs.ForEachNeeded(slow, [&](int64_t c) {
      // An estimate that missed has by now been moved to the mean.
      const A moved = centers[c - first];
      const bool is_mean = Formula::kCentering == Centering::kEstimated && std::isfinite(moved);
      SumPortion(job, c, is_mean ? moved : job.template Center<double>(c), repairs);
    });
  }

 private:
  MXOP_DEVICE void HandOn(int64_t channel, const Solution<A, Formula>& solution, bool slow) const {
    const int64_t channels = job.channels.count;
    MXOP_UNROLL
    for (int k = 0; k < Formula::Map::kFactors; ++k) {
      partials.factors[k * channels + channel] = solution.factors[k];
    }
    partials.factors[Formula::Map::kFactors * channels + channel] = solution.center;
    partials.repairs.needed[channel] = slow;
    if (!slow) job.pass.Publish(channel, solution.results);
  }

  MXOP_DEVICE void AddParts(int64_t channel, double* sums) const {
    for (int64_t part = teams.member(); part < parts; part += teams.size()) {
      MXOP_UNROLL
      for (int k = 0; k < Formula::Sums::kCount; ++k) {
        sums[k] += partials.sums[(part * Formula::Sums::kCount + k) * job.channels.count + channel];
      }
    }
  }
};

// The first blocks finish the repairs. If the pass has no output, they are the only ones.
template <class Job, bool kAcross, bool kAligned>
struct MapSplits {
  using Steps = Tile<Job, kAcross, kAligned>;

  Job job;
  Plan plan;
  Partials<typename Steps::A> partials;
  unsigned repair_blocks;

  MXOP_DEVICE void operator()() const {
    const Repairs& repairs = partials.repairs;
    if (blockIdx.x < repair_blocks) {
      const int64_t channel = repairs.OwnChannel(job.channels.count);
      repairs.ForEachNeeded(channel >= 0 && repairs.needed[channel],
                            [&](int64_t c) { Redo(job, c, repairs.portion(), repairs); });
      return;
    }
    __shared__ typename Steps::Cells cells;
    // Backwards, because what was summed last is the most likely to be in cache.
    const Steps tile(job, plan, cells, gridDim.x - 1 - blockIdx.x);
    tile.ForEachCell([&](const typename Steps::Cell& cell) {
      typename Steps::A factors[Steps::kFactors + 1];
      MXOP_UNROLL
      for (int k = 0; k <= Steps::kFactors; ++k) {
        factors[k] = partials.factors[k * job.channels.count + cell.channel];
      }
      tile.SetFactors(cell, factors[Steps::kFactors], factors, repairs.needed[cell.channel]);
    });
    __syncthreads();
    tile.Map();
  }
};

}  // namespace mxop::cuda
