#include "mxnet/ops/elementwise.h"

#include <unordered_map>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

using namespace elementwise;
using mxnet::TShape;
using nnvm::NodeAttrs;

// Letters stand for terms, and g for dy. Of a and b, one that is no operand is the `scalar`.
struct Family {
  const Function* function;  // null for Activation, whose argument names it
  const char* operands;
  std::vector<const char*> names;
  const char* backward = nullptr;  // if the gradient has an operator of its own
  const char* saved = "";          // its inputs after dy
};

// clang-format off
const auto& kFamilies = *new std::vector<Family>{
    {&kAdd, "ab", {"elemwise_add", "_grad_add"}},
    {&kAdd, "ab", {"broadcast_add"}, "_backward_broadcast_add"},
    {&kAdd, "ab", {"_npi_add"}, "_backward_npi_broadcast_add", "ab"},
    {&kAdd, "a", {"_plus_scalar", "_npi_add_scalar"}},
    {&kSubtract, "ab", {"elemwise_sub"}, "_backward_sub"},
    {&kSubtract, "ab", {"broadcast_sub"}, "_backward_broadcast_sub"},
    {&kSubtract, "ab", {"_npi_subtract"}, "_backward_npi_broadcast_sub", "ab"},
    {&kSubtract, "a", {"_minus_scalar", "_npi_subtract_scalar"}},
    {&kSubtract, "b", {"_rminus_scalar", "_npi_rsubtract_scalar"}},
    {&kMultiply, "ab", {"elemwise_mul"}, "_backward_mul", "ab"},
    {&kMultiply, "ab", {"broadcast_mul"}, "_backward_broadcast_mul", "ab"},
    {&kMultiply, "ab", {"_npi_multiply"}, "_backward_npi_broadcast_mul", "ab"},
    {&kMultiply, "a", {"_mul_scalar", "_npi_multiply_scalar"}, "_backward_mul_scalar"},
    {&kDivide, "ab", {"elemwise_div"}, "_backward_div", "ab"},
    {&kDivide, "ab", {"broadcast_div"}, "_backward_broadcast_div", "ab"},
    {&kDivide, "ab", {"_npi_true_divide"}, "_backward_npi_broadcast_div", "ab"},
    {&kDivide, "a", {"_div_scalar", "_npi_true_divide_scalar"}, "_backward_div_scalar"},
    {&kDivide, "b", {"_rdiv_scalar", "_npi_rtrue_divide_scalar"}, "_backward_rdiv_scalar", "b"},
    {&kPower, "ab", {"_power"}, "_backward_power", "ab"},
    {&kPower, "ab", {"broadcast_power"}, "_backward_broadcast_power", "ab"},
    {&kPower, "ab", {"_npi_power"}, "_backward_npi_broadcast_power", "ab"},
    {&kPower, "a", {"_power_scalar", "_npi_power_scalar"}, "_backward_power_scalar", "a"},
    {&kMaximum, "ab", {"_maximum"}, "_backward_maximum", "ab"},
    {&kMaximum, "ab", {"broadcast_maximum"}, "_backward_broadcast_maximum", "ab"},
    {&kMaximum, "a", {"_maximum_scalar"}, "_backward_maximum_scalar", "a"},
    {&kMinimum, "ab", {"_minimum"}, "_backward_minimum", "ab"},
    {&kMinimum, "ab", {"broadcast_minimum"}, "_backward_broadcast_minimum", "ab"},
    {&kMinimum, "a", {"_minimum_scalar"}, "_backward_minimum_scalar", "a"},
    {&kWhere, "cab", {"where"}, "_backward_where", "c"},
    {&kWhere, "cab", {"_npi_where"}, "_backward_np_where", "c"},
    {&kNegative, "a", {"negative", "_npi_negative"}},
    {&kAbs, "a", {"abs", "_npi_absolute"}, "_backward_abs", "a"},
    {&kSquare, "a", {"square", "_npi_square"}, "_backward_square", "a"},
    {&kReciprocal, "a", {"reciprocal", "_npi_reciprocal"}, "_backward_reciprocal", "a"},
    {&kSqrt, "a", {"sqrt", "_npi_sqrt"}, "_backward_sqrt", "y"},
    {&kRsqrt, "a", {"rsqrt"}, "_backward_rsqrt", "a"},
    {&kExp, "a", {"exp", "_npi_exp"}},
    {&kLog, "a", {"log", "_npi_log"}, "_backward_log", "a"},
    {&kRelu, "a", {"relu", "_npx_relu"}, "_backward_relu", "y"},
    {&kSigmoid, "a", {"sigmoid", "_npx_sigmoid"}, "_backward_sigmoid", "y"},
    {&kTanh, "a", {"tanh", "_npi_tanh"}, "_backward_tanh", "y"},
    {&kSoftsign, "a", {"softsign"}, "_backward_softsign", "a"},
    {nullptr, "a", {"Activation"}, "_backward_Activation", "ya"},
};
// clang-format on

