// The order in which an array's elements lie in memory.
#pragma once

#include <mxnet/ndarray.h>

#include <optional>
#include <vector>

#include "core/view.h"

namespace mxop {

class Layout {
 public:
  static Layout Plain() { return Layout(); }
  static Layout Of(const mxnet::NDArray& array);

  bool plain() const { return kind_ == Kind::kPlain; }

  // Padded, strided, or a slice or reshape of blocked memory: only MKLDNN can read it.
  bool opaque() const { return kind_ == Kind::kOpaque; }

  bool Matches(const Layout& other) const {
    return kind_ == other.kind_ && !opaque() && dims_ == other.dims_;
  }

  // The view whose channels are the indices of `axis`, if this layout has one.
  std::optional<View> ChannelView(const mxnet::TShape& shape, int axis) const;

 private:
  enum class Kind { kPlain, kBlocked, kOpaque };

  struct Dim {
    int axis;  // a blocked axis has two dims
    int64_t extent;

    bool operator==(const Dim& other) const { return axis == other.axis && extent == other.extent; }
  };

  Kind kind_ = Kind::kPlain;
  std::vector<Dim> dims_;  // of a blocked layout: outermost first, without those of extent 1
};

// The product of shape[begin:end], in 64 bits.
inline int64_t Product(const mxnet::TShape& shape, int begin, int end) {
  int64_t product = 1;
  for (int axis = begin; axis < end; ++axis) product *= shape[axis];
  return product;
}

}  // namespace mxop
