#include "cpu/sweep/sweep.h"

#include <algorithm>
#include <vector>

#include "core/visit.h"
#include "cpu/huge_pages.h"
#include "cpu/sweep/repair.h"

namespace mxop::cpu {
namespace {

// One thread's state while it works through panels.
template <class A>
class PanelSweep {
 public:
  // `threads` share the slabs of each panel. `totals` is null unless dgamma or dbeta is wanted.
  PanelSweep(const Plan& plan, const Operands& operands, const Loops<A>& loops, const void* pass,
             int64_t period, GammaBetaTotals* totals, int threads)
      : plan_(plan),
        loops_(loops),
        pass_(pass),
        period_(period),
        totals_(totals),
        threads_(threads),
        by_channel_{plan, operands, {}, solutions_.coefficients},
        by_position_{plan, operands, {}, plan.repeats() > 1 ? repeated_ : solutions_.coefficients} {
  }

  void Run(const Panel& panel) {
    by_channel_.panel = by_position_.panel = panel;
    if (loops_.choose_centers)
      loops_.choose_centers(pass_, by_channel_, solutions_.coefficients.centers);
    repairs_.clear();
    if (activation()) ReadScaleShifts();
    const bool is_ready = SumAndSolve() || (AnyIs(SolveStatus::kRecenter) && SumAndSolve());
    if ((loops_.activates == Activates::kBackward && WidenForActivation()) || !is_ready)
      SolveWider();
    if (activation()) FinishActivation();

    if (loops_.publish) {
      ForEachFastRange([&](ChannelRange range) {
        loops_.publish(pass_, panel.first_channel, range, solutions_);
      });
      for (const auto& repair : repairs_) repair.Publish(pass_);
    }
    if (totals_) SumByParameter();
    if (by_channel_.operands.out.wanted()) Map();
  }

 private:
  const Panel& panel() const { return by_channel_.panel; }
  const Activation* activation() const { return by_channel_.operands.activation; }
  int64_t FirstForFormula() const {
    return period_ ? panel().first_channel % period_ : panel().first_channel;
  }

  bool AnyIs(SolveStatus status) const {
    const SolveStatus* end = solutions_.statuses + panel().channels();
    return std::find(solutions_.statuses + 0, end, status) != end;
  }

  // Brings the centers and so many factors to the positions of a line.
  void Repeat(int factors) {
    if (plan_.repeats() == 1) return;
    const Line line = plan_.LineOf(panel());
    const Coefficients<A>& from = solutions_.coefficients;
    if (loops_.choose_centers) loops_.repeat(line, from.centers, repeated_.centers);
    for (int k = 0; k < factors; ++k) loops_.repeat(line, from.factors[k], repeated_.factors[k]);
  }

  void ReadScaleShifts() {
    auto& scale_shifts = solutions_.coefficients.scale_shifts;
    for (int c = 0; c < panel().channels(); ++c) {
      A scale_shift[kActivationValues];
      scale_shift_fits_[c] =
          ReadScaleShift(*activation(), panel().first_channel + c, scale_shift, loops_.activates);
      for (int k = 0; k < kActivationValues; ++k) scale_shifts[k][c] = scale_shift[k];
    }
    for (int k = 0; plan_.repeats() > 1 && k < kActivationValues; ++k) {
      loops_.repeat(plan_.LineOf(panel()), scale_shifts[k], repeated_.scale_shifts[k]);
    }
  }

  // Returns whether any channel's gate or slope's gradient is beyond A.
  bool WidenForActivation() {
    bool any = false;
    for (int c = 0; c < panel().channels(); ++c) {
      const bool overflowed =
          activation()->slope_gradients && !std::isfinite(solutions_.sums[kSlopeSum][c]);
      if (overflowed || !scale_shift_fits_[c])
        solutions_.statuses[c] = SolveStatus::kWiden, any = true;
    }
    return any;
  }

  void FinishActivation() {
    Coefficients<A>& fast = solutions_.coefficients;
    for (int c = 0; c < panel().channels(); ++c) {
      A factors[kMostFactors];
      for (int k = 0; k < kMostFactors; ++k) factors[k] = fast.factors[k][c];
      loops_.generalize(factors);
      for (int k = 0; k < kMostFactors; ++k) fast.factors[k][c] = factors[k];
      PublishScaleShift(*activation(), loops_.activates, panel().first_channel + c, fast.centers[c],
                        factors, solutions_.sums[kSlopeSum][c]);
    }
    for (auto& repair : repairs_) repair.FinishActivation();
  }

  bool SumAndSolve() {
    if (loops_.sums > 0) Sum();
    return loops_.solve(pass_, FirstForFormula(), panel().channels(), solutions_);
  }

  // Slabs are added in order, whoever summed them.
  void Sum() {
    const SumLoop<A> sum = loops_.sum[plan_.by_runs()];
    auto& sums = solutions_.sums;
    Repeat(0);
    const int channels = panel().channels(), kinds = loops_.sums;
    const auto add = [&](const double* partial, int64_t stride) {
      for (int k = 0; k < kinds; ++k) {
        for (int c = 0; c < channels; ++c) sums[k][c] += partial[k * stride + c];
      }
    };
    if (threads_ == 1) {
      sum(by_position_, plan_.SlabAt(0), sums[0], kTableStride);
      for (int64_t slab = 1; slab < plan_.slabs(); ++slab) {
        PanelTable<double, kMostSums> partial;
        sum(by_position_, plan_.SlabAt(slab), partial[0], kTableStride);
        add(partial[0], kTableStride);
      }
      return;
    }
    const int64_t size = kinds * channels;
    std::vector<double> partials(plan_.slabs() * size);
    ParallelFor(plan_.slabs(), threads_, [&](int64_t begin, int64_t end) {
      for (int64_t slab = begin; slab < end; ++slab) {
        sum(by_position_, plan_.SlabAt(slab), &partials[slab * size], channels);
      }
    });
    for (int k = 0; k < kinds; ++k) std::copy_n(&partials[k * channels], channels, sums[k]);
    for (int64_t slab = 1; slab < plan_.slabs(); ++slab) add(&partials[slab * size], channels);
  }

