// Stock's elementwise operators, as functions of kernels/elementwise/elementwise.h.
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"

namespace mxop {
namespace {

using namespace elementwise;
using mxnet::TShape;
using nnvm::NodeAttrs;

constexpr Term a = &Terms::a, b = &Terms::b, c = &Terms::c, y = &Terms::y;

// Operators that share a function. Of a and b, one that is no operand is the `scalar`.
struct Family {
  const Function* function;  // null for Activation, whose argument names it
  std::vector<Term> operands;
  std::vector<const char*> names;
  const char* backward = nullptr;  // if the gradient has an operator of its own
  std::vector<Term> saved = {};    // its inputs after dy
};

// clang-format off
const auto& kFamilies = *new std::vector<Family>{
    {&kAdd, {a, b}, {"elemwise_add", "_grad_add"}},
    {&kAdd, {a, b}, {"broadcast_add"}, "_backward_broadcast_add"},
    {&kAdd, {a, b}, {"_npi_add"}, "_backward_npi_broadcast_add", {a, b}},
    {&kAdd, {a}, {"_plus_scalar", "_npi_add_scalar"}},
    {&kSubtract, {a, b}, {"elemwise_sub"}, "_backward_sub"},
    {&kSubtract, {a, b}, {"broadcast_sub"}, "_backward_broadcast_sub"},
    {&kSubtract, {a, b}, {"_npi_subtract"}, "_backward_npi_broadcast_sub", {a, b}},
    {&kSubtract, {a}, {"_minus_scalar", "_npi_subtract_scalar"}},
    {&kSubtract, {b}, {"_rminus_scalar", "_npi_rsubtract_scalar"}},
    {&kMultiply, {a, b}, {"elemwise_mul"}, "_backward_mul", {a, b}},
    {&kMultiply, {a, b}, {"broadcast_mul"}, "_backward_broadcast_mul", {a, b}},
    {&kMultiply, {a, b}, {"_npi_multiply"}, "_backward_npi_broadcast_mul", {a, b}},
    {&kMultiply, {a}, {"_mul_scalar", "_npi_multiply_scalar"}, "_backward_mul_scalar"},
    {&kDivide, {a, b}, {"elemwise_div"}, "_backward_div", {a, b}},
    {&kDivide, {a, b}, {"broadcast_div"}, "_backward_broadcast_div", {a, b}},
    {&kDivide, {a, b}, {"_npi_true_divide"}, "_backward_npi_broadcast_div", {a, b}},
    {&kDivide, {a}, {"_div_scalar", "_npi_true_divide_scalar"}, "_backward_div_scalar"},
    {&kDivide, {b}, {"_rdiv_scalar", "_npi_rtrue_divide_scalar"}, "_backward_rdiv_scalar", {b}},
    {&kPower, {a, b}, {"_power"}, "_backward_power", {a, b}},
    {&kPower, {a, b}, {"broadcast_power"}, "_backward_broadcast_power", {a, b}},
    {&kPower, {a, b}, {"_npi_power"}, "_backward_npi_broadcast_power", {a, b}},
    {&kPower, {a}, {"_power_scalar", "_npi_power_scalar"}, "_backward_power_scalar", {a}},
    {&kPower, {b}, {"_rpower_scalar", "_npi_rpower_scalar"}, "_backward_rpower_scalar", {y}},
    {&kModulo, {a, b}, {"_mod"}, "_backward_mod", {a, b}},
    {&kModulo, {a, b}, {"broadcast_mod"}, "_backward_broadcast_mod", {a, b}},
    {&kModulo, {a, b}, {"_npi_mod"}, "_backward_npi_broadcast_mod", {a, b}},
    {&kModulo, {a}, {"_mod_scalar", "_npi_mod_scalar"}, "_backward_mod_scalar", {a}},
    {&kMaximum, {a, b}, {"_maximum"}, "_backward_maximum", {a, b}},
    {&kMaximum, {a, b}, {"broadcast_maximum"}, "_backward_broadcast_maximum", {a, b}},
    {&kMaximum, {a}, {"_maximum_scalar"}, "_backward_maximum_scalar", {a}},
    {&kMinimum, {a, b}, {"_minimum"}, "_backward_minimum", {a, b}},
    {&kMinimum, {a, b}, {"broadcast_minimum"}, "_backward_broadcast_minimum", {a, b}},
    {&kMinimum, {a}, {"_minimum_scalar"}, "_backward_minimum_scalar", {a}},
    {&kWhere, {c, a, b}, {"where"}, "_backward_where", {c}},
    {&kWhere, {c, a, b}, {"_npi_where"}, "_backward_np_where", {c}},
    // Stock has the names of these two's gradients the wrong way round: see repairs/gradients.cc.
    {&kWhere, {c, b}, {"_npi_where_lscalar"}},
    {&kWhere, {c, a}, {"_npi_where_rscalar"}, "_backward_np_where_lscalar", {c}},
    {&kNegative, {a}, {"negative", "_npi_negative"}},
    {&kAbs, {a}, {"abs", "_npi_absolute"}, "_backward_abs", {a}},
    {&kSquare, {a}, {"square", "_npi_square"}, "_backward_square", {a}},
    {&kReciprocal, {a}, {"reciprocal", "_npi_reciprocal"}, "_backward_reciprocal", {a}},
    {&kSqrt, {a}, {"sqrt", "_npi_sqrt"}, "_backward_sqrt", {y}},
    {&kRsqrt, {a}, {"rsqrt"}, "_backward_rsqrt", {a}},
    {&kExp, {a}, {"exp", "_npi_exp"}},
    {&kLog, {a}, {"log", "_npi_log"}, "_backward_log", {a}},
    {&kLog2, {a}, {"log2", "_npi_log2"}, "_backward_log2", {a}},
    {&kLog10, {a}, {"log10", "_npi_log10"}, "_backward_log10", {a}},
    {&kLog1p, {a}, {"log1p", "_npi_log1p"}, "_backward_log1p", {a}},
    {&kExpm1, {a}, {"expm1", "_npi_expm1"}, "_backward_expm1", {a}},
    {&kSign, {a}, {"sign", "_npi_sign"}, "_backward_sign", {a}},
    {&kSin, {a}, {"sin", "_npi_sin"}, "_backward_sin", {a}},
    {&kCos, {a}, {"cos", "_npi_cos"}, "_backward_cos", {a}},
    {&kTan, {a}, {"tan", "_npi_tan"}, "_backward_tan", {y}},
    {&kArcsin, {a}, {"arcsin", "_npi_arcsin"}, "_backward_arcsin", {a}},
    {&kArccos, {a}, {"arccos", "_npi_arccos"}, "_backward_arccos", {a}},
    {&kArctan, {a}, {"arctan", "_npi_arctan"}, "_backward_arctan", {a}},
    {&kSinh, {a}, {"sinh", "_npi_sinh"}, "_backward_sinh", {a}},
    {&kCosh, {a}, {"cosh", "_npi_cosh"}, "_backward_cosh", {a}},
    {&kArcsinh, {a}, {"arcsinh", "_npi_arcsinh"}, "_backward_arcsinh", {a}},
    {&kArccosh, {a}, {"arccosh", "_npi_arccosh"}, "_backward_arccosh", {a}},
    {&kArctanh, {a}, {"arctanh", "_npi_arctanh"}, "_backward_arctanh", {a}},
    {&kErf, {a}, {"erf"}, "_backward_erf", {a}},
    {&kLogGamma, {a}, {"gammaln"}, "_backward_gammaln", {a}},
    {&kSmoothL1, {a}, {"smooth_l1"}, "_backward_smooth_l1", {a}},
    {&kRelu, {a}, {"relu", "_npx_relu"}, "_backward_relu", {y}},
    {&kSigmoid, {a}, {"sigmoid", "_npx_sigmoid"}, "_backward_sigmoid", {y}},
    {&kTanh, {a}, {"tanh", "_npi_tanh"}, "_backward_tanh", {y}},
    {&kSoftsign, {a}, {"softsign"}, "_backward_softsign", {a}},
    {nullptr, {a}, {"Activation"}, "_backward_Activation", {y, a}},
    {&kFloor, {a}, {"floor", "_npi_floor"}},
    {&kCeil, {a}, {"ceil", "_npi_ceil"}},
    {&kTrunc, {a}, {"trunc", "fix", "_npi_trunc", "_npi_fix"}},
    {&kRound, {a}, {"round"}},
    {&kRint, {a}, {"rint", "_npi_rint"}},
    {&kEqual, {a, b}, {"_equal", "broadcast_equal", "_npi_equal"}},
    {&kEqual, {a}, {"_equal_scalar", "_npi_equal_scalar"}},
    {&kUnequal, {a, b}, {"_not_equal", "broadcast_not_equal", "_npi_not_equal"}},
    {&kUnequal, {a}, {"_not_equal_scalar", "_npi_not_equal_scalar"}},
    {&kGreater, {a, b}, {"_greater", "broadcast_greater", "_npi_greater"}},
    {&kGreater, {a}, {"_greater_scalar", "_npi_greater_scalar"}},
    {&kAtLeast, {a, b}, {"_greater_equal", "broadcast_greater_equal", "_npi_greater_equal"}},
    {&kAtLeast, {a}, {"_greater_equal_scalar", "_npi_greater_equal_scalar"}},
    {&kLess, {a, b}, {"_lesser", "broadcast_lesser", "_npi_less"}},
    {&kLess, {a}, {"_lesser_scalar", "_npi_less_scalar"}},
    {&kAtMost, {a, b}, {"_lesser_equal", "broadcast_lesser_equal", "_npi_less_equal"}},
    {&kAtMost, {a}, {"_lesser_equal_scalar", "_npi_less_equal_scalar"}},
    {&kAnd, {a, b}, {"broadcast_logical_and"}},
    {&kOr, {a, b}, {"broadcast_logical_or"}},
    {&kNot, {a}, {"logical_not"}},
};
// clang-format on

// Only in float32 is Activation's ReLU MKLDNN's.
const Function& FunctionOf(const Family& family, const NodeAttrs& attrs, int dtype) {
  if (family.function) return *family.function;
  const std::string_view type = Text(attrs, "act_type");
  if (type == "relu") return UsesMkldnn() && dtype == mshadow::kFloat32 ? kQuietRelu : kRelu;
  return type == "sigmoid"    ? kSigmoid
         : type == "tanh"     ? kTanh
         : type == "softrelu" ? kSoftplus
                              : kSoftsign;
}

// One of a family's operators, with what its name tells.
struct Form {
  Form(const Family& family, std::string_view name, bool is_backward)
      : family(family),
        is_backward(is_backward),
        broadcasts(name.find("broadcast") != name.npos || name.find("_np") != name.npos) {}

