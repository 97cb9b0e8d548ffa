// The one way in which kernels see an array of any shape and layout.
#pragma once

#include <cstdint>

#include "core/activation.h"
#include "core/dtype.h"

namespace mxop {

// A dense array of shape (outer, planes, inner, lanes). A channel is the set of elements that
// share a plane and a lane, and is numbered plane * lanes + lane. Operators keep one statistic per
// channel, so they reduce over outer and inner.
//
//   BatchNorm, NCHW, axis 1      (N, C, HW, 1)
//   BatchNorm, NHWC, axis -1     (NHW, C, 1, 1)
//   BatchNorm, nChw16c, axis 1   (N, C/16, HW, 16)
//   L2Normalization, instance    (1, N, CHW, 1)
//   L2Normalization, channel     (1, N, C, HW)
//   LayerNorm, NCHW, axis 1      (1, N, C, HW)
//   InstanceNorm                 (1, NC, HW, 1)
struct View {
  int64_t outer = 1;
  int64_t planes = 1;
  int64_t inner = 1;
  int64_t lanes = 1;

  int64_t channels() const { return planes * lanes; }
  int64_t channel_size() const { return outer * inner; }
  int64_t size() const { return channels() * channel_size(); }
};

enum class Request { kNull, kWrite, kAdd };

struct Output {
  void* data = nullptr;
  Request request = Request::kNull;

  bool wanted() const { return request != Request::kNull; }
  bool adds() const { return request == Request::kAdd; }

  template <class T>
  void Put(int64_t index, T value) const {
    if (!wanted()) return;
    T& slot = static_cast<T*>(data)[index];
    slot = adds() ? slot + value : value;
  }
};

// One value of each for every index of a view's `inner`, in the data's dtype. The view must have
// outer = 1. Only a step that is kWeighted looks at them, and then they may still be null.
struct GammaBeta {
  const void* gamma = nullptr;
  const void* beta = nullptr;
};

// The full-size arrays of one pass, all in the same view. The output either is one of the inputs
// or overlaps neither.
struct Operands {
  DType dtype;
  View view;
  const void* x;
  const void* dy;  // the same as x in a pass with one input
  Output out;
  GammaBeta gamma_beta = {};
  const Activation* activation = nullptr;  // only on a CPU

  bool reads_out() const { return out.adds() || out.data == x || out.data == dy; }
};

}  // namespace mxop
