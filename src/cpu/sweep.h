// Runs a formula (core/formula.h) over its operands: for each panel, sum, solve and map.
#pragma once

#include <algorithm>
#include <limits>
#include <vector>

#include "cpu/columns.h"
#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/plan.h"
#include "cpu/runs.h"
#include "cpu/weight_sums.h"

namespace mxop::cpu {

struct SweepOptions {
  // The formula's parameters repeat after this many channels, so a panel's first channel is passed
  // to Solve as its remainder.
  int64_t period = std::numeric_limits<int64_t>::max();
  WeightSums* weight_sums = nullptr;  // receives the gradients of the operands' weights
};

// One thread's state while it works through panels. Publish is called as publish(channel, results),
// once per channel.
template <class T, class A, template <class, class, class> class Reader, class Formula,
          class Publish>
class PanelSweep {
 public:
  // `threads` share the slabs of each panel.
  PanelSweep(const Plan& plan, const Operands& operands, const Formula& formula,
             const Publish& publish, SweepOptions options, int threads)
      : plan_(plan),
        operands_(operands),
        formula_(formula),
        publish_(publish),
        options_(options),
        threads_(threads),
        reader_(plan, operands) {}

  void Run(const Panel& panel) {
    ChooseCenters(panel);
    for (int attempt = 0; attempt < 2; ++attempt) {
      if constexpr (kSums > 0) Sum(panel);
      const Verdict verdict = Solve(panel);
      if constexpr (!kIsWide<A>) {
        if (verdict == Verdict::kWiden) return RunWide(panel);
      }
      if (verdict == Verdict::kReady) break;
    }
    if constexpr (Formula::kResults > 0) PublishResults(panel);
    if constexpr (kTakesWeights<Formula> && Formula::kInputs == 2) {
      if (options_.weight_sums) SumByWeight(panel);
    }
    if (operands_.out.wanted()) Map(panel);
  }

 private:
  using S = Total<A>;
  static constexpr int kSums = Formula::kSums;

  __attribute__((noinline, cold)) void RunWide(const Panel& panel) {
    PanelSweep<T, Wide, Columns, Formula, Publish> wide(plan_, operands_, formula_, publish_,
                                                        options_, threads_);
    if (!plan_.by_runs()) return wide.Run(panel);
    for (int group = 0; group < panel.groups; ++group) {
      wide.Run({panel.first_channel + group * panel.lanes,
                panel.offset + group * plan_.group_stride(), 1, panel.lanes, panel.chunk});
    }
  }

  // The offset of a channel's element from the channel's first.
  int64_t ElementOffset(int64_t element) const {
    const View& view = plan_.view();
    return element / view.inner * plan_.outer_stride() + element % view.inner * view.lanes;
  }

  void ChooseCenters(const Panel& panel) {
    A* centers = coefficients_.centers;
    if constexpr (Formula::kCentering == Centering::kGiven) {
      for (int c = 0; c < panel.channels(); ++c) {
        centers[c] = formula_.Center(panel.first_channel + c);
      }
    } else if constexpr (Formula::kCentering == Centering::kEstimated) {
      // The mean of four elements, spread out and off any grid, as edges of images are atypical.
      const T* samples[4];
      for (int i = 0; i < 4; ++i) {
        const int64_t element = plan_.view().channel_size() * (0.1370 + 0.2437 * i);
        samples[i] = static_cast<const T*>(operands_.x) + panel.offset + ElementOffset(element);
      }
      const int64_t group_stride = plan_.group_stride();
      if (panel.lanes == 1) {
        for (int group = 0; group < panel.groups; ++group) {
          const auto sample = [&](int i) {
            if (!plan_.next_panel()) Prefetch(samples[i], (group + panel.groups) * group_stride);
            return Convert<A>(samples[i][group * group_stride]);
          };
          centers[group] = ((sample(0) + sample(1)) + (sample(2) + sample(3))) * A(0.25);
        }
        return;
      }
      for (int group = 0; group < panel.groups; ++group) {
        const int64_t base = group * group_stride;
        ForEachVector<A>(panel.lanes, [&](int64_t lane, auto extent) MXOP_INLINE_LAMBDA {
          const auto sample = [&](int i) { return Load<A>(samples[i] + base + lane, extent); };
          const Vec<A> mean = ((sample(0) + sample(1)) + (sample(2) + sample(3))) * A(0.25);
          Store<A>(centers + group * panel.lanes + lane, mean, extent);
        });
      }
    }
  }

  // Slabs are added in order, whoever summed them.
  void Sum(const Panel& panel) {
    reader_.Prepare(panel, coefficients_, /*to_map=*/false);
    const int channels = panel.channels();
    const auto add = [&](const S* partial, int64_t stride) {
      for (int k = 0; k < kSums; ++k) {
        for (int c = 0; c < channels; ++c) sums_[k][c] += partial[k * stride + c];
      }
    };
    if (threads_ == 1) {
      reader_.Sum(plan_.SlabAt(0), sums_[0], kTableStride);
      for (int64_t slab = 1; slab < plan_.slabs(); ++slab) {
        PanelTable<S, kSums> partial;
        reader_.Sum(plan_.SlabAt(slab), partial[0], kTableStride);
        add(partial[0], kTableStride);
      }
      return;
    }
    const int64_t partial_size = kSums * channels;
    std::vector<S> partials(plan_.slabs() * partial_size);
    ParallelFor(plan_.slabs(), threads_, [&](int64_t begin, int64_t end) {
      for (int64_t slab = begin; slab < end; ++slab) {
        reader_.Sum(plan_.SlabAt(slab), &partials[slab * partial_size], channels);
      }
    });
    for (int k = 0; k < kSums; ++k) std::copy_n(&partials[k * channels], channels, sums_[k]);
    for (int64_t slab = 1; slab < plan_.slabs(); ++slab) {
      add(&partials[slab * partial_size], channels);
    }
  }