const Function& FunctionOf(const Family& family, const NodeAttrs& attrs) {
  if (family.function) return *family.function;
  const std::string_view type = Text(attrs, "act_type");
  if (type == "relu") return UsesMkldnn() ? kQuietRelu : kRelu;
  return type == "sigmoid"    ? kSigmoid
         : type == "tanh"     ? kTanh
         : type == "softrelu" ? kSoftplus
                              : kSoftsign;
}

Value& TermOf(Terms& terms, char letter) {
  return letter == 'y' ? terms.y : letter == 'a' ? terms.a : letter == 'b' ? terms.b : terms.c;
}

Terms ScalarTerms(Program& program, const NodeAttrs& attrs) {
  const Value scalar = program.Constant(AnyNumber(attrs, "scalar", 1));
  return {scalar, scalar, scalar, scalar, scalar};
}

// The condition of `where` may have one value for each row.
bool HasRowCondition(const Call& call, int input, const TShape& shape) {
  const std::string_view name = call.attrs.op->name;
  return (name == "where" || name == "_backward_where") && input == (name != "where") &&
         call.Input(input).shape != shape;
}

const TShape& SpaceOf(const Call& call, bool is_backward) {
  return is_backward ? call.Input(0).shape : call.Result(0).shape;
}

bool Supports(const Call& call, const Family& family, bool is_backward) {
  const TShape& shape = SpaceOf(call, is_backward);
  if (!IsMappable(call, shape)) return false;
  // A head gradient may be any array, and only the operators that broadcast have these in a name.
  const std::string_view name = call.attrs.op->name;
  const bool broadcasts = name.find("broadcast") != name.npos || name.find("_np") != name.npos;
  const auto suits = [&](Call::Array array, bool is_condition) {
    return (array.dtype == mshadow::kFloat32 || (is_condition && array.dtype == mshadow::kBool)) &&
           (array.shape == shape || (broadcasts && Broadcasts(array.shape, shape)));
  };
  bool all = family.function || shape.ndim() == std::clamp(shape.ndim(), 1, 5);  // as MKLDNN's ReLU
  for (int k = 0; k < call.input_count; ++k) {
    const Call::Array array = call.Input(k);
    const bool is_condition = family.function == &kWhere && k == is_backward;
    const bool by_rows = HasRowCondition(call, k, shape) && array.shape == TShape(1, shape[0]);
    all &= suits({by_rows ? shape : array.shape, array.dtype}, is_condition);
  }
  for (size_t k = 0; k < call.requests.size(); ++k) all &= suits(call.Result(k), false);
  return all;
}

void Run(Call& call, const Function& function, std::string_view operands, const char* saved,
         bool is_backward) {
  const TShape& shape = SpaceOf(call, is_backward);
  Map map(call, shape);
  TShape rows;
  Terms terms = ScalarTerms(map.program, call.attrs);
  bool has_y = false;
  for (int k = is_backward; k < call.input_count; ++k) {
    const char letter = is_backward ? saved[k - 1] : operands[k];
    const bool by_rows = letter == 'c' && HasRowCondition(call, k, shape);
    if (by_rows) rows = TShape(shape.ndim(), 1), rows[0] = shape[0];
    // Activation saves y and then x, of which stock reads the later.
    has_y = letter == 'y';
    TermOf(terms, letter) = map.Input(k, by_rows ? &rows : nullptr);
  }
  if (!has_y) terms.y = function.forward(terms);
  if (is_backward) {
    terms.dy = map.Input(0);
    const Gradients gradients = function.backward(terms);
    for (size_t k = 0; k < call.requests.size(); ++k)
      map.Output(k, gradients[operands == "b" ? 1 : k]);
  } else {
    map.Output(0, terms.y);
  }
  map.Run();
}

