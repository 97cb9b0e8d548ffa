// One pass of an operator over its arrays, as kernels see it.
#pragma once

#include "core/formula.h"
#include "core/view.h"
#include "src_cuda/device/divisor.h"
#include "src_cuda/device/elements.h"

namespace mxop::cuda {

// An array of shape (batches, rows, width, run). A channel is one batch and one index of `width`.
struct Channels {
  int64_t count;
  int64_t rows;
  Divisor width;
  Divisor run;

  // A view with lanes must have outer = 1, as all but MKLDNN's layouts do.
  explicit Channels(const View& view)
      : count(view.channels()),
        rows(view.lanes > 1 ? view.inner : view.outer),
        width(view.lanes > 1 ? view.lanes : view.planes),
        run(view.lanes > 1 ? 1 : view.inner) {}

  MXOP_DEVICE int64_t size() const { return rows * run.value(); }

  MXOP_DEVICE int64_t Offset(int64_t channel, int64_t element) const {
    const auto [batch, column] = width.Divide(channel);
    const auto [row, position] = run.Divide(element);
    return ((batch * rows + row) * width.value() + column) * run.value() + position;
  }
};

template <class T, class Pass>
struct Job {
  using Element = T;
  using Formula = decltype(Pass::formula);

  Channels channels;
  const T* x;
  const T* dy;
  T* out;  // null if it is not wanted
  bool adds;
  const T* gamma;  // this and beta are the operands' GammaBeta
  const T* beta;
  Pass pass;

  Job(const Operands& operands, const Pass& pass)
      : channels(operands.view),
        x(static_cast<const T*>(operands.x)),
        dy(static_cast<const T*>(operands.dy)),
        out(operands.out.wanted() ? static_cast<T*>(operands.out.data) : nullptr),
        adds(operands.out.adds()),
        gamma(static_cast<const T*>(operands.gamma_beta.gamma)),
        beta(static_cast<const T*>(operands.gamma_beta.beta)),
        pass(pass) {}

  MXOP_DEVICE bool weighted() const { return Formula::Map::kWeighted && gamma; }

  // What the first sums are taken around.
  template <class A>
  MXOP_DEVICE A Center(int64_t channel) const {
    if constexpr (Formula::kCentering == Centering::kGiven) {
      return A(pass.formula.Center(channel));
    } else if constexpr (Formula::kCentering == Centering::kEstimated) {
      if (channels.size() == 0) return A(0);
      // Eight elements, spread out and off any grid, as edges of images are atypical. A miss is
      // costly here, and fewer would miss in most training steps of a large network.
      A pairs[4];
      MXOP_UNROLL
      for (int i = 0; i < 4; ++i) pairs[i] = Sample<A>(channel, i) + Sample<A>(channel, i + 4);
      return ((pairs[0] + pairs[1]) + (pairs[2] + pairs[3])) * A(0.125);
    } else {
      return A(0);
    }
  }

 private:
  template <class A>
  MXOP_DEVICE A Sample(int64_t channel, int index) const {
    return Convert<A>(x[channels.Offset(channel, channels.size() * (4567 + 7993 * index) >> 16)]);
  }
};

}  // namespace mxop::cuda
