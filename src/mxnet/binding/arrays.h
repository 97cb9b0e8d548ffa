// MXNet's arrays and MKLDNN's layouts, in the terms of core/tensor.h.
#pragma once

#include <mxnet/ndarray.h>
#include <mxnet/op_attr_types.h>

#include <optional>
#include <vector>

#include "core/tensor.h"
#include "core/visit.h"

namespace mxop {

inline DType DTypeOf(const mxnet::NDArray& array) { return DType(array.dtype()); }
inline Shape ShapeOf(const mxnet::TShape& shape) { return {shape.begin(), shape.ndim()}; }

inline bool IsSparse(const mxnet::NDArray& array) {
  return array.storage_type() > mxnet::kDefaultStorage;
}

// Whether its data lies as a dense array's does, as that of a row-sparse weight mostly does.
inline bool HasAllRows(const mxnet::NDArray& array) {
  return !IsSparse(array) || (array.storage_type() == mxnet::kRowSparseStorage &&
                              array.aux_shape(0)[0] == array.shape()[0]);
}

// The product of shape[begin:end], in 64 bits.
inline int64_t Product(const mxnet::TShape& shape, int begin, int end) {
  return ShapeOf(shape).Product(begin, end);
}

// Unless MXNET_MKLDNN_ENABLED turns it off. Stock then makes no blocked arrays.
inline bool UsesMkldnn() {
  static const bool is_enabled = dmlc::GetEnv("MXNET_MKLDNN_ENABLED", true);
  return is_enabled;
}

Request RequestOf(mxnet::OpReqType request);

// The start of a dense array's memory, in whatever layout it has.
void* DataOf(const mxnet::NDArray& array);

int64_t BytesOf(const mxnet::NDArray& array);

// None if only MKLDNN can read the array: it is padded, strided, or a view of blocked memory.
std::optional<Layout> LayoutOf(const mxnet::NDArray& array);

// Gives arrays that are about to be overwritten memory that may hold old values. If an exception
// ends its life, it clears them, so that those values never show. The arrays must outlast it.
class RecycledArrays {
 public:
  ~RecycledArrays();

  // Does nothing if the array has its memory already, or is not at its start.
  void Allocate(const mxnet::NDArray& array);
  void Clear();

 private:
  std::vector<std::pair<void*, size_t>> blocks_;
};

// For an array that is about to be overwritten, and is no view. It does not move the elements.
void SetLayout(mxnet::NDArray array, const Layout& layout);

// For an array that others may be reading: a plain copy, or the array itself if it is plain.
mxnet::NDArray AsPlain(const mxnet::NDArray& array);

// For an array that the caller has the right to write. Makes it plain, and keeps its values.
Output PlainOutput(const mxnet::NDArray& array, mxnet::OpReqType request);

}  // namespace mxop
