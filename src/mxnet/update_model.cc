// The C entry points behind mxop/_run/optimizers.py: one job that updates all of a model's weights.
#include "mxnet/arrays.h"
#include "mxnet/jobs.h"
#include "mxnet/updates.h"

namespace mxop {

// Laid out as in mxop/_run/optimizers.py.
struct ModelStep {
  UpdateSettings settings;
  int multi_precision;
  NDArrayHandle rescale;  // null, or an array that holds settings.rescale
  // For each parameter: the weight, the gradient, the states, the master weights, and then nulls.
  const NDArrayHandle (*parameters)[5];
};

namespace {

using mxnet::NDArray;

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

struct Job {
  UpdateSettings settings;
  NDArray rescale;
  std::vector<TensorUpdate> tensors;  // without their memory, which only the running job may take
  std::vector<bool> has_master;
  std::vector<NDArray> arrays;

  void operator()(const mxnet::RunContext&) const {
    UpdateWeights::Args args{settings, nullptr, int64_t(tensors.size())};
    if (!rescale.is_none()) args.settings.rescale = *rescale.Reorder2Default().data().dptr<float>();
    if (SkipsStep(args.settings)) return;

    // Inference leaves a convolution's weights in an MKLDNN layout.
    const auto written = [](const NDArray& array) { return OutputOf(array, mxnet::kAddTo).data; };
    std::vector<NDArray> plain_copies;
    const auto read = [&](const NDArray& array) {
      return DataOf(array.IsMKLDNNData() ? plain_copies.emplace_back(array.Reorder2Default())
                                         : array);
    };
    std::vector<TensorUpdate> placed = tensors;
    auto next = arrays.begin();
    for (size_t k = 0; k < placed.size(); ++k) {
      placed[k].weight = placed[k].out = written(*next++);
      placed[k].gradient = read(*next++);
      for (int i = 0; i < StateCount(settings.rule); ++i) placed[k].states[i] = written(*next++);
      if (has_master[k]) placed[k].master = static_cast<float*>(written(*next++));
    }
    args.tensors = placed.data();
    cpu::ActiveKernels().run(kIndexOf<UpdateWeights>, &args, abi::ThreadCount());
  }
};

void Push(const ModelStep& step, const int* chosen, const float* lrs, const float* wds,
          size_t count) {
  Job job{step.settings, step.rescale ? ArrayAt(step.rescale) : NDArray(), {}, {}, {}};
  job.arrays.reserve(count * (3 + StateCount(step.settings.rule)));
  std::vector<mxnet::engine::VarHandle> read, written;
  if (step.rescale) read.push_back(job.rescale.var());
  for (size_t k = 0; k < count; ++k) {
    const auto& handles = step.parameters[chosen[k]];
    const NDArray& weight = ArrayAt(handles[0]);
    // GluonNLP gives its learning rate as eta.
    const bool as_eta = step.settings.rule == UpdateRule::kAdamW;
    job.tensors.push_back({DTypeOf(weight), int64_t(weight.shape().Size()), as_eta ? 1 : lrs[k],
                           wds[k], as_eta ? lrs[k] : 1});
    job.has_master.push_back(HasMaster(step, weight));
    for (size_t i = 0; i < std::size(handles) && handles[i]; ++i) {
      (i == 1 ? read : written).push_back(job.arrays.emplace_back(ArrayAt(handles[i])).var());
    }
  }
  mxnet::Engine::Get()->DeduplicateVarHandle(&read, &written);
  const auto context = mxnet::Context::CPU(job.arrays.front().ctx().dev_id);
  PushJob("mxop_update", context, std::move(read), std::move(written), std::move(job));
}

}  // namespace
}  // namespace mxop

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