  // The condition of `where` may have one value for each row. Numpy's broadcasts instead.
  bool HasRowCondition(const Call& call, int input, const TShape& shape) const {
    return IsCondition(input) && !broadcasts && call.Input(input).shape != shape;
  }

  bool IsCondition(int input) const { return family.function == &kWhere && input == is_backward; }

  const Family& family;
  const bool is_backward, broadcasts;
};

const TShape& SpaceOf(const Call& call, bool is_backward) {
  return is_backward ? call.Input(0).shape : call.Result(0).shape;
}

// The dtype of all the call's arrays, but for booleans. The last input is never a condition going
// forward, and the first is not going backward.
int DTypeOf(const Call& call, bool is_backward) {
  return call.Input(is_backward ? 0 : call.input_count - 1).dtype;
}

// As in stock and numpy, it is first rounded to the dtype.
double ScalarOf(const Call& call, int dtype) {
  const double scalar = AnyNumber(call.attrs, "scalar", 1);
  if (dtype == mshadow::kFloat16) return float(mshadow::half::half_t(float(scalar)));
  return dtype == mshadow::kFloat32 ? float(scalar) : scalar;
}

bool TakesFloat64(const Family& family, const Call& call) {
  Program program;
  const Value input = program.Input(0),
              scalar = program.Constant(ScalarOf(call, mshadow::kFloat64));
  Terms terms{scalar, scalar, scalar, input, input};
  for (const Term term : family.operands) terms.*term = input;
  const Function& function = FunctionOf(family, call.attrs, mshadow::kFloat64);
  function.forward(terms);
  if (function.backward) function.backward(terms);
  return program.TakesFloat64() || call.Decline("stock's is as fast in float64");
}

bool Supports(const Call& call, const Form& form) {
  const auto& [family, is_backward, broadcasts] = form;
  const TShape& shape = SpaceOf(call, is_backward);
  if (!IsMappable(call, shape)) return false;
  const int dtype = DTypeOf(call, is_backward);
  if (dtype > mshadow::kFloat16) return call.Decline("its data is not float16, float32 or float64");
  if (dtype == mshadow::kFloat16 && is_backward) return call.Decline("it is a gradient in float16");
  if (dtype == mshadow::kFloat64 && !TakesFloat64(family, call)) return false;
  // A head gradient may be any array.
  const auto suits = [&](Call::Array array, bool may_be_boolean) {
    if (array.dtype != dtype && !(may_be_boolean && array.dtype == mshadow::kBool))
      return call.Decline("its arrays have several dtypes");
    return array.shape == shape || (form.broadcasts && Broadcasts(array.shape, shape));
  };
  bool all = family.function || shape.ndim() == std::clamp(shape.ndim(), 1, 5);  // as MKLDNN's ReLU
  for (int k = 0; k < call.input_count; ++k) {
    const Call::Array array = call.Input(k);
    const bool by_rows = form.HasRowCondition(call, k, shape) && array.shape == TShape(1, shape[0]);
    all &= suits({by_rows ? shape : array.shape, array.dtype}, form.IsCondition(k));
  }
  for (size_t k = 0; k < call.requests.size(); ++k)
    all &= suits(call.Result(k), call.requests[k] != mxnet::kAddTo && !is_backward);
  return all;
}

void Run(Call& call, const Form& form) {
  const auto& [family, is_backward, broadcasts] = form;
  const int dtype = DTypeOf(call, is_backward);
  const Function& function = FunctionOf(family, call.attrs, dtype);
  const TShape& shape = SpaceOf(call, is_backward);
  Map map(call, shape);
  TShape rows;
  const Value scalar = map.program.Constant(ScalarOf(call, dtype));
  Terms terms{scalar, scalar, scalar, scalar, scalar};
  bool has_y = false;
  for (int k = is_backward; k < call.input_count; ++k) {
    const Term term = is_backward ? family.saved[k - 1] : family.operands[k];
    const bool by_rows = form.HasRowCondition(call, k, shape);
    if (by_rows) rows = TShape(shape.ndim(), 1), rows[0] = shape[0];
    // Activation saves y and then x, of which stock reads the later.
    has_y = term == y;
    terms.*term = map.Input(k, by_rows ? &rows : nullptr);
  }
  if (!has_y) terms.y = function.forward(terms);
  if (is_backward) {
    terms.dy = map.Input(0);
    const Gradients gradients = function.backward(terms);
    for (size_t k = 0; k < call.requests.size(); ++k)
      map.Output(k, gradients[family.operands[0] == b ? 1 : k]);
  } else {
    map.Output(0, terms.y);
  }
  map.Run();
}

void Define(const Form& form, bool keeps_layouts, Definition& definition) {
  definition.forward = [form](Call& call) { Run(call, form); };
  definition.supports = [form](const Call& call, int) { return Supports(call, form); };
  if (keeps_layouts) {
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

// ---- div_sqrt_dim, which is also its own gradient. Its divisor depends on a shape, so it joins no
// chain.

void DefineDivSqrtDim(Definition& definition) {
  definition.forward = [](Call& call) {
    const TShape& shape = call.Input(0).shape;
    Map map(call, shape);
    map.Output(0, map.Input(0) / map.program.Constant(std::sqrt(shape[shape.ndim() - 1])));
    map.Run();
  };
  definition.supports = [](const Call& call, int) {
    const TShape& shape = call.Input(0).shape;
    return shape.ndim() > 0 && shape == call.Result(0).shape && call.IsAllFloat32() &&
           IsMappable(call, shape);
  };
  definition.on_gpus = false;
}

// ---- np.where between two numbers, as for a mask

void DefineWhereOfNumbers(Definition& definition) {
  definition.forward = [](Call& call) {
    Map map(call, call.Result(0).shape);
    map.Output(0,
               Select(map.Input(0), AnyNumber(call.attrs, "x", 0), AnyNumber(call.attrs, "y", 0)));
    map.Run();
  };
  definition.supports = [](const Call& call, int) {
    const auto [shape, dtype] = call.Input(0);
    return IsMappable(call, shape) && (dtype == mshadow::kBool || call.IsAllFloat32());
  };
  definition.on_gpus = false;
}

void Add(const Family& family, const char* name, bool is_backward) {
  const Form form(family, name, is_backward);
  // These are the ones that stock runs in MKLDNN.
  const bool keeps_layouts = !family.function || name == std::string_view("elemwise_add");
  const auto as_function = [&family](const NodeAttrs& attrs) {
    const float scalar = AnyNumber(attrs, "scalar", 1);
    return Elementwise{&FunctionOf(family, attrs, mshadow::kFloat32), family.operands, scalar,
                       scalar, scalar};
  };
  const Traits traits{.layouts = keeps_layouts ? Layouts::kPassesOn : Layouts::kUnknown,
                      .all_inputs_are_data = true,
                      .elementwise = as_function};
  Registrar({.name = name,
             .define = [=](Definition& each) { Define(form, keeps_layouts, each); },
             .feature = "elementwise",
             .traits = is_backward ? Traits() : traits});
}

[[maybe_unused]] const bool kListed = [] {
  for (const Family& family : kFamilies) {
    for (const char* name : family.names) Add(family, name, false);
    if (family.backward) Add(family, family.backward, true);
  }
  return true;
}();

const Registrar kAddN({.name = "add_n", .define = DefineAddN, .feature = "elementwise"});
const Registrar kWhereOfNumbers({.name = "_npi_where_scalar2",
                                 .define = DefineWhereOfNumbers,
                                 .feature = "elementwise"});
const Registrar kDivSqrtDim({.name = "_contrib_div_sqrt_dim",
                             .define = DefineDivSqrtDim,
                             .feature = "elementwise"});

}  // namespace

Terms Elementwise::TermsOf(const Value* inputs) const {
  Program& program = *inputs->program;
  const Value first = program.Constant(a);
  const auto constant = [&](float value) {
    return std::memcmp(&value, &a, sizeof a) ? program.Constant(value) : first;
  };
  Terms terms{first, constant(b), constant(c), first, first};
  for (const Term term : operands) terms.*term = *inputs++;
  terms.y = function->forward(terms);
  return terms;
}

}  // namespace mxop
