// Makes the Loops of a pass. Each takes as few template arguments as it can, so that passes share
// them: that is what keeps the build short.
#pragma once

#include "cpu/sweep/shared_loops.h"

namespace mxop::cpu {

// The mean of four elements, spread out and off any grid, as edges of images are atypical.
template <class T, class A = Compute<T>>
void EstimateCenters(const void*, const PanelWork<A>& work, A* centers) {
  const Plan& plan = work.plan;
  const Panel panel = work.panel;
  const View& view = plan.view();
  const T* samples[4];
  for (int i = 0; i < 4; ++i) {
    const int64_t element = view.channel_size() * (0.1370 + 0.2437 * i);
    samples[i] = static_cast<const T*>(work.operands.x) + panel.offset +
                 element / view.inner * plan.outer_stride() + element % view.inner * view.lanes;
  }
  const int64_t plane_stride = plan.plane_stride();
  if (panel.lanes == 1) {
    for (int plane = 0; plane < panel.planes; ++plane) {
      const auto sample = [&](int i) MXOP_INLINE_LAMBDA {
        if (!plan.next_panel()) Prefetch(samples[i], (plane + panel.planes) * plane_stride);
        return Convert<A>(samples[i][plane * plane_stride]);
      };
      centers[plane] = ((sample(0) + sample(1)) + (sample(2) + sample(3))) * A(0.25);
    }
    return;
  }
  for (int plane = 0; plane < panel.planes; ++plane) {
    const int64_t base = plane * plane_stride;
    ForEachVector<A>(panel.lanes, [&](int64_t lane, auto extent) MXOP_INLINE_LAMBDA {
      const auto sample = [&](int i) { return Load<A>(samples[i] + base + lane, extent); };
      const Vec<A> mean = ((sample(0) + sample(1)) + (sample(2) + sample(3))) * A(0.25);
      Store<A>(centers + plane * panel.lanes + lane, mean, extent);
    });
  }
}

// A pass starts with its formula, so either can be reached from the same pointer.
template <class Formula>
const Formula& As(const void* pass) {
  return *static_cast<const Formula*>(pass);
}

template <class A, class Formula>
struct FormulaLoops {
  using W = Wider<A>;
  static constexpr int kSums = Formula::Sums::kCount, kFactors = Formula::Map::kFactors;
  static_assert(kSums <= kMostSums && kFactors <= kMostFactors &&
                Formula::kResults <= kMostResults);

  static void GivenCenters(const void* pass, const PanelWork<A>& work, A* __restrict centers) {
    const Formula formula = As<Formula>(pass);
    const Panel panel = work.panel;
    for (int c = 0; c < panel.channels(); ++c) centers[c] = formula.Center(panel.first_channel + c);
  }

  // These two of GCC's passes turn a formula's choices into branches, which do not vectorize.
  [[gnu::flatten, gnu::optimize("no-tree-pre", "no-thread-jumps")]] static bool Solve(
      const void* pass, int64_t first, int count, PanelSolutions<A>& __restrict panel) {
    const Formula formula = As<Formula>(pass);
    Coefficients<A>& coefficients = panel.coefficients;
    int unready = 0;
    for (int c = 0; c < count; ++c) {
      Solution<A, Formula> solution;
      Unrolled<kSums>([&](int k) { solution.sums[k] = panel.sums[k][c]; });
      solution.center = Formula::kCentering == Centering::kNone ? 0 : coefficients.centers[c];
      panel.statuses[c] = formula.Solve(first + c, solution);
      unready |= int(panel.statuses[c]);
      coefficients.centers[c] = solution.center;
      Unrolled<kFactors>([&](int k) { coefficients.factors[k][c] = solution.factors[k]; });
      Unrolled<Formula::kResults>([&](int k) { panel.results[k][c] = solution.results[k]; });
    }
    return !unready;
  }

  static W WideCenter(const void* pass, int64_t channel) {
    return As<Formula>(pass).Center(channel);
  }

