// What an operator in ops/ may ask of a device. cpu::Backend and cuda::Backend each offer:
//
//   VisitFloat(dtype, visit)           calls visit(T()) for the device's type of that dtype
//   Allocate<V>(count)                 scratch memory on the device, until the kernel returns
//   Parameters<T>                      indexed by channel, it gives a Compute<T>
//   Read<T>(values, period, channels, missing)
//                                      makes one. Values repeat after `period`, which the sweep
//                                      must then be told, and all count as `missing` if null
//   Results<T>{pointer}                Set(index, value) rounds a value of any type to T
//   Wide<T>                            a number type that holds any product of a few T
//   MeanStdTable, Upload(mean_std)     At(channel) gives values that came from the host
//
// and these primitives:
//
//   Sweep<T>(operands, pass, options)  sums, solves and maps each channel. With no output it only
//                                      reduces and solves, and with NoSums it only maps
//   Rows(operands, formula)            finds each row's peak, sums and maps (core/rows.h)
//   ForEach(count, task)               calls task(index), for work the size of the statistics
//   SumShares<T>(shares, rows, columns, dgamma, dbeta)
//   DivideIntegers(operands, table)    (x - mean) / std in float32, truncated
//   Transpose(args)
//   Copy(args)                         reorders axes, or converts (core/copy.h)
//
// A pass has a `formula` (core/formula.h), and Publish(channel, results), which is called once per
// channel and stores what the operator keeps. An operator may be run twice, the first time only to
// learn how much it allocates, so it must do all its work through the back end.
#pragma once

#include "core/view.h"

namespace mxop {

struct SweepOptions {
  int64_t period = 0;  // of the formula's Parameters, if they repeat

  // The gradients of the operands' gamma and beta, for a formula that maps with
  // MapWeightedGradient.
  Output dgamma = {};
  Output dbeta = {};

  bool wants_gamma_beta_sums() const { return dgamma.wanted() || dbeta.wanted(); }
};

// A pass that keeps nothing per channel.
template <class Formula>
struct MapOnly {
  Formula formula;

  void Publish(int64_t, const void*) const {}
};

// A part of one parameter's gradients.
struct GradientShare {
  double dgamma;
  double dbeta;
};

struct MeanStd {
  double mean;
  double std;
};

// In the host's memory: one value of each, or one per channel.
struct MeanStdLists {
  const double* mean;
  int64_t means;
  const double* std;
  int64_t stds;

  int64_t size() const { return means > stds ? means : stds; }

  MeanStd At(int64_t channel) const {
    return {mean[means == 1 ? 0 : channel], std[stds == 1 ? 0 : channel]};
  }
};

}  // namespace mxop
