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
      const bool slow = job.pass.formula.Solve(cell.channel, solution) != Verdict::kReady;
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
  bool* slow;  // (channels)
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

// A team per channel merges the parts, in float64.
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
    const int64_t first = int64_t(blockIdx.x) * teams.count();
    double sums[Formula::Sums::kCount] = {};
    if (first + teams.team() < job.channels.count) AddParts(first + teams.team(), sums);
    teams.Deposit(sums, cells);
    __syncthreads();

    const int team = threadIdx.x;
    const int64_t channel = first + team, channels = job.channels.count;
    bool slow = false;
    if (team < teams.count() && channel < channels) {
      Solution<A, Formula> solution{};
      MXOP_UNROLL
      for (int k = 0; k < Formula::Sums::kCount; ++k)
        solution.sums[k] = teams.Collect(cells[k], team);
      solution.center = job.template Center<A>(channel);
      slow = job.pass.formula.Solve(channel, solution) != Verdict::kReady;
      MXOP_UNROLL
      for (int k = 0; k < Formula::Map::kFactors; ++k) {
        partials.factors[k * channels + channel] = solution.factors[k];
      }
      partials.factors[Formula::Map::kFactors * channels + channel] = solution.center;
      partials.slow[channel] = slow;
      if (!slow) job.pass.Publish(channel, solution.results);
    }
    RedoWhere(slow, job, first);
  }

 private:
  MXOP_DEVICE void AddParts(int64_t channel, double* sums) const {
    for (int64_t part = teams.member(); part < parts; part += teams.size()) {
      MXOP_UNROLL
      for (int k = 0; k < Formula::Sums::kCount; ++k) {
        sums[k] += partials.sums[(part * Formula::Sums::kCount + k) * job.channels.count + channel];
      }
    }
  }
};

template <class Job, bool kAcross, bool kAligned>
struct MapSplits {
  using Steps = Tile<Job, kAcross, kAligned>;

  Job job;
  Plan plan;
  Partials<typename Steps::A> partials;

  MXOP_DEVICE void operator()() const {
    __shared__ typename Steps::Cells cells;
    // Backwards, because what was summed last is the most likely to be in cache.
    const Steps tile(job, plan, cells, gridDim.x - 1 - blockIdx.x);
    tile.ForEachCell([&](const typename Steps::Cell& cell) {
      typename Steps::A factors[Steps::kFactors + 1];
      MXOP_UNROLL
      for (int k = 0; k <= Steps::kFactors; ++k) {
        factors[k] = partials.factors[k * job.channels.count + cell.channel];
      }
      tile.SetFactors(cell, factors[Steps::kFactors], factors, partials.slow[cell.channel]);
    });
    __syncthreads();
    tile.Map();
  }
};

}  // namespace mxop::cuda
