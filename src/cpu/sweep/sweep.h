// Runs a pass over its operands: for each panel, sum, solve and map.
//
// This part decides what runs when, and is compiled once. It reaches the data only through Loops,
// which cpu/sweep/loops.h makes for each instruction set.
#pragma once

#include "core/backend.h"
#include "core/formula.h"
#include "cpu/sweep/gamma_beta_totals.h"
#include "cpu/sweep/plan.h"

namespace mxop::cpu {

// Rows a multiple of 4 KB apart would all compete for the same few places in L1.
inline constexpr int kTableStride = kMaxWidth + 48;

// Values of some kinds for every channel of a panel, or for every position of a line.
template <class Value, int kKinds>
using PanelTable = Value[kKinds][kTableStride];

// A channel's ScaleShift and its slope, as a pass with an activation holds them.
enum ActivationValue { kSavedCenter, kSavedFactors, kSlope = kSavedFactors + 3, kActivationValues };
inline constexpr int kSlopeSum = 4;

template <class A>
struct Coefficients {
  alignas(64) A centers[kTableStride];
  alignas(64) PanelTable<A, kMostFactors> factors;
  alignas(64) PanelTable<A, kActivationValues> scale_shifts;
};

template <class A>
struct PanelSolutions {
  Coefficients<A> coefficients;
  alignas(64) PanelTable<double, kMostSums> sums;
  alignas(64) PanelTable<double, kMostResults> results;
  alignas(64) SolveStatus statuses[kMaxWidth];
};

template <class A>
struct PanelWork {
  const Plan& plan;
  const Operands& operands;
  Panel panel;
  const Coefficients<A>& coefficients;  // by position, if the panel is read by lines
};

// Neighbouring channels of a panel.
struct ChannelRange {
  int begin;
  int end;
};

// Some elements of one channel, which lie in stretches that are evenly spaced.
struct Walk {
  int64_t offset;    // of the stretch that holds the first
  int64_t position;  // of the first within that stretch
  int64_t stretch_length;
  int64_t step;
  int64_t stretch_stride;
  int count;
};

template <class W>
struct WideSolution {
  W sums[kMostSums];
  W center;
  W factors[kMostFactors];
  W results[kMostResults];
  W scale_shift[kActivationValues];
};

// For one channel in the wider type W. `staged` is a part of it, gathered as contiguous float64.
template <class W>
struct RepairLoops {
  void (*gather)(const void* array, Walk walk, double* to);
  bool (*is_finite)(const void* array, Walk walk);
  void (*scatter)(const double* from, Walk walk, void* array);
  W (*center)(const void* pass, int64_t channel);  // null unless it is given
  void (*sum)(const Operands& staged, WideSolution<W>& solution);
  SolveStatus (*solve)(const void* pass, int64_t channel, WideSolution<W>& solution);
  void (*publish)(const void* pass, int64_t channel, const W* results);
  void (*generalize)(W* factors);
  void (*map)(const Operands& staged, const WideSolution<W>& solution);
  void (*dgamma_terms)(const Operands& staged, const WideSolution<W>& solution, double* terms);
};

// The narrowest type that holds the square of any A.
template <class A>
using Wider = std::conditional_t<std::is_same_v<A, float>, double, long double>;

// Sum k of channel c goes to sums[k * stride + c].
template <class A>
using SumLoop = void (*)(const PanelWork<A>& work, Slab slab, double* sums, int64_t stride);

// A is the type of the arithmetic. Each pair is for lines and for runs. What a pass has no use for
// is null.
template <class A>
struct Loops {
  int vector_lanes;
  int sums;
  int factors;
  bool reads_dy;
  Activates activates;
  void (*choose_centers)(const void* pass, const PanelWork<A>& work, A* centers);
  void (*repeat)(Line line, const A* by_channel, A* by_position);
  SumLoop<A> sum[2];
  // Returns whether every channel is ready.
  bool (*solve)(const void* pass, int64_t first, int count, PanelSolutions<A>& solutions);
  void (*publish)(const void* pass, int64_t first, ChannelRange, const PanelSolutions<A>&);
  void (*generalize)(A* factors);
  void (*sum_by_parameter)(const PanelWork<A>& work, Slab slab, ChannelRange,
                           GammaBetaTotals& totals);
  void (*map[2])(const PanelWork<A>& work, Slab slab);
  RepairLoops<Wider<A>> repair;
};

// Returns the gradients of gamma and beta, if the options ask for them.
template <class A>
GammaBetaTotals Sweep(const Operands& operands, const Loops<A>& loops, const void* pass,
                      const SweepOptions& options, int threads);

}  // namespace mxop::cpu
