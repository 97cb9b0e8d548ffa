// From NDArrays, in whatever layouts they come, to the pointers that a kernel takes.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>

#include <vector>

#include "core/view.h"
#include "core/visit.h"
#include "mxnet/binding/layout.h"

namespace mxop {

inline DType DTypeOf(const mxnet::NDArray& array) { return DType(array.dtype()); }

Request RequestOf(mxnet::OpReqType request);

// The start of a dense array's memory, in whatever layout it has.
void* DataOf(const mxnet::NDArray& array);

// For an output that is always plain.
Output OutputOf(const mxnet::NDArray& array, mxnet::OpReqType request);

// The plain view in which channels are the indices of `axis`.
View AxisView(const mxnet::TShape& shape, int axis);

// Brings the full-size arrays of one pass into one layout. An input in another layout is reordered
// into the output, which the kernel then overwrites in place. It takes a temporary copy only when
// the output is not free for that, or overlaps it in part.
class Arrangement {
 public:
  // Channels are the indices of `axis`. The output takes the layout of x where it can.
  static Arrangement ByAxis(int axis, const mxnet::NDArray& x, const mxnet::NDArray& dy,
                            const mxnet::NDArray& out, mxnet::OpReqType request);

  static Arrangement Plain(const View& view, const mxnet::NDArray& x, const mxnet::NDArray& dy,
                           const mxnet::NDArray& out, mxnet::OpReqType request);

  // For a kernel that moves elements, and so cannot work in place. The view is left unset.
  static Arrangement Apart(const mxnet::NDArray& x, const mxnet::NDArray& out,
                           mxnet::OpReqType request);

  // Valid while this object lives.
  const Operands& operands() const { return operands_; }

 private:
  Arrangement(Layout wanted, bool in_place, const mxnet::NDArray& x, const mxnet::NDArray& dy,
              const mxnet::NDArray& out, mxnet::OpReqType request);

  void GiveLayout(mxnet::NDArray array, const mxnet::NDArray& x) const;
  const void* Place(const mxnet::NDArray& input, const mxnet::NDArray& x,
                    const mxnet::NDArray& out);

  Layout layout_;
  bool in_place_;
  bool out_is_free_;
  Operands operands_;
  std::vector<mxnet::NDArray> copies_;
};

}  // namespace mxop