void Define(const Family& family, std::string_view name, bool is_backward, Definition& definition) {
  definition.forward = [&family, is_backward](Call& call) {
    Run(call, FunctionOf(family, call.attrs), family.operands, family.saved, is_backward);
  };
  definition.supports = [&family, is_backward](const Call& call, int) {
    return Supports(call, family, is_backward);
  };
  definition.serves = "float32";
  if (!family.function || name == "elemwise_add") {
    definition.blocked_in_stock = [](const Call& call, int) {
      return call.IsBlocked(0) && Text(call.attrs, "act_type") != "softsign" &&
             (call.Input(0).shape.ndim() <= 4 || IsGiven(call.attrs, "act_type"));
    };
  }
  definition.on_gpus = false;
}

// ---- add_n

void AddAll(Call& call) {
  constexpr int kAtOnce = kMostArrays / 2 - 1;
  const TShape& shape = call.Result(0).shape;
  if (call.input_count <= kAtOnce) {
    Map map(call, shape);
    Value sum = map.Input(0);
    for (int k = 1; k < call.input_count; ++k) sum = sum + map.Input(k);
    map.Output(0, sum);
    return map.Run();
  }
  // Any input may be the output, so the sum is kept elsewhere until all have been read.
  cpu::Context context = CpuContext();
  const Space space{1, {int64_t(shape.Size())}};
  const StridedArray total{
      {context.Allocate<float>(shape.Size()), Request::kWrite}, DType::kFloat32, {1}};
  for (int first = 0; first < call.input_count; first += kAtOnce) {
    Program program;
    StridedMap::Args args(program);
    args.space = space, args.result_count = 1;
    args.input_count = std::min(kAtOnce, call.input_count - first);
    Value sum = program.Input(0);
    for (int k = 0; k < args.input_count; ++k) {
      args.inputs[k] = {call.Read(first + k), DType::kFloat32, {1}};
      if (k) sum = sum + program.Input(k);
    }
    args.results[0] = {total, sum};
    if (first) args.results[0].request = Request::kAdd;
    call.Run<StridedMap>(args);
  }
  Map map(call, shape);
  map.Output(0, map.Input(static_cast<const float*>(total.data), shape));
  map.Run();
}

void DefineAddN(Definition& definition) {
  definition.forward = AddAll;
  definition.supports = [](const Call& call, int) {
    const TShape& shape = call.Result(0).shape;
    for (int k = 0; k < call.input_count; ++k) {
      if (call.Input(k).shape != shape) return false;
    }
    return call.IsAllFloat32() && IsMappable(call, shape);
  };
  definition.blocked_in_stock = [](const Call& call, int) {
    for (int k = 0; k < call.input_count; ++k) {
      if (!call.IsBlocked(k)) return false;
    }
    return true;
  };
  definition.on_gpus = false;
}

const auto& kByName = *[] {
  auto* by_name = new std::unordered_map<std::string_view, const Family*>;
  const auto add = [](const char* name, std::function<void(Definition&)> define) {
    Registrar({name, nullptr, nullptr, nullptr, define, true, "elementwise"});
  };
  for (const Family& family : kFamilies) {
    for (const char* name : family.names) {
      by_name->emplace(name, &family);
      add(name, [&family, name](Definition& each) { Define(family, name, false, each); });
    }
    if (family.backward)
      add(family.backward, [&family](Definition& each) { Define(family, "", true, each); });
  }
  add("add_n", DefineAddN);
  return by_name;
}();

}  // namespace

std::optional<Elementwise> Elementwise::Of(const NodeAttrs& attrs) {
  if (!attrs.op || !IsReplaced(attrs.op->name)) return {};
  if (attrs.op->name == "clip") return Elementwise{attrs, kClip, "a"};
  const auto found = kByName.find(attrs.op->name);
  if (found == kByName.end()) return {};
  return Elementwise{attrs, FunctionOf(*found->second, attrs), found->second->operands};
}

Terms Elementwise::TermsOf(const Value* inputs) const {
  Program& program = *inputs->program;
  Terms terms = ScalarTerms(program, attrs);
  if (&function == &kClip) {
    terms.b = program.Constant(Float(attrs, "a_min")),
    terms.c = program.Constant(Float(attrs, "a_max"));
  }
  for (const char letter : operands) TermOf(terms, letter) = *inputs++;
  terms.y = function.forward(terms);
  return terms;
}

void Gelu(Call& call, bool is_backward) {
  Map map(call, call.Input(is_backward).shape);
  Terms terms{};
  terms.a = map.Input(is_backward);
  if (is_backward) terms.dy = map.Input(0);
  map.Output(0, is_backward ? kGelu.backward(terms)[0] : kGelu.forward(terms));
  map.Run();
}

}  // namespace mxop
