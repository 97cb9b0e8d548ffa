// The slow path: one channel again, in a wider type. It is gathered a part at a time, so the same
// code serves every dtype and layout.
#pragma once

#include <algorithm>
#include <cmath>
#include <vector>

#include "cpu/sweep/scale_shift.h"
#include "cpu/sweep/sweep.h"

namespace mxop::cpu {

template <class A>
class ChannelRepair {
 public:
  // `index` is the channel's within its panel.
  ChannelRepair(const PanelWork<A>& work, const Loops<A>& loops, int index)
      : index(index),
        work_(&work),
        loops_(&loops),
        offset_(work.panel.offset + index / work.panel.lanes * work.plan.plane_stride() +
                index % work.panel.lanes) {}

  // A channel that holds NaN or infinity is as right as it can be. Widening would not help it, and
  // long double is very slow on such values.
  bool CanHelp() const {
    if (loops_->sums == 0) return true;  // no element affects another
    const auto is_finite = loops_->repair.is_finite;
    for (int64_t first = 0; first < size(); first += kPart) {
      const Walk walk = WalkFrom(first);
      if (!is_finite(work_->operands.x, walk)) return false;
      if (loops_->reads_dy && !is_finite(work_->operands.dy, walk)) return false;
    }
    return true;
  }

  // `channel` is as the formula knows it, and `estimate` is the center that the fast path found.
  void Solve(const void* pass, int64_t channel, A estimate) {
    const auto& loops = loops_->repair;
    double first = estimate;
    if (!std::isfinite(estimate)) loops.gather(work_->operands.x, {offset_, 0, 1, 1, 0, 1}, &first);
    solution_.center = loops.center ? loops.center(pass, channel) : first;
    if (activation())
      ReadScaleShift(*activation(), work_->panel.first_channel + index, solution_.scale_shift,
                     loops_->activates);
    for (int attempt = 0; attempt < 2; ++attempt) {
      std::fill_n(solution_.sums, kMostSums, 0);
      if (loops.sum) ForEachPart([&](const Operands& part, Walk) { loops.sum(part, solution_); });
      if (loops.solve(pass, channel, solution_) != SolveStatus::kRecenter) break;
    }
  }

  void Publish(const void* pass) const {
    loops_->repair.publish(pass, work_->panel.first_channel + index, solution_.results);
  }

  void FinishActivation() {
    loops_->repair.generalize(solution_.factors);
    PublishScaleShift(*activation(), loops_->activates, work_->panel.first_channel + index,
                      solution_.center, solution_.factors, solution_.sums[kSlopeSum]);
  }

  void SumByParameter(GammaBetaTotals& totals) const {
    int64_t first = 0;
    ForEachPart([&](const Operands& part, Walk walk) {
      double terms[kPart];
      loops_->repair.dgamma_terms(part, solution_, terms);
      const GammaBetaTotals::Cursor cursor = totals.From(work_->panel.chunk, first);
      constexpr bool kCompensated = std::is_same_v<A, double>;
      for (int i = 0; i < walk.count; ++i) {
        cursor.Add<kCompensated>(GammaBetaTotals::kDgamma, i, terms[i]);
        cursor.Add<kCompensated>(GammaBetaTotals::kDbeta, i,
                                 static_cast<const double*>(part.dy)[i]);
      }
      first += walk.count;
    });
  }

  // The panel's own map writes this channel too. If the output is read, its values must survive.
  void KeepOutput() {
    kept_.resize(size());
    for (int64_t first = 0; first < size(); first += kPart) {
      loops_->repair.gather(work_->operands.out.data, WalkFrom(first), &kept_[first]);
    }
  }

  void Map() const {
    const auto& loops = loops_->repair;
    const Output out = work_->operands.out;
    for (int64_t first = 0; first < int64_t(kept_.size()); first += kPart) {
      loops.scatter(&kept_[first], WalkFrom(first), out.data);
    }
    ForEachPart([&](Operands part, Walk walk) {
      double values[kPart];
      if (out.adds()) loops.gather(out.data, walk, values);
      part.out = {values, out.request};
      loops.map(part, solution_);
      loops.scatter(values, walk, out.data);
    });
  }

  int index;

 private:
  static constexpr int kPart = 512;  // elements

  const Activation* activation() const { return work_->operands.activation; }
  int64_t size() const { return work_->plan.view().channel_size(); }

  Walk WalkFrom(int64_t first) const {
    const View& view = work_->plan.view();
    const int64_t stride = work_->plan.outer_stride();
    return {offset_ + first / view.inner * stride,
            first % view.inner,
            view.inner,
            view.lanes,
            stride,
            int(std::min<int64_t>(kPart, size() - first))};
  }

  template <class Visitor>
  void ForEachPart(Visitor&& visit) const {
    const Operands& operands = work_->operands;
    double x[kPart], dy[kPart], gamma[kPart], beta[kPart];
    for (int64_t first = 0; first < size(); first += kPart) {
      const Walk walk = WalkFrom(first), along{0, first, size(), 1, 0, walk.count};
      const auto stage = [&](const void* array, Walk where, double* to) -> const void* {
        return array ? (loops_->repair.gather(array, where, to), to) : nullptr;
      };
      const Operands part{DType::kFloat64,
                          {1, 1, walk.count, 1},
                          stage(operands.x, walk, x),
                          loops_->reads_dy ? stage(operands.dy, walk, dy) : x,
                          {},
                          {stage(operands.gamma_beta.gamma, along, gamma),
                           stage(operands.gamma_beta.beta, along, beta)},
                          operands.activation};
      visit(part, walk);
    }
  }

  const PanelWork<A>* work_;
  const Loops<A>* loops_;
  int64_t offset_;  // of the channel's first element
  WideSolution<Wider<A>> solution_{};
  std::vector<double> kept_;
};

}  // namespace mxop::cpu
