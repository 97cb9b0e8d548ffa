// The self-test of an operator that reduces any set of axes.
#pragma once

#include "kernels/reduction/reduction.h"
#include "src_cuda/selftest/fixture.h"

namespace mxop::cuda {

// Its statistics are added to, and its axes reordered, only in the variants that copy.
template <class RunPass>
void TestReduction(Fixture& fixture, RunPass run) {
  const DType dtype = fixture.AnyDType();
  const bool copies = fixture.Either();
  const View view = copies ? View{1, 3, 20, 7} : fixture.ByAxis(dtype);
  ReductionArgs args{
      fixture.Forward(dtype, view), {4, {view.outer, view.planes, view.inner, 1}}, {}};
  if (copies) args.shape = {4, {4, 3, 5, 7}};
  args.operands.out = {};
  const Request request = copies ? Request::kAdd : Request::kWrite;
  for (Statistic& result : args.statistics) {
    result = {fixture.Result(dtype, view.channels(), request), dtype};
  }
  run(args);
  args.operands.out = fixture.Result(dtype, view.size(), request);
  // As large as a channel, or float16 could not tell the gradient from zero.
  for (Statistic& head : args.statistics) {
    head.array = {fixture.Parameters(dtype, view.channels(), view.channel_size())};
  }
  run(args);
}

}  // namespace mxop::cuda
