// The steps that a block takes on its tile: center, sum and map.
#pragma once

#include "src_cuda/device/plan.h"

namespace mxop::cuda {

template <class Job, bool kAcross, bool kAligned>
class Tile {
 public:
  using T = typename Job::Element;
  using A = Compute<T>;
  using Formula = typename Job::Formula;

  static constexpr int kLanes = kPackLanes<T>;
  static constexpr int kWidth = kAcross ? kLanes : 1;  // the channels of one team
  static constexpr int kSums = Formula::Sums::kCount, kFactors = Formula::Map::kFactors;
  static constexpr bool kCentered = Formula::kCentering != Centering::kNone;

  // Shared memory. A cell is one channel of one team.
  struct Cells {
    A centers[kWidth][kBlock];
    A values[kSums > kFactors ? kSums : kFactors][kWidth][kBlock];  // sums, and then factors
    bool slow[kWidth][kBlock];                                      // left to redo.h
  };

  struct Cell : Column {
    int team;
    int lane;
  };

  MXOP_DEVICE Tile(const Job& job, const Plan& plan, Cells& cells, unsigned block)
      : job_(job), plan_(plan), cells_(cells), walk_(plan, job.channels, block) {}

  MXOP_DEVICE int64_t split() const { return walk_.split(); }
  MXOP_DEVICE int cell_count() const { return plan_.teams.count() * kWidth; }

  MXOP_DEVICE Cell CellAt(int index) const {
    const int team = index & (plan_.teams.count() - 1), lane = index >> plan_.teams.count_bits();
    return {walk_.ColumnAt(team, lane), team, lane};
  }

  // Shares the cells that have a channel among the threads, the same way each time.
  template <class Visitor>
  MXOP_DEVICE void ForEachCell(Visitor&& visit) const {
    MXOP_NO_UNROLL
    for (int index = threadIdx.x; index < cell_count(); index += kBlock) {
      const Cell cell = CellAt(index);
      cells_.slow[cell.lane][cell.team] = false;
      if (cell.channel >= 0) visit(cell);
    }
  }

  // Every thread must call this. Afterwards, SumOf gives the sums.
  MXOP_DEVICE void Sum() const {
    if constexpr (kCentered) {
      ForEachCell([&](const Cell& cell) {
        cells_.centers[cell.lane][cell.team] = job_.template Center<A>(cell.channel);
      });
      __syncthreads();
    }
    A by_lane[kLanes][kSums] = {};
    Accumulate(by_lane);
    MXOP_UNROLL
    for (int lane = kLanes - 1; lane >= kWidth; --lane) {  // a tree, if all are in one channel
      MXOP_UNROLL
      for (int k = 0; k < kSums; ++k) by_lane[(lane - 1) / 2][k] += by_lane[lane][k];
    }
    MXOP_UNROLL
    for (int k = 0; k < kSums; ++k) {
      A sums[kWidth];
      MXOP_UNROLL
      for (int lane = 0; lane < kWidth; ++lane) sums[lane] = by_lane[lane][k];
      plan_.teams.Deposit(sums, cells_.values[k]);
    }
    __syncthreads();
  }

  MXOP_DEVICE A SumOf(const Cell& cell, int k) const {
    return plan_.teams.Collect(cells_.values[k][cell.lane], cell.team);
  }

  // For use within ForEachCell. Overwrites the cell's sums. A barrier must come before Map.
  MXOP_DEVICE void SetFactors(const Cell& cell, A center, const A* factors, bool slow) const {
    if constexpr (kCentered) cells_.centers[cell.lane][cell.team] = center;
    MXOP_UNROLL
    for (int k = 0; k < kFactors; ++k) cells_.values[k][cell.lane][cell.team] = factors[k];
    cells_.slow[cell.lane][cell.team] = slow;
  }