  template <class Visitor>
  void ForEachRepair(Visitor&& visit) {
    ParallelFor(repairs_.size(), threads_, [&](int64_t begin, int64_t end) {
      std::for_each(repairs_.begin() + begin, repairs_.begin() + end, visit);
    });
  }

  void SolveWider() {
    for (int c = 0; c < panel().channels(); ++c) {
      if (solutions_.statuses[c] != SolveStatus::kWiden) continue;
      if (const ChannelRepair<A> repair(by_channel_, loops_, c); repair.CanHelp())
        repairs_.push_back(repair);
    }
    Coefficients<A>& fast = solutions_.coefficients;
    ForEachRepair([&](ChannelRepair<A>& repair) {
      const int c = repair.index;
      repair.Solve(pass_, FirstForFormula() + c, fast.centers[c]);
      // Denormal factors would slow the map of the other channels.
      for (int k = 0; k < loops_.factors; ++k) fast.factors[k][c] = 0;
    });
  }

  template <class Visitor>
  void ForEachFastRange(Visitor&& visit) const {
    int begin = 0;
    for (const auto& repair : repairs_) {
      if (begin < repair.index) visit(ChannelRange{begin, repair.index});
      begin = repair.index + 1;
    }
    if (begin < panel().channels()) visit(ChannelRange{begin, panel().channels()});
  }

  void SumByParameter() const {
    ParallelFor(plan_.slabs(), threads_, [&](int64_t begin, int64_t end) {
      for (int64_t slab = begin; slab < end; ++slab) {
        ForEachFastRange([&](ChannelRange range) {
          loops_.sum_by_parameter(by_channel_, plan_.SlabAt(slab), range, *totals_);
        });
      }
    });
    for (const auto& repair : repairs_) repair.SumByParameter(*totals_);
  }

  void Map() {
    if (int(repairs_.size()) < panel().channels()) {
      if (by_channel_.operands.reads_out()) {
        for (auto& repair : repairs_) repair.KeepOutput();
      }
      Repeat(loops_.factors);
      ParallelFor(plan_.slabs(), threads_, [&](int64_t begin, int64_t end) {
        for (int64_t i = 0; i < end - begin; ++i) {
          // What was summed last is the most likely to be in cache.
          const Slab slab = plan_.SlabAt(loops_.sums > 0 ? end - 1 - i : begin + i);
          loops_.map[plan_.by_runs()](by_position_, slab);
        }
        if (plan_.streaming()) __builtin_ia32_sfence();
      });
    }
    ForEachRepair([](const ChannelRepair<A>& repair) { repair.Map(); });
  }

  const Plan& plan_;
  const Loops<A>& loops_;
  const void* const pass_;
  const int64_t period_;
  GammaBetaTotals* const totals_;
  const int threads_;
  PanelSolutions<A> solutions_;
  Coefficients<A> repeated_;
  bool scale_shift_fits_[kMaxWidth];
  PanelWork<A> by_channel_;
  PanelWork<A> by_position_;
  std::vector<ChannelRepair<A>> repairs_;  // in the order of their channels
};

// Channels without elements still have results, from sums of zero.
template <class A>
void PublishEmpty(int64_t channels, const RepairLoops<Wider<A>>& loops, const void* pass) {
  for (int64_t channel = 0; loops.publish && channel < channels; ++channel) {
    WideSolution<Wider<A>> solution{};
    if (loops.center) solution.center = loops.center(pass, channel);
    loops.solve(pass, channel, solution);
    loops.publish(pass, channel, solution.results);
  }
}

}  // namespace

template <class A>
GammaBetaTotals Sweep(const Operands& operands, const Loops<A>& loops, const void* pass,
                      const SweepOptions& options, int threads) {
  const int64_t size = operands.view.size();
  if (size == 0)
    return PublishEmpty<A>(operands.view.channels(), loops.repair, pass), GammaBetaTotals();
  AdviseHugePages(operands.out, size * SizeOf(operands.dtype));
  const bool by_parameter = options.wants_gamma_beta_sums();
  const Plan plan(operands, loops.vector_lanes, loops.sums > 0, by_parameter);
  GammaBetaTotals totals(by_parameter ? plan.chunks() : 0, operands.view.inner, operands.dtype);

  threads = ThreadsFor(size, threads);
  const bool share_slabs = plan.SharesSlabs(threads);
  ParallelFor(plan.chunks(), share_slabs ? 1 : threads, [&](int64_t begin, int64_t end) {
    PanelSweep<A> sweep(plan, operands, loops, pass, options.period,
                        by_parameter ? &totals : nullptr, share_slabs ? threads : 1);
    for (int64_t panel = plan.FirstPanelOf(begin); panel < plan.FirstPanelOf(end); ++panel) {
      sweep.Run(plan.PanelAt(panel));
    }
  });
  totals.Finish();
  return totals;
}

template GammaBetaTotals Sweep(const Operands&, const Loops<float>&, const void*,
                               const SweepOptions&, int);
template GammaBetaTotals Sweep(const Operands&, const Loops<double>&, const void*,
                               const SweepOptions&, int);

}  // namespace mxop::cpu
