// The arrays of one clip that are on one device. Each step is one job for MXNet's engine, however
// many arrays there are. A registered operator would infer shapes and copy each handle repeatedly.
#pragma once

#include <mxnet/ndarray.h>

#include <memory>
#include <vector>

namespace mxop {

struct MaxNorm {
  double number;
  // If given, it counts instead, and is read when the job runs: a float64 of its own, on a CPU.
  mxnet::NDArray array = {};
};

class ClipGroup {
 public:
  // All CPU contexts count as one device. A GPU must have started.
  ClipGroup(mxnet::Context context, std::vector<mxnet::NDArray> arrays);

  mxnet::Context context() const { return context_; }

  // Returns the norm, on this device. An infinite max_norm leaves the arrays alone.
  mxnet::NDArray Clip(const MaxNorm& max_norm, int norm_dtype) const;

  // For arrays that are only part of those that `norm`, a float64 on this device, was taken over.
  void ClipBy(const mxnet::NDArray& norm, const MaxNorm& max_norm) const;

 private:
  struct Members;

  template <class OnCpu, class OnGpu>
  void Push(const mxnet::NDArray& norm, const MaxNorm& max_norm, OnCpu on_cpu, OnGpu on_gpu) const;

  mxnet::Context context_;
  std::shared_ptr<const Members> members_;
};

}  // namespace mxop
