// The C entry point behind gluon_utils.clip_global_norm. It only queues work.
#include <mxnet/c_api.h>

#include <algorithm>
#include <limits>
#include <optional>

#include "kernels/kernels.h"
#include "mxnet/abi.h"
#include "mxnet/arguments.h"
#include "mxnet/arrays.h"
#include "mxnet/clip_group.h"
#include "mxnet/gpu.h"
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
NDArray ClipAcross(const std::vector<ClipGroup>& groups, double max_norm, int norm_dtype) {
  constexpr double kOnlyMeasure = std::numeric_limits<double>::infinity();
  const Context first = groups.front().context();
  std::vector<NDArray> parts;
  for (const ClipGroup& group : groups) {
    parts.push_back(OnDevice(group.Clip(kOnlyMeasure, mshadow::kFloat64), first));
  }
  const ClipGroup all_parts(first, std::move(parts));
  const NDArray norm = all_parts.Clip(kOnlyMeasure, mshadow::kFloat64);
  // All copies are queued first, or they would wait for the first device's arrays to be scaled.
  std::vector<NDArray> copies;
  for (const ClipGroup& group : groups) copies.push_back(OnDevice(norm, group.context()));
  for (size_t i = 0; i < groups.size(); ++i) groups[i].ClipBy(copies[i], max_norm);
  return norm_dtype == norm.dtype() ? norm : all_parts.Clip(kOnlyMeasure, norm_dtype);
}

// Empty, with nothing done, if an array is on a GPU that has not started.
std::optional<NDArray> Clip(const NDArrayHandle* handles, size_t count, double max_norm,
                            bool float64) {
  std::vector<ClipGroup> groups;
  for (auto& [context, arrays] : SortByDevice(handles, count)) {
    if (IsGpu(context) && !StartedGpu(context)) return {};
    for (const NDArray& array : arrays) float64 |= DTypeOf(array) == DType::kFloat64;
    groups.emplace_back(context, std::move(arrays));
  }
  const int norm_dtype = float64 ? mshadow::kFloat64 : mshadow::kFloat32;
  return groups.size() == 1 ? groups[0].Clip(max_norm, norm_dtype)
                            : ClipAcross(groups, max_norm, norm_dtype);
}

}  // namespace
}  // namespace mxop

// Needs at least one array. Sets *norm to a new NDArray, or to null if an array is on a GPU where
// our kernels cannot start. The norm is float64 if `float64` is set or an array is. Returns null,
// or the text of an error.
extern "C" const char* mxop_clip_global_norm(const NDArrayHandle* arrays, size_t count,
                                             double max_norm, int float64, NDArrayHandle* norm) {
  thread_local std::string message;
  try {
    mxop::abi::CheckBuild();
    mxop::cpu::ActiveKernels();
    const auto result = mxop::Clip(arrays, count, max_norm, float64);
    static const auto& usage = *new mxop::Usage("clip_global_norm");
    usage.Count(result ? nullptr : "mxop's GPU kernels cannot start");
    *norm = result ? new mxnet::NDArray(*result) : nullptr;
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}
