// The C entry points behind mxop/_patches/optimizers.py: one job that updates all of a model's
// weights.
#include "mxnet/binding/jobs.h"
#include "mxnet/ops/training/updates.h"

namespace mxop {

// Laid out as in mxop/_patches/optimizers.py.
struct ModelStep {
  UpdateSettings settings;
  int multi_precision;
  NDArrayHandle rescale;  // null, or an array that holds settings.rescale
  // For each parameter: the weight, the gradient, the states, the master weights, and then nulls.
  const NDArrayHandle (*parameters)[5];
};

namespace {

using mxnet::NDArray;

constexpr size_t kGradient = 1;  // among the arrays of a parameter

const NDArray& ArrayAt(NDArrayHandle handle) { return *static_cast<const NDArray*>(handle); }

bool IsDenseOnCpu(const NDArray& array) {
  return !array.is_none() && array.storage_type() == mxnet::kDefaultStorage &&
         array.ctx().dev_mask() == mshadow::cpu::kDevMask && mxnet::shape_is_known(array.shape());
}

bool HasMaster(const ModelStep& step, const NDArray& weight) {
  return step.multi_precision && DTypeOf(weight) == DType::kFloat16;
}

const char* WhyStock(const ModelStep& step) {
  if (!IsReplaced(step.settings.rule)) return "MXOP_REPLACE leaves out one of its operators";
  if (!step.rescale) return nullptr;
  const NDArray& rescale = ArrayAt(step.rescale);
  const bool is_usual =
      IsDenseOnCpu(rescale) && DTypeOf(rescale) == DType::kFloat32 && rescale.shape().Size() == 1;
  return is_usual ? nullptr : "rescale_grad is not one float32 on a CPU";
}

const char* WhyStock(const ModelStep& step, size_t parameter) {
  std::vector<Call::Array> arrays;
  arrays.reserve(std::size(step.parameters[parameter]));
  for (const NDArrayHandle handle : step.parameters[parameter]) {
    if (!handle) break;
    if (!IsDenseOnCpu(ArrayAt(handle))) return "an array is sparse or on a GPU";
    arrays.push_back({ArrayAt(handle).shape(), ArrayAt(handle).dtype()});
  }
  const NDArray& weight = ArrayAt(step.parameters[parameter][0]);
  // Stock's AdamW refuses float64 weights beside a float32 scale.
  const bool fails = step.settings.rule == UpdateRule::kAdamW && DTypeOf(weight) == DType::kFloat64;
  const bool fits = !fails && CanUpdate(step.settings.rule, HasMaster(step, weight), arrays);
  return fits ? nullptr : "mxop does not serve a parameter's dtype or states";
}

bool HasFailed(const NDArray& array) {
  if (array.is_none() || !abi::HasThreadedEngine()) return false;
  const abi::EngineError& error = abi::ErrorOf(array.var());
  return error && *error;
}

struct Parameter {
  TensorUpdate tensor;  // without its memory, which only the running job may take
  bool has_master;
  bool scales_gradient;         // which is otherwise only read
  std::vector<NDArray> arrays;  // in the order of ModelStep::parameters

  // What the engine does in place of an operation that uses a failed array. False if there is none.
  bool PassOnFailure(const NDArray& rescale) const {
    const auto own = std::find_if(arrays.begin(), arrays.end(), HasFailed);
    const NDArray& cause = own == arrays.end() ? rescale : *own;
    if (!HasFailed(cause)) return false;
    for (size_t i = 0; i < arrays.size(); ++i) {
      if (i != kGradient) abi::ErrorOf(arrays[i].var()) = abi::ErrorOf(cause.var());
    }
    return true;
  }
};

// The engine would skip the whole job if one gradient had failed. Stock updates the other weights,
// so the job runs anyway, and gives the error only to the parameters that it concerns.
struct Job {
  UpdateSettings settings;
  NDArray rescale;
  std::vector<Parameter> parameters;

