// A convolution or dense layer in prediction, with the BatchNorm, sum and activations after it.
#pragma once

#include "mxnet/binding/arguments.h"
#include "mxnet/graph/plan.h"
#include "mxnet/ops/convolution/convolution.h"

namespace mxop {

// What a node can be among the members. Only the first is a layer, and only the second a norm.
enum class Role { kNone, kLayer, kNorm, kMap };
Role RoleOf(const nnvm::NodeAttrs& attrs);

// Whether a member suits a layer whose output has this shape. The shapes are those of its operands.
bool SuitsLayer(const nnvm::NodeAttrs& member, const mxnet::ShapeVector& operands,
                const nnvm::NodeAttrs& layer, const mxnet::TShape& output);

inline bool IsDense(const nnvm::NodeAttrs& attrs) { return attrs.op->name == "FullyConnected"; }

inline bool IsPrelu(const Elementwise& map) {
  return map.function == &elementwise::kLeaky && map.operands.size() > 1;
}

struct Layer : FusedPlan {
  Layer(const FusedPlan& listed, bool follows_stock)
      : FusedPlan(listed), follows_stock(follows_stock) {
    if (has_norm) {
      fixes_gamma = Flag(members[1].attrs(), "fix_gamma", true);
      eps = Epsilon(members[1].attrs(), 1e-3f);
    }
    size_t next = 1 + has_norm;
    FindAddendAndSlopes(next);
    // The commonest members need no program.
    next += TakeAddition(next);
    next += TakeActivation(next);
    if (next < members.size()) WriteProgram(next);
  }

  int data() const { return members[0].operands[0]; }
  int weight() const { return members[0].operands[1]; }

  Elementwise MapAt(size_t i) const { return Elementwise::Of(members[i].attrs()).value(); }

  bool Reads(size_t i, int value) const {
    return std::count(members[i].operands.begin(), members[i].operands.end(), value);
  }

  // Of the result of the member before, which may then be overwritten.
  bool IsLastToRead(size_t i) const {
    for (size_t later = i + 1; later < members.size(); ++later) {
      if (Reads(later, inputs + i - 1)) return false;
    }
    return i < members.size() && Reads(i, inputs + i - 1);
  }

  void FindAddendAndSlopes(size_t first) {
    for (size_t i = first; i < members.size(); ++i) {
      const std::vector<int>& operands = members[i].operands;
      for (size_t k = 0; k < operands.size(); ++k) {
        if (operands[k] < inputs) (k && IsPrelu(MapAt(i)) ? slopes : addend) = operands[k];
      }
    }
  }

  bool TakeAddition(size_t i) {
    epilogue.adds_first =
        IsLastToRead(i) && MapAt(i).function == &elementwise::kAdd && Reads(i, addend);
    return epilogue.adds_first;
  }

  bool TakeActivation(size_t i) {
    using namespace elementwise;
    if (!IsLastToRead(i) || members[i].operands[0] != int(inputs + i - 1)) return false;
    const Elementwise map = MapAt(i);
    if (map.function == &kClip && map.b <= map.c) {
      epilogue.low = map.b, epilogue.high = map.c;
    } else if (map.function == &kRelu || map.function == &kQuietRelu) {
      epilogue.low = 0, epilogue.nan_is_low = map.function == &kQuietRelu;
    } else if (IsPrelu(map) || (map.function == &kLeaky && slopes < 0)) {
      epilogue.leaks = true, epilogue.slope = map.b;
    } else {
      return false;
    }
    return true;
  }

  void WriteProgram(size_t first) {
    std::vector<Value> values(inputs + first, program.Input(0));
    if (addend >= 0) values[addend] = program.Input(1);
    if (slopes >= 0) values[slopes] = program.Input(2);
    for (size_t i = first; i < members.size(); ++i) {
      std::vector<Value> operands;
      for (const int operand : members[i].operands) operands.push_back(values[operand]);
      values.push_back(MapAt(i).TermsOf(operands.data()).y);
    }
    epilogue.program = &program, epilogue.result = values.back();
  }

  const bool follows_stock;  // whether its output may be blocked where stock's is
  const bool is_dense = IsDense(members[0].attrs());
  const bool has_norm = members.size() > 1 && RoleOf(members[1].attrs()) == Role::kNorm;
  const Windows windows{members[0].node->attrs};
  const mxnet::FComputeEx unfused =
      abi::GetAttribute<mxnet::FComputeEx>(*members[0].node->op(), "FComputeEx<cpu>");
  // Whether stock's members keep the layout of its convolution, on images whose channels fill
  // blocks.
  const bool keeps_layout = std::all_of(members.begin(), members.end(), [](const Member& member) {
    return IsOneOf(OperatorOf(member.node), {"Convolution", "Deconvolution", "BatchNorm"}) ||
           Text(member.node->attrs, "act_type") == "relu";
  });
  bool fixes_gamma = false;
  float eps = 0;
  int addend = -1, slopes = -1;  // among the inputs
  Program program;
  Epilogue epilogue;  // but for its arrays
};

// With `hides_output`, its output reaches only operators that take any layout.
void RunLayer(Call& call, const Layer& layer, bool hides_output);

// The channels in a block of a convolution's output.
int64_t BlockOfOutput(const Call& call, const ConvolutionShape& shape, bool hides_output);

// Its weight and its epilogue, for so many output channels. Take them after the output.
ConvolutionArgs ParametersOf(Call& call, const Layer& layer, int64_t channels);

}  // namespace mxop