  MXOP_DEVICE void Map() const {
    const int team = plan_.teams.team();
    A centers[kWidth], factors[kWidth][kFactors];
    LoadCenters(centers);
    unsigned skipped = 0;
    MXOP_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      MXOP_UNROLL
      for (int k = 0; k < kFactors; ++k) factors[lane][k] = cells_.values[k][lane][team];
      if (cells_.slow[lane][team]) skipped |= kAcross ? 1u << lane : ~0u;
    }
    MXOP_NO_UNROLL
    for (int step = 0; walk_.Reaches(step); step += kBurst) {
      const Burst burst = Load(step);
      MXOP_UNROLL
      for (int i = 0; i < kBurst; ++i) {
        Pack<T> out = {};
        if (job_.adds) out = burst.places[i].Load(job_.out);
        const Pack<T> gamma = GammaBetaAt(step + i, job_.gamma);
        const Pack<T> beta = kForward ? GammaBetaAt(step + i, job_.beta) : gamma;
        MXOP_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          const A d = Convert<A>(burst.x[i].lanes[lane]) - centers[lane % kWidth];
          A value = Formula::Map::Of(factors[lane % kWidth], d, Gradient(burst.dy[i], gamma, lane));
          if (kForward && job_.weighted()) {
            value = value * Convert<A>(gamma.lanes[lane]) + Convert<A>(beta.lanes[lane]);
          }
          Put(out.lanes[lane], value, job_.adds);
        }
        burst.places[i].Store(job_.out, out, skipped);
      }
    }
  }

 private:
  // The packs that a thread asks for before it uses any: enough to keep the memory busy. Those
  // that are not aligned take more registers.
  static constexpr int kBurst = (kAligned ? 4 : 2) / Formula::Map::kInputs;

  static constexpr bool kForward = Formula::Map::kInputs == 1;

  struct Burst {
    PackPlace<T, kAligned> places[kBurst];
    Pack<T> x[kBurst];
    Pack<T> dy[kBurst];
  };

  MXOP_DEVICE Burst Load(int step) const {
    Burst burst;
    MXOP_UNROLL
    for (int i = 0; i < kBurst; ++i) {
      burst.places[i] = walk_.At(step + i);
      burst.x[i] = burst.places[i].Load(job_.x);
      burst.dy[i] = Formula::Map::kInputs == 2 ? burst.places[i].Load(job_.dy) : burst.x[i];
    }
    return burst;
  }

  MXOP_DEVICE Pack<T> GammaBetaAt(int step, const T* parameters) const {
    return job_.weighted() ? walk_.GammaBetaAt(step, parameters) : Pack<T>{};
  }

  MXOP_DEVICE A Gradient(const Pack<T>& dy, const Pack<T>& gamma, int lane) const {
    const A value = Convert<A>(dy.lanes[lane]);
    return job_.weighted() ? value * Convert<A>(gamma.lanes[lane]) : value;
  }

  MXOP_DEVICE void LoadCenters(A (&centers)[kWidth]) const {
    MXOP_UNROLL
    for (int lane = 0; lane < kWidth; ++lane) {
      centers[lane] = kCentered ? cells_.centers[lane][plan_.teams.team()] : 0;
    }
  }

  template <class Sums>
  MXOP_DEVICE void Accumulate(Sums* by_lane) const {
    A centers[kWidth];
    LoadCenters(centers);
    MXOP_NO_UNROLL
    for (int step = 0; walk_.Reaches(step); step += kBurst) {
      const Burst burst = Load(step);
      MXOP_UNROLL
      for (int i = 0; i < kBurst; ++i) {
        const Pack<T> gamma = kForward ? Pack<T>{} : GammaBetaAt(step + i, job_.gamma);
        MXOP_UNROLL
        for (int lane = 0; lane < kLanes; ++lane) {
          const A d = Convert<A>(burst.x[i].lanes[lane]) - centers[lane % kWidth];
          Formula::Sums::Add(by_lane[lane], kCentered && !burst.places[i].Has(lane) ? 0 : d,
                             Gradient(burst.dy[i], gamma, lane));
        }
      }
    }
  }

  const Job& job_;
  const Plan& plan_;
  Cells& cells_;
  const Walk<T, kAcross, kAligned> walk_;
};

}  // namespace mxop::cuda
