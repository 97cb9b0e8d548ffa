#include "mxnet/ops/product/sparse_dot.h"

#include "kernels/product/sparse_product.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/stock.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

using mxnet::NDArray;

// Both passes multiply the sparse matrix by one of their first two inputs. The backward one
// transposes it, and writes the second gradient.
struct Factors {
  Factors(const Call& call, int first)
      : dense_input(!first),
        output(first),
        sparse(InputOf(call, first)),
        dense(InputOf(call, dense_input)),
        result(ArraysOf(call).outputs[output]),
        is_transposed(Flag(call.attrs, "transpose_a", false) != bool(first)) {}

  const int dense_input, output;
  const NDArray sparse, dense, result;
  const bool is_transposed;
};

}  // namespace

bool SupportsSparseDot(const Call& call, int first) {
  const auto [_, output, sparse, dense, result, is_transposed] = Factors(call, first);
  const auto is_matrix = [](const NDArray& array) {
    return array.shape().ndim() == 2 && array.shape().Size() > 0;
  };
  const bool is_usual =
      sparse.storage_type() == mxnet::kCSRStorage && sparse.storage_initialized() &&
      sparse.aux_types() == std::vector<int>(2, mshadow::kInt64) && is_matrix(sparse) &&
      is_matrix(dense) && is_matrix(result) && !Flag(call.attrs, "transpose_b", false) &&
      dense.shape() == mxnet::TShape({sparse.shape()[!is_transposed], result.shape()[1]}) &&
      HasAllRows(dense) && !(first && call.Wants(0)) &&
      (!IsSparse(result) ||
       (is_transposed && call.requests[output] == mxnet::kWriteTo && result.var() != dense.var()));
  return is_usual ? call.IsAllFloat32() : call.Decline("an array is sparse");
}

void SparseDot(Call& call, int first) {
  const auto [dense_input, output, sparse, dense, result, is_transposed] = Factors(call, first);
  if (!call.Wants(output)) return;
  const int64_t rows = sparse.shape()[0], count = sparse.aux_shape(mxnet::csr::kIdx)[0];
  const int64_t* const starts = sparse.aux_data(mxnet::csr::kIndPtr).dptr<int64_t>();
  if (sparse.aux_shape(mxnet::csr::kIndPtr)[0] != rows + 1 || starts[0] != 0 ||
      starts[rows] > std::min<int64_t>(count, sparse.storage_shape().Size()) ||
      !std::is_sorted(starts, starts + rows + 1)) {
    Refuse(call.attrs, "the indptr of lhs must have ", rows + 1, " numbers that rise from 0 to ",
           count);
  }
  Places places(count);
  int64_t columns = sparse.shape()[1];
  places.Find(call, sparse.aux_data(mxnet::csr::kIdx).dptr_, DType::kInt64, columns,
              Outside::kRefuse);
  if (IsSparse(result)) columns = places.BecomeRowsOf(result);
  const Output out =
      IsSparse(result) ? Output{result.data().dptr_, Request::kWrite} : call.Write(output);
  call.Run<MultiplySparse>(
      {rows, columns, starts, places.data, sparse.data().dptr<float>(), is_transposed,
       dense.shape()[1],
       IsSparse(dense) ? dense.data().dptr<float>() : call.ReadFloats(dense_input), out});
}

void KeepCsrInBackwardPass(const nnvm::Op& backward) {
  using mxnet::DispatchMode;
  const auto infer = abi::GetAttribute<mxnet::FInferStorageType>(backward, "FInferStorageType");
  abi::SetAttribute<mxnet::FInferStorageType>(
      backward, "FInferStorageType",
      [=](const nnvm::NodeAttrs& attrs, int device, DispatchMode* mode, auto* in, auto* out) {
        if (!infer(attrs, device, mode, in, out)) return false;
        constexpr int kDense = mxnet::kDefaultStorage;
        if (device == mshadow::cpu::kDevMask && AllDense(*out) &&
            *in == std::vector<int>{kDense, mxnet::kCSRStorage, kDense}) {
          *mode = DispatchMode::kFComputeEx;
        }
        return true;
      });
}

}  // namespace mxop