  static SolveStatus WideSolve(const void* pass, int64_t channel, WideSolution<W>& wide) {
    Solution<W, Formula> solution;
    std::copy_n(wide.sums, kSums, solution.sums);
    solution.center = wide.center;
    const SolveStatus status = As<Formula>(pass).Solve(channel, solution);
    wide.center = solution.center;
    std::copy_n(solution.factors, kFactors, wide.factors);
    std::copy_n(solution.results, Formula::kResults, wide.results);
    return status;
  }
};

template <class A, class Pass>
[[gnu::flatten]] void Publish(const void* given, int64_t first, ChannelRange range,
                              const PanelSolutions<A>& panel) {
  const Pass pass = As<Pass>(given);
  constexpr int kResults = decltype(Pass::formula)::kResults;
  for (int c = range.begin; c < range.end; ++c) {
    double results[kResults];
    Unrolled<kResults>([&](int k) { results[k] = panel.results[k][c]; });
    pass.Publish(first + c, results);
  }
}

template <class W, class Pass>
void WidePublish(const void* pass, int64_t channel, const W* results) {
  As<Pass>(pass).Publish(channel, results);
}

// ---- The slow path's work on elements

// Calls visit(i, offset) for each element of the walk, until it returns false.
template <class Visitor>
MXOP_INLINE bool ForEachOnWalk(Walk walk, Visitor&& visit) {
  for (int done = 0; done < walk.count; walk.position = 0, walk.offset += walk.stretch_stride) {
    const int count = std::min<int64_t>(walk.count - done, walk.stretch_length - walk.position);
    const int64_t first = walk.offset + walk.position * walk.step;
    for (int i = 0; i < count; ++i) {
      if (!visit(done + i, first + i * walk.step)) return false;
    }
    done += count;
  }
  return true;
}

template <class T>
void Gather(const void* array, Walk walk, double* __restrict to) {
  ForEachOnWalk(walk, [=](int i, int64_t at) {
    return to[i] = Convert<double>(static_cast<const T*>(array)[at]), true;
  });
}

template <class T>
bool IsFinite(const void* array, Walk walk) {
  return ForEachOnWalk(walk, [=](int, int64_t at) {
    return std::isfinite(Convert<Compute<T>>(static_cast<const T*>(array)[at]));
  });
}

template <class T>
void Scatter(const double* __restrict from, Walk walk, void* array) {
  ForEachOnWalk(walk, [=](int i, int64_t at) {
    return static_cast<T*>(array)[at] = Convert<T>(from[i]), true;
  });
}

template <class W, class Sums>
void WideSum(const Operands& staged, WideSolution<W>& solution) {
  Vec<W> sums[Sums::kCount] = {};
  const auto elements = Elements<double, W, Sums>::Of(staged).template Weighted<GammaBetaAlong>(0);
  SumShortRun(elements, 0, staged.view.inner, Given<W, Sums>::From(solution), sums);
  for (int k = 0; k < Sums::kCount; ++k) solution.sums[k] += SumLanes(sums[k]);
}

template <class W, class Map>
void WideMap(const Operands& staged, const WideSolution<W>& solution) {
  const auto elements = Elements<double, W, Map>::Of(staged).template Weighted<GammaBetaAlong>(0);
  const auto given = Given<W, Map>::From(solution);
  Vec<W> factors[Map::kFactors];
  for (int k = 0; k < Map::kFactors; ++k) factors[k] = Broadcast(solution.factors[k]);
  ForEachVector<W>(staged.view.inner, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
    Store<W>(elements.out + i, elements.Result(i, extent, given, factors), extent);
  });
}

template <class W>
void DgammaTerms(const Operands& staged, const WideSolution<W>& solution, double* terms) {
  const double *x = static_cast<const double*>(staged.x),
               *dy = static_cast<const double*>(staged.dy);
  for (int64_t i = 0; i < staged.view.inner; ++i) {
    terms[i] = dy[i] * MapWeightedGradient::Unit<W>(solution.factors, x[i] - solution.center);
  }
}

template <class T, class Pass>
constexpr auto LoopsOf() {
  using A = Compute<T>;
  using W = Wider<A>;
  using Formula = decltype(Pass::formula);
  using Sums = typename Formula::Sums;
  using Map = typename Formula::Map;
  using Solver = FormulaLoops<A, Formula>;
  static_assert(offsetof(Pass, formula) == 0);

  Loops<A> loops{};
  loops.vector_lanes = kLanes<A>;
  loops.sums = Sums::kCount;
  loops.factors = Map::kFactors;
  loops.reads_dy = Map::kInputs == 2;
  loops.activates = Map::kActivates;
  loops.repeat = Repeat<A>;
  loops.generalize = Map::template Generalize<A>;
  loops.repair.generalize = Map::template Generalize<W>;
  loops.solve = Solver::Solve;
  loops.map[0] = Columns<T, Map>::Map;
  loops.map[1] = Runs<T, Map>::Map;
  loops.repair.gather = Gather<T>;
  loops.repair.is_finite = IsFinite<T>;
  loops.repair.scatter = Scatter<T>;
  loops.repair.solve = Solver::WideSolve;
  loops.repair.map = WideMap<W, Map>;
  if constexpr (Formula::kCentering == Centering::kEstimated) {
    loops.choose_centers = EstimateCenters<T>;
  } else if constexpr (Formula::kCentering == Centering::kGiven) {
    loops.choose_centers = Solver::GivenCenters;
    loops.repair.center = Solver::WideCenter;
  }
  if constexpr (Sums::kCount > 0) {
    loops.sum[0] = Columns<T, Sums>::Sum;
    loops.sum[1] = Runs<T, Sums>::Sum;
    loops.repair.sum = WideSum<W, Sums>;
  }
  if constexpr (Formula::kResults > 0) {
    loops.publish = Publish<A, Pass>;
    loops.repair.publish = WidePublish<W, Pass>;
  }
  if constexpr (std::is_same_v<Map, MapWeightedGradient>) {
    loops.sum_by_parameter = GammaBetaSums<T>::Add;
    loops.repair.dgamma_terms = DgammaTerms<W>;
  }
  return loops;
}

}  // namespace mxop::cpu
