// The C entry point behind the functions of gluon_utils. It only queues work.
#include <mxnet/c_api.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "dispatch/gpu.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/arrays.h"
#include "mxnet/binding/gpu.h"
#include "mxnet/binding/jobs.h"
#include "mxnet/ops/training/clip_group.h"
#include "mxnet/usage.h"

namespace mxop {
namespace {

using mxnet::Context;
using mxnet::NDArray;

bool IsGpu(Context context) { return context.dev_mask() == mshadow::gpu::kDevMask; }

void CheckArray(const NDArray& array, size_t index) {
  const auto refuse = [index](const std::string& cause) {
    throw std::invalid_argument("arrays[" + std::to_string(index) + "] " + cause);
  };
  if (array.is_none() || !mxnet::shape_is_known(array.shape())) refuse("has no shape yet");
  if (!IsFloat(DTypeOf(array))) {
    refuse("must have a floating-point dtype, but has dtype " + DTypeName(array.dtype()));
  }
  if (DTypeOf(array) == DType::kBfloat16 && IsGpu(array.ctx())) {
    refuse("is on a GPU, where it must not have dtype bfloat16");
  }
}

struct DeviceArrays {
  Context context;
  std::vector<NDArray> arrays;
};

// In the order of their first arrays.
std::vector<DeviceArrays> SortByDevice(const NDArrayHandle* handles, size_t count) {
  std::vector<DeviceArrays> devices;
  for (size_t i = 0; i < count; ++i) {
    const NDArray& array = *static_cast<NDArray*>(handles[i]);
    CheckArray(array, i);
    const Context context = array.ctx();
    auto device = std::find_if(devices.begin(), devices.end(), [&](const DeviceArrays& known) {
      return IsGpu(context) ? known.context == context : !IsGpu(known.context);
    });
    if (device == devices.end()) {
      device =
          devices.insert(device, {IsGpu(context) ? context : Context::CPU(context.dev_id), {}});
      device->arrays.reserve(count - i);
    }
    device->arrays.push_back(array);
  }
  return devices;
}

NDArray OnDevice(const NDArray& array, Context context) {
  if (array.ctx() == context) return array;
  const NDArray copy(array.shape(), context, true, array.dtype());
  mxnet::CopyFromTo(array, &copy);
  return copy;
}

// One number goes from each device to the first, and one comes back.
NDArray ClipAcross(const std::vector<ClipGroup>& measured, const std::vector<ClipGroup>& scaled,
                   const MaxNorm& max_norm, int norm_dtype) {
  const MaxNorm only_measure{std::numeric_limits<double>::infinity()};
  const Context first = measured.front().context();
  std::vector<NDArray> parts;
  for (const ClipGroup& group : measured) {
    parts.push_back(OnDevice(group.Clip(only_measure, mshadow::kFloat64), first));
  }
  const ClipGroup all_parts(first, std::move(parts));
  const NDArray norm = all_parts.Clip(only_measure, mshadow::kFloat64);
  // All copies are queued first, or they would wait for the first device's arrays to be scaled.
  std::vector<NDArray> copies;
  for (const ClipGroup& group : scaled) copies.push_back(OnDevice(norm, group.context()));
  for (size_t i = 0; i < scaled.size(); ++i) scaled[i].ClipBy(copies[i], max_norm);
  return norm_dtype == norm.dtype() ? norm : all_parts.Clip(only_measure, norm_dtype);
}

std::vector<ClipGroup> GroupsOf(const NDArrayHandle* handles, size_t count) {
  std::vector<ClipGroup> groups;
  for (auto& [context, arrays] : SortByDevice(handles, count)) {
    groups.emplace_back(context, std::move(arrays));
  }
  return groups;
}

bool IsFloat64(NDArrayHandle handle) {
  return DTypeOf(*static_cast<NDArray*>(handle)) == DType::kFloat64;
}

std::optional<NDArray> Clip(const NDArrayHandle* handles, size_t count, size_t measured,
                            const MaxNorm& max_norm, bool float64) {
  static const auto& usage = *new Usage("clip_global_norm");
  const std::vector<ClipGroup> groups = GroupsOf(handles, count);
  for (const ClipGroup& group : groups) {
    if (!IsGpu(group.context())) continue;
    if (const char* reason = WhyStockServes(group.context(), cuda::ClippingPasses)) {
      return usage.Count(reason), std::nullopt;
    }
  }
  usage.Count(nullptr);
  float64 |= std::any_of(handles, handles + count, IsFloat64);
  const int dtype = float64 ? mshadow::kFloat64 : mshadow::kFloat32;
  if (measured < count) return ClipAcross(GroupsOf(handles, measured), groups, max_norm, dtype);
  return groups.size() == 1 ? groups[0].Clip(max_norm, dtype)
                            : ClipAcross(groups, groups, max_norm, dtype);
}

}  // namespace
}  // namespace mxop

// Scales all the arrays by the norm of the first `measured`, which is at least one.
// `max_norm_array` is null, or as MaxNorm describes. Sets *norm to a new NDArray, or to null, with
// nothing done, if an array is on a GPU that our kernels do not serve. The norm is float64 if
// `float64` is set or an array is. Returns null, or the text of an error.
extern "C" const char* mxop_clip_global_norm(const NDArrayHandle* arrays, size_t count,
                                             size_t measured, double max_norm,
                                             NDArrayHandle max_norm_array, int float64,
                                             NDArrayHandle* norm) {
  return mxop::ErrorOf([&] {
    mxop::MaxNorm limit{max_norm};
    if (max_norm_array) limit.array = *static_cast<mxnet::NDArray*>(max_norm_array);
    const auto result = mxop::Clip(arrays, count, measured, limit, float64);
    *norm = result ? new mxnet::NDArray(*result) : nullptr;
  });
}
