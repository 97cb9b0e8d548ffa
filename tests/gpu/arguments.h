// Fills in the arguments of each kernel. The compiler knows their layout, so Python need not, and a
// field that is not named here is zero.
#pragma once

#include "given.h"
#include "kernels/image/images.h"
#include "kernels/normalization/batch_norm.h"
#include "kernels/normalization/l2_normalization.h"
#include "kernels/normalization/sample_norm.h"
#include "kernels/normalization/softmax.h"
#include "kernels/reduction/moments.h"
#include "kernels/reduction/norm.h"

namespace mxop {

inline void Fill(Operands& operands, const Given& given) {
  operands.dtype = given["dtype"];
  operands.view = {given["outer"], given["planes"], given["inner"], given["lanes"]};
  operands.x = given["x"];
  operands.dy = given["dy"];
  operands.out = given.OutputOf("out");
}

inline void Fill(MeanStdLists& lists, const Given& given) {
  lists = {given["mean"], given["means"], given["std"], given["stds"]};
}

inline void Fill(L2NormalizationArgs& args, const Given& given) {
  Fill(args.operands, given);
  args.eps = given["eps"];
  args.norm = given["norm"];
}

inline void Fill(BatchNormArgs& args, const Given& given) {
  Fill(args.operands, given);
  args.eps = given["eps"];
  args.momentum = given["momentum"];
  args.frozen = given["frozen"];
  args.cudnn = given["cudnn"];
  args.unbiased = given["unbiased"];
  args.gamma = given["gamma"];
  args.beta = given["beta"];
  args.moving_mean = given["moving_mean"];
  args.moving_var = given["moving_var"];
  args.mean = given["mean"];
  args.invstd = given["invstd"];
  args.fixed_gamma = given["fixed_gamma"];
  args.dgamma = given.OutputOf("dgamma");
  args.dbeta = given.OutputOf("dbeta");
}

inline void Fill(SampleNormArgs& args, const Given& given) {
  Fill(args.operands, given);
  args.eps = given["eps"];
  args.parameters = given["parameters"];
  args.group_size = given["group_size"];
  const bool is_weighted = given["weighted"];
  (is_weighted ? args.operands.gamma_beta.gamma : args.gamma) = given["gamma"];
  (is_weighted ? args.operands.gamma_beta.beta : args.beta) = given["beta"];
  args.mean = given["mean"];
  args.spread = given["std"];
  args.dgamma = given.OutputOf("dgamma");
  args.dbeta = given.OutputOf("dbeta");
}

inline void Fill(Normalize::Args& args, const Given& given) {
  Fill(args.operands, given);
  Fill(args.scaling, given);
}

inline void Fill(TransposeArgs& args, const Given& given) {
  args.to_image = given["to_image"];
  args.image_dtype = given["dtype"];
  args.images = given["images"];
  args.pixels = given["pixels"];
  args.channels = given["channels"];
  args.in = given["x"];
  args.out = given.OutputOf("out");
  Fill(args.scaling, given);
}

inline void Fill(SoftmaxArgs& args, const Given& given) {
  Fill(args.operands.arrays, given);
  args.operands.out_dtype = given["out_dtype"];
  args.operands.lengths = {given["lengths"], given["lengths_dtype"]};
  args.temperature = given["temperature"];
  args.is_log = given["is_log"];
}

inline void Fill(ReductionArgs& args, const Given& given) {
  args.operands = {given["dtype"], {}, given["x"], given["x"], given.OutputOf("out")};
  args.shape.rank = given["rank"];
  for (int axis = 0; axis < args.shape.rank; ++axis) {
    args.shape.extents[axis] = given["extent" + std::to_string(axis)];
  }
  args.statistics[0] = {{given["first"], Request::kWrite}, given["result_dtype"]};
  args.statistics[1] = {{given["second"], Request::kWrite}, given["result_dtype"]};
}

inline void Fill(NormArgs& args, const Given& given) {
  Fill(args.reduction, given);
  args.order = given["order"];
}

// The kernels that Python asks for. Any other is checked by its self-tests alone.
template <class Visitor>
void ForEachNamedKernel(Visitor&& visit) {
  visit("l2_normalization forward", L2NormalizationForward());
  visit("l2_normalization backward", L2NormalizationBackward());
  visit("batch_norm forward", BatchNormForward());
  visit("batch_norm backward", BatchNormBackward());
  visit("batch_norm update", BatchNormUpdate());
  visit("sample_norm forward", SampleNormForward());
  visit("sample_norm backward", SampleNormBackward());
  visit("normalize", Normalize());
  visit("transpose", Transpose());
  visit("softmax forward", SoftmaxForward());
  visit("softmax backward", SoftmaxBackward());
  visit("norm", Norm());
  visit("moments", MeanAndVariance());
}

}  // namespace mxop
