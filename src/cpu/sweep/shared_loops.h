// The inner loops of the steps in core/steps.h take most of the build's time. shared_loops.cc
// compiles them once, and these declarations keep each operator's file from compiling them again.
#pragma once

#include "cpu/sweep/columns.h"
#include "cpu/sweep/gamma_beta_sums.h"
#include "cpu/sweep/runs.h"

#ifndef MXOP_SHARED
#define MXOP_SHARED extern template
#endif

#define MXOP_SUM_LOOPS(T, Step)                                                                 \
  MXOP_SHARED void Columns<T, Step>::Sum(const PanelWork<Compute<T>>&, Slab, double*, int64_t); \
  MXOP_SHARED void Runs<T, Step>::Sum(const PanelWork<Compute<T>>&, Slab, double*, int64_t)

#define MXOP_MAP_LOOPS(T, Step)                                               \
  MXOP_SHARED void Columns<T, Step>::Map(const PanelWork<Compute<T>>&, Slab); \
  MXOP_SHARED void Runs<T, Step>::Map(const PanelWork<Compute<T>>&, Slab)

#define MXOP_LOOPS(T)                        \
  MXOP_SUM_LOOPS(T, SumSquares);             \
  MXOP_SUM_LOOPS(T, SumSquaresAndProducts);  \
  MXOP_SUM_LOOPS(T, SumMoments);             \
  MXOP_SUM_LOOPS(T, SumGradients);           \
  MXOP_SUM_LOOPS(T, SumMomentsAndGradients); \
  MXOP_MAP_LOOPS(T, MapScale);               \
  MXOP_MAP_LOOPS(T, MapAffine);              \
  MXOP_MAP_LOOPS(T, MapWeightedAffine);      \
  MXOP_MAP_LOOPS(T, MapScaledGradient);      \
  MXOP_MAP_LOOPS(T, MapRejection);           \
  MXOP_MAP_LOOPS(T, MapGradient);            \
  MXOP_MAP_LOOPS(T, MapWeightedGradient);    \
  MXOP_SHARED class GammaBetaSums<T>

namespace mxop::cpu {

MXOP_LOOPS(float);
MXOP_LOOPS(double);
MXOP_LOOPS(Half);
MXOP_LOOPS(Bfloat16);

}  // namespace mxop::cpu
