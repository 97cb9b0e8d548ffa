// The device side of ops/group_norm.h. One thread merges each group.
#pragma once

#include "ops/group_norm.h"
#include "src_cuda/device/sample_norm.h"

namespace mxop::cuda {

template <class T>
struct MergeGroupsForward {
  int64_t groups;
  int64_t size;
  const InstanceMoments* instances;
  Repeating<T, 1> gamma;
  Repeating<T, 0> beta;
  T* mean;
  T* std;
  AffineChannel* affine;

  MXOP_DEVICE void operator()() const {
    const int64_t index = GridThread(), first = index * size;
    if (index >= groups) return;
    const GroupMoments group(instances + first, size);
    mean[index] = Convert<T>(group.mean());
    std[index] = Convert<T>(group.std());
    for (int64_t i = first; i < first + size; ++i) affine[i] = group.Forward(gamma[i], beta[i]);
  }
};

template <class T>
struct MergeGroupsBackward {
  int64_t groups;
  int64_t size;
  const InstanceMoments* instances;
  Repeating<T, 1> gamma;
  double instance_size;
  GradientShare* shares;
  InstanceGradient* factors;

  MXOP_DEVICE void operator()() const {
    const int64_t first = GridThread() * size;
    if (GridThread() >= groups) return;
    GroupMoments(instances + first, size)
        .Backward([&](int64_t i) -> double { return gamma[first + i]; }, instance_size,
                  shares + first, factors + first);
  }
};

// A pass that keeps nothing per channel.
template <class Formula>
struct MapOnly {
  Formula formula;

  MXOP_DEVICE void Publish(int64_t, const void*) const {}
};

}  // namespace mxop::cuda
