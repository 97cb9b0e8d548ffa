// Stock's operators for the optimizers' steps, on a CPU.
#include "mxnet/ops/training/updates.h"

#include <algorithm>
#include <array>

#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/registry.h"
#include "mxnet/settings.h"

namespace mxop {
namespace {

using Rule = UpdateRule;

struct Form {
  const char* name;
  Rule rule;
  bool has_master;
  bool is_multi;  // it takes lrs, wds and etas

  int stride() const { return 2 + StateCount(rule) + has_master; }
  bool may_be_lazy() const {
    const bool has_rule = (rule <= Rule::kAdam && rule != Rule::kNesterov) ||
                          rule == Rule::kAdaGrad || rule == Rule::kFtrl;
    return has_rule && !has_master && !is_multi;
  }
  // AdamW's rescale_grad is an array, which comes last.
  int CountIn(const Call& call) const {
    return (call.input_count - (rule == Rule::kAdamW)) / stride();
  }
};

constexpr Form kForms[] = {
    {"sgd_update", Rule::kSgd, false, false},
    {"mp_sgd_update", Rule::kSgd, true, false},
    {"multi_sgd_update", Rule::kSgd, false, true},
    {"multi_mp_sgd_update", Rule::kSgd, true, true},
    {"sgd_mom_update", Rule::kMomentum, false, false},
    {"mp_sgd_mom_update", Rule::kMomentum, true, false},
    {"multi_sgd_mom_update", Rule::kMomentum, false, true},
    {"multi_mp_sgd_mom_update", Rule::kMomentum, true, true},
    {"nag_mom_update", Rule::kNesterov, false, false},
    {"mp_nag_mom_update", Rule::kNesterov, true, false},
    {"adam_update", Rule::kAdam, false, false},
    {"_adamw_update", Rule::kAdamW, false, false},
    {"_mp_adamw_update", Rule::kAdamW, true, false},
    {"_multi_adamw_update", Rule::kAdamW, false, true},
    {"_multi_mp_adamw_update", Rule::kAdamW, true, true},
    {"rmsprop_update", Rule::kRmsProp, false, false},
    {"_sparse_adagrad_update", Rule::kAdaGrad, false, false},
    {"rmspropalex_update", Rule::kCentered, false, false},
    {"ftrl_update", Rule::kFtrl, false, false},
    {"ftml_update", Rule::kFtml, false, false},
    {"_multi_lamb_update", Rule::kLamb, false, true},
    {"_multi_mp_lamb_update", Rule::kLamb, true, true},
};

// Stock takes inf and nan, which Numbers refuses.
bool HasFiniteArguments(const nnvm::NodeAttrs& attrs) {
  return std::all_of(attrs.dict.begin(), attrs.dict.end(), [&](const auto& argument) {
    const std::string& name = argument.first;
    const bool is_number = name != "lazy_update" && name != "bias_correction" && name[0] != '_';
    return !is_number || IsFinite(attrs, name);
  });
}

// Only the rows of a row-sparse gradient change. The weight and its states are all dense, or all
// row-sparse with every row. Stock's kernel makes the first step, which gives the states their
// rows.
bool IsLazy(const Form& form, const Call& call) {
  const mxnet::NDArray& weight = InputOf(call, 0);
  bool is_lazy = Flag(call.attrs, "lazy_update", true) &&
                 InputOf(call, 1).storage_type() == mxnet::kRowSparseStorage &&
                 call.requests[0] == mxnet::kWriteInplace &&
                 (form.rule != Rule::kFtrl || IsSparse(weight));
  for (int k = 0; k < call.input_count; ++k) {
    const mxnet::NDArray& array = InputOf(call, k);
    is_lazy &= k == 1 || (array.storage_type() == weight.storage_type() && !array.IsMKLDNNData() &&
                          HasAllRows(array));
  }
  return is_lazy || call.Decline("an array is sparse, and the update is not lazy");
}

bool Supports(const Form& form, const Call& call) {
  if (form.may_be_lazy() && HasSparseArrays(call) && !IsLazy(form, call)) return false;
  const int count = form.CountIn(call);
  if (count == 0) return false;
  if (!HasFiniteArguments(call.attrs)) return call.Decline("an argument is not finite");
  if (!(AnyNumber(call.attrs, "clip_weights", -1) < 0)) return call.Decline("it clips the weights");
  if (Number(call.attrs, "lamda1", 0) < 0) return call.Decline("its lamda1 is negative");
  if (form.rule == Rule::kAdamW) {
    const Call::Array scale = call.Input(call.input_count - 1);
    if (scale.dtype != mshadow::kFloat32 || scale.shape.Size() == 0) return false;
  }
  for (int tensor = 0; tensor < count; ++tensor) {
    std::vector<Call::Array> arrays;
    for (int i = 0; i < form.stride(); ++i)
      arrays.push_back(call.Input(tensor * form.stride() + i));
    const Call::Array out = call.Result(tensor);
    if (!CanUpdate(form.rule, form.has_master, arrays) || out.shape != arrays[0].shape ||
        out.dtype != arrays[0].dtype || !call.Wants(tensor) ||
        call.requests[tensor] == mxnet::kAddTo) {
      return call.Decline("its arrays are not those of a usual update");
    }
  }
  return true;
}

UpdateSettings SettingsOf(const Form& form, Call& call) {
  const auto number = [&](const char* name, float fallback) -> float {
    return Number(call.attrs, name, fallback);
  };
  const float rescale = form.rule == Rule::kAdamW
                            ? *static_cast<const float*>(call.Read(call.input_count - 1).data)
                            : number("rescale_grad", 1);
  const auto with = [&](float beta1, float beta2, float epsilon) -> UpdateSettings {
    const float clip = number(form.rule == Rule::kFtml ? "clip_grad" : "clip_gradient", -1);
    return {form.rule, rescale, clip, beta1, beta2, epsilon};
  };
  switch (form.rule) {
    case Rule::kRmsProp:
    case Rule::kCentered:
      return with(number("gamma1", 0.95f), number("gamma2", 0.9f), number("epsilon", 1e-8f));
    case Rule::kAdaGrad:
      return with(0, 0, number("epsilon", 1e-7f));
    case Rule::kFtrl:
      return with(number("lamda1", 0.01f), 0, number("beta", 1));
    case Rule::kAdam:
    case Rule::kAdamW:
    case Rule::kFtml:
    case Rule::kLamb:
      return with(number("beta1", form.rule == Rule::kFtml ? 0.6f : 0.9f), number("beta2", 0.999f),
                  number("epsilon", form.rule == Rule::kLamb ? 1e-6f : 1e-8f));
    default:
      return with(number("momentum", 0), 0, 0);
  }
}

void UpdateLazily(Call& call, const UpdateSettings& settings, float lr, float wd) {
  const mxnet::NDArray &weight = InputOf(call, 0), &gradient = InputOf(call, 1);
  if (!gradient.storage_initialized()) return;
  const int64_t count = gradient.aux_shape(0)[0],
                width = Product(weight.shape(), 1, weight.shape().ndim());
  TensorUpdate tensor{DTypeOf(weight), count * width, lr, wd, 1};
  tensor.rows = gradient.aux_data(0).dptr<int64_t>(), tensor.width = width;
  for (const int64_t* row = tensor.rows; row < tensor.rows + count; ++row) {
    if (*row < 0 || *row >= weight.shape()[0])
      Refuse(call.attrs, "grad has a row ", *row, ", but weight has shape ", weight.shape());
  }
  tensor.weight = tensor.out = weight.data().dptr_, tensor.gradient = gradient.data().dptr_;
  for (int i = 0; i < StateCount(settings.rule); ++i)
    tensor.states[i] = InputOf(call, 2 + i).data().dptr_;
  call.Run<UpdateWeights>({settings, &tensor, 1});
}

void Update(const Form& form, Call& call) {
  const UpdateSettings settings = SettingsOf(form, call);
  if (SkipsStep(settings)) return;
  const auto lrs = Numbers(call.attrs,
                           form.rule == Rule::kLamb ? "learning_rates"
                           : form.is_multi          ? "lrs"
                                                    : "lr",
                           0);
  const auto wds = Numbers(call.attrs, form.is_multi ? "wds" : "wd", 0);
  if (IsSparse(InputOf(call, 1))) return UpdateLazily(call, settings, lrs[0], wds[0]);
  auto etas = Numbers(call.attrs, form.is_multi ? "etas" : "eta", 1);
  std::vector<TensorUpdate> tensors(form.CountIn(call));
  etas.resize(tensors.size(), 1);
  auto steps = Numbers(call.attrs, form.is_multi ? "step_count" : "t", 0);
  if (form.rule < Rule::kFtml || !Flag(call.attrs, "bias_correction", true))
    steps.assign(tensors.size(), INFINITY);
  // What is written loses its MKLDNN layout first, as the inputs may be the same arrays.
  for (size_t k = 0; k < tensors.size(); ++k) {
    const int weight = k * form.stride();
    TensorUpdate& tensor = tensors[k];
    tensor = {DType(call.Input(weight).dtype),
              int64_t(call.Input(weight).shape.Size()),
              float(lrs.at(k)),
              float(wds.at(k)),
              float(etas[k]),
              steps.at(k)};
    tensor.out = call.Write(k).data;
    for (int i = 0; i < StateCount(form.rule); ++i)
      tensor.states[i] = call.Modify(weight + 2 + i).data;
    if (form.has_master)
      tensor.master = static_cast<float*>(call.Modify(weight + form.stride() - 1).data);
  }
  for (size_t k = 0; k < tensors.size(); ++k) {
    const bool may_overlap_in_part = k == 0 && call.AddressOf(0) != tensors[0].out;
    const Aliasing aliasing = may_overlap_in_part ? Aliasing::kApart : Aliasing::kAny;
    tensors[k].weight = call.Read(k * form.stride(), {}, aliasing).data;
    void* gradient = call.Read(k * form.stride() + 1).data;
    tensors[k].gradient = gradient;
    // Stock's _adamw_update leaves the scaled gradient in its input, and programs can see that.
    const bool changes_gradient = form.rule == Rule::kAdamW && !form.has_master && !form.is_multi;
    if (changes_gradient && (settings.rescale != 1 || settings.clip >= 0)) {
      tensors[k].scaled_gradient = gradient;
    }
  }
  call.Run<UpdateWeights>({settings, tensors.data(), int64_t(tensors.size()),
                           float(Number(call.attrs, "lower_bound", -1)),
                           float(Number(call.attrs, "upper_bound", -1))});
}

template <size_t kForm>
void Define(Definition& definition) {
  definition.on_gpus = false;
  definition.takes_sparse = kForms[kForm].may_be_lazy();
  definition.supports = [](const Call& call, int) { return Supports(kForms[kForm], call); };
  definition.forward = [](Call& call) { Update(kForms[kForm], call); };
}

template <size_t... kForm>
auto ListAll(std::index_sequence<kForm...>) {
  return std::array{
      Registrar({.name = kForms[kForm].name, .define = Define<kForm>, .feature = "optimizers"})...};
}

[[maybe_unused]] const auto kListed = ListAll(std::make_index_sequence<std::size(kForms)>());

}  // namespace

bool CanUpdate(Rule rule, bool has_master, const std::vector<Call::Array>& arrays) {
  if (int(arrays.size()) != 2 + StateCount(rule) + has_master) return false;
  const Call::Array& weight = arrays[0];
  for (size_t i = 1; i < arrays.size(); ++i) {
    const int dtype = has_master && i > 1 ? mshadow::kFloat32 : weight.dtype;
    if (arrays[i].dtype != dtype || arrays[i].shape != weight.shape) return false;
  }
  if (weight.dtype == mshadow::kFloat16) return has_master || !NeedsMaster(rule);
  return !has_master && (weight.dtype == mshadow::kFloat32 || weight.dtype == mshadow::kFloat64);
}

bool IsReplaced(Rule rule) {
  return std::all_of(std::begin(kForms), std::end(kForms),
                     [&](const Form& form) { return form.rule != rule || IsReplaced(form.name); });
}

}  // namespace mxop