  void operator()(const mxnet::RunContext&) const {
    if (abi::HasThreadedEngine()) abi::ErrorOfWriter(parameters[0].arrays[0].var()).reset();
    // Inference leaves a convolution's weights in an MKLDNN layout.
    const auto written = [](const NDArray& array) {
      return PlainOutput(array, mxnet::kAddTo).data;
    };
    std::vector<NDArray> plain_copies;
    const auto read = [&](const NDArray& array) {
      return DataOf(plain_copies.emplace_back(AsPlain(array)));
    };
    std::vector<TensorUpdate> tensors;
    tensors.reserve(parameters.size());
    for (const Parameter& parameter : parameters) {
      if (parameter.PassOnFailure(rescale)) continue;
      TensorUpdate& tensor = tensors.emplace_back(parameter.tensor);
      auto next = parameter.arrays.begin();
      tensor.weight = tensor.out = written(*next++);
      if (parameter.scales_gradient) tensor.scaled_gradient = written(*next);
      tensor.gradient = read(*next++);
      for (int i = 0; i < StateCount(settings.rule); ++i) tensor.states[i] = written(*next++);
      if (parameter.has_master) tensor.master = static_cast<float*>(written(*next++));
    }
    if (tensors.empty()) return;
    UpdateWeights::Args args{settings, tensors.data(), int64_t(tensors.size())};
    if (!rescale.is_none()) args.settings.rescale = *static_cast<const float*>(read(rescale));
    if (SkipsStep(args.settings)) return;
    cpu::Context context = CpuContext();
    cpu::Run<UpdateWeights>(args, context);
  }
};

void Push(const ModelStep& step, const int* chosen, const float* lrs, const float* wds,
          size_t count) {
  Job job{step.settings, step.rescale ? ArrayAt(step.rescale) : NDArray(), {}};
  job.parameters.reserve(count);
  std::vector<mxnet::engine::VarHandle> read, written;
  if (step.rescale) read.push_back(job.rescale.var());
  for (size_t k = 0; k < count; ++k) {
    const auto& handles = step.parameters[chosen[k]];
    const NDArray& weight = ArrayAt(handles[0]);
    // GluonNLP gives its learning rate as eta.
    const bool as_eta = step.settings.rule == UpdateRule::kAdamW;
    const TensorUpdate tensor{DTypeOf(weight), int64_t(weight.shape().Size()), as_eta ? 1 : lrs[k],
                              wds[k], as_eta ? lrs[k] : 1};
    // Stock's AdaDelta scales the gradient in place, and programs can see that.
    const bool has_master = HasMaster(step, weight);
    const bool scales =
        step.settings.rule == UpdateRule::kAdaDelta && !has_master && step.settings.rescale != 1;
    std::vector<NDArray> arrays;
    arrays.reserve(2 + StateCount(step.settings.rule));
    for (size_t i = 0; i < std::size(handles) && handles[i]; ++i) {
      (i == kGradient && !scales ? read : written)
          .push_back(arrays.emplace_back(ArrayAt(handles[i])).var());
    }
    job.parameters.push_back({tensor, has_master, scales, std::move(arrays)});
  }
  mxnet::Engine::Get()->DeduplicateVarHandle(&read, &written);
  const auto context = mxnet::Context::CPU(job.parameters[0].arrays[0].ctx().dev_id);
  PushJob("mxop_update", context, std::move(read), std::move(written), std::move(job),
          mxnet::FnProperty::kNoSkip);
}

}  // namespace
}  // namespace mxop

// For a test of Python's copy.
extern "C" const size_t mxop_size_of_model_step = sizeof(mxop::ModelStep);

// Sets taken[k] to whether mxop_update can take parameter k. Returns null, or why one is left.
extern "C" const char* mxop_can_update(const mxop::ModelStep* step, size_t count, bool* taken) {
  std::fill_n(taken, count, false);
  const char* reason = mxop::WhyStock(*step);
  if (reason) return reason;
  for (size_t k = 0; k < count; ++k) {
    const char* own = mxop::WhyStock(*step, k);
    taken[k] = !own;
    if (own) reason = own;
  }
  return reason;
}

// Queues the update of the chosen parameters, which are at least one. Returns null, or an error.
extern "C" const char* mxop_update(const mxop::ModelStep* step, const int* chosen, const float* lrs,
                                   const float* wds, size_t count) {
  return mxop::ErrorOf([&] { mxop::Push(*step, chosen, lrs, wds, count); });
}

// Sets fresh[k] to whether a backward pass has reached weight k since its last update.
extern "C" void mxop_read_fresh(const NDArrayHandle* weights, size_t count, bool* fresh) {
  for (size_t k = 0; k < count; ++k) {
    int state = 0;
    MXNDArrayGetGradState(weights[k], &state);
    fresh[k] = state;
  }
}

// Only for weights that are fresh.
extern "C" void mxop_mark_stale(const NDArrayHandle* weights, size_t count) {
  for (size_t k = 0; k < count; ++k) MXNDArraySetGradState(weights[k], 0);
}