  Verdict Solve(const Panel& panel) {
    const Formula formula = formula_;
    const int64_t first = panel.first_channel % options_.period;
    const int channels = panel.channels();
    int unready = 0;
    for (int c = 0; c < channels; ++c) {
      Solution<A, Formula> solution;
      for (int k = 0; k < kSums; ++k) solution.sums[k] = sums_[k][c];
      solution.center = Formula::kCentering == Centering::kNone ? 0 : coefficients_.centers[c];
      verdicts_[c] = formula.Solve(first + c, solution);
      unready |= int(verdicts_[c]);
      coefficients_.centers[c] = solution.center;
      for (int k = 0; k < Formula::kFactors; ++k) coefficients_.factors[k][c] = solution.factors[k];
      for (int k = 0; k < Formula::kResults; ++k) results_[k][c] = solution.results[k];
    }
    return unready ? WorstVerdict(panel) : Verdict::kReady;
  }

  // A channel that holds NaN or infinity is as right as it can be. Widening would not help it, and
  // long double is very slow on such values.
  __attribute__((noinline)) Verdict WorstVerdict(const Panel& panel) const {
    Verdict worst = Verdict::kReady;
    for (int c = 0; c < panel.channels() && worst != Verdict::kWiden; ++c) {
      if (verdicts_[c] == Verdict::kWiden && (kIsWide<A> || !IsFinite(panel, c))) continue;
      worst = std::max(worst, verdicts_[c]);
    }
    return worst;
  }

  bool IsFinite(const Panel& panel, int channel) const {
    if constexpr (kSums == 0) return true;  // no element affects another
    const View& view = plan_.view();
    const int64_t first =
        panel.offset + channel / panel.lanes * plan_.group_stride() + channel % panel.lanes;
    for (int64_t outer = 0; outer < view.outer; ++outer) {
      for (int64_t inner = 0; inner < view.inner; ++inner) {
        const int64_t index = first + outer * plan_.outer_stride() + inner * view.lanes;
        for (const void* input : {operands_.x, operands_.dy}) {
          if (!std::isfinite(Convert<A>(static_cast<const T*>(input)[index]))) return false;
        }
      }
    }
    return true;
  }

  void PublishResults(const Panel& panel) const {
    const Publish publish = publish_;
    const int64_t first = panel.first_channel;
    for (int c = 0, channels = panel.channels(); c < channels; ++c) {
      S results[Formula::kResults];
      for (int k = 0; k < Formula::kResults; ++k) results[k] = results_[k][c];
      publish(first + c, results);
    }
  }

  void SumByWeight(const Panel& panel) const {
    ParallelFor(plan_.slabs(), threads_, [&](int64_t begin, int64_t end) {
      for (int64_t slab = begin; slab < end; ++slab) {
        options_.weight_sums->Add<T>(plan_, operands_, panel, plan_.SlabAt(slab), coefficients_);
      }
    });
  }

  void Map(const Panel& panel) {
    reader_.Prepare(panel, coefficients_, /*to_map=*/true);
    ParallelFor(plan_.slabs(), threads_, [&](int64_t begin, int64_t end) {
      for (int64_t i = 0; i < end - begin; ++i) {
        // What was summed last is the most likely to be in cache.
        reader_.Map(plan_.SlabAt(kSums > 0 ? end - 1 - i : begin + i));
      }
      if (plan_.streaming()) FinishStreaming();
    });
  }

  const Plan& plan_;
  const Operands& operands_;
  const Formula& formula_;
  const Publish& publish_;
  const SweepOptions options_;
  const int threads_;
  Reader<T, A, Formula> reader_;
  Coefficients<A, Formula> coefficients_;
  alignas(64) PanelTable<S, kSums> sums_;
  alignas(64) PanelTable<S, Formula::kResults> results_;
  alignas(64) Verdict verdicts_[kMaxWidth];
};

struct NothingToPublish {};

template <class T, class Formula, class Publish = NothingToPublish>
void Sweep(const Operands& operands, const Formula& formula, int threads,
           const Publish& publish = {}, SweepOptions options = {}) {
  using A = Compute<T>;
  WeightSums* const weight_sums = options.weight_sums;
  const int64_t size = operands.view.size();
  if (size == 0) return;
  AdviseHugePages(operands.out, size * sizeof(T));
  const Plan plan(operands, kLanes<A>, Formula::kSums > 0, weight_sums);
  if (weight_sums) *weight_sums = WeightSums(plan.chunks(), operands.view.inner, operands.dtype);

  threads = ThreadsFor(size, threads);
  const bool share_slabs = plan.SharesSlabs(threads);

  ParallelFor(plan.chunks(), share_slabs ? 1 : threads, [&](int64_t begin, int64_t end) {
    const int slab_threads = share_slabs ? threads : 1;
    const auto run = [&](auto&& sweep) {
      for (int64_t panel = plan.FirstPanelOf(begin); panel < plan.FirstPanelOf(end); ++panel) {
        sweep.Run(plan.PanelAt(panel));
      }
    };
    if (plan.by_runs()) {
      run(PanelSweep<T, A, Runs, Formula, Publish>(plan, operands, formula, publish, options,
                                                   slab_threads));
    } else {
      run(PanelSweep<T, A, Columns, Formula, Publish>(plan, operands, formula, publish, options,
                                                      slab_threads));
    }
  });
}

}  // namespace mxop::cpu
