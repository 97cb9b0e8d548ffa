// Launches the kernels of device/rows.h.
#pragma once

#include <algorithm>

#include "src_cuda/backend/plan.h"
#include "src_cuda/device/rows.h"
#include "src_cuda/runtime/queue.h"

namespace mxop::cuda {

inline RowPlan PlanRows(const View& view) {
  // Neighbouring threads should read whole 32-byte sectors: along one row, or across eight.
  constexpr int kSectorBits = 3;
  const auto bits_for = [](int64_t count) {
    int bits = 0;
    while (bits < kBlockBits && int64_t{1} << bits < count) ++bits;
    return bits;
  };
  const int to_hold = bits_for(DivideUp(view.inner, kHeld));
  const int along = std::max(to_hold, std::min(bits_for(view.inner), kSectorBits));
  const int across = std::min(to_hold, kBlockBits - std::min(bits_for(view.lanes), kSectorBits));
  const Teams teams = view.lanes == 1 ? Teams(along, /*members_adjacent=*/true) : Teams(across);
  return {teams, Divisor(view.lanes), Divisor(DivideUp(view.inner, teams.size() * kHeld))};
}

// The output is one of the inputs, or overlaps neither.
template <class Formula>
void LaunchRows(const RowOperands& operands, const Formula& formula, Queue& queue) {
  using A = typename Formula::Number;
  const RowPlan plan = PlanRows(operands.arrays.view);
  const int64_t rows = operands.arrays.view.channels(), splits = plan.splits.value();
  RowPartials<A> partials{};
  const auto launch = [&](RowStage stage) {
    queue.Launch(DivideUp(rows, plan.teams.count()) * splits,
                 Rows<Formula>{operands, plan, stage, partials, formula});
    if (stage != RowStage::kPeak && stage != RowStage::kSum) return;
    const Teams teams = PlanSolve(rows, splits);
    queue.Launch(DivideUp(rows, teams.count()),
                 MergeRowSplits<A>{teams, rows, splits, stage == RowStage::kPeak, partials});
  };
  if (splits == 1) return launch(RowStage::kWhole);
  partials = {queue.Allocate<A>(rows * splits), queue.Allocate<A>(rows), queue.Allocate<A>(rows)};
  if (Formula::kHasPeak) launch(RowStage::kPeak);
  launch(RowStage::kSum);
  launch(RowStage::kMap);
}

}  // namespace mxop::cuda
