// Gradients that are wrong when they are added to, as with grad_req='add'. They write to zeros of
// their own instead, which are then added.
#include "cpu/strided/strided.h"
#include "mxnet/binding/call.h"
#include "mxnet/repairs/repairs.h"

namespace mxop {
namespace {

using mxnet::NDArray;
using mxnet::TBlob;

// The starts of their names. Some are the gradients of themselves.
constexpr std::string_view kNames[] = {"_backward_Crop",
                                       "_backward_SVMOutput",
                                       "_backward_SpatialTransformer",
                                       "_backward_contrib_bipartite_matching",
                                       "_backward_contrib_boolean_mask",
                                       "_backward_contrib_box_iou",
                                       "_backward_linalg_",
                                       "_backward_linear_reg_out",
                                       "_backward_logistic_reg_out",
                                       "_backward_mae_reg_out",
                                       "_backward_np_trace",
                                       "_backward_npi_diff",
                                       "_backward_npi_einsum",
                                       "_backward_npi_norm",
                                       "_backward_npi_solve",
                                       "_backward_npi_svd",
                                       "_backward_npi_tensor",
                                       "_np_moveaxis",
                                       "_npi_backward_polyval",
                                       "_npi_hsplit_backward",
                                       "_npi_rot90"};

TBlob BlobOf(const TBlob& blob) { return blob; }
TBlob BlobOf(const NDArray& array) {
  return array.storage_type() == mxnet::kDefaultStorage ? array.data() : TBlob();
}

void Assign(TBlob& array, const TBlob& blob) { array = blob; }
void Assign(NDArray& array, const TBlob& blob) { array = NDArray(blob, 0); }

template <class Kernel>
void AddAfterwards(const nnvm::Op& op, const char* key) {
  const auto stock = abi::GetAttribute<Kernel>(op, key);
  if (!stock) return;
  abi::SetAttribute<Kernel>(
      op, key,
      [stock](const auto& node, const auto& context, const auto& in, const auto& given,
              const auto& out) {
        if (!std::count(given.begin(), given.end(), mxnet::kAddTo))
          return stock(node, context, in, given, out);
        auto requests = given;
        auto own = out;
        cpu::Context resources = CpuContext();
        for (size_t k = 0; k < out.size(); ++k) {
          TBlob blob = requests[k] == mxnet::kAddTo ? BlobOf(out[k]) : TBlob();
          if (!blob.dptr_ || !IsFloat(DType(blob.type_flag_))) continue;
          const int64_t bytes = blob.Size() * SizeOf(DType(blob.type_flag_));
          void* const zeros = std::memset(resources.Allocate<char>(bytes), 0, bytes);
          Assign(own[k], TBlob(zeros, blob.shape_, mshadow::cpu::kDevMask, blob.type_flag_));
          requests[k] = mxnet::kWriteTo;
        }
        stock(node, context, in, requests, own);
        for (size_t k = 0; k < out.size(); ++k) {
          if (requests[k] == given[k]) continue;
          const TBlob sum = BlobOf(out[k]);
          const DType dtype = DType(sum.type_flag_);
          cpu::Run<StridedCopy>({{1, {int64_t(sum.Size())}},
                                 {{BlobOf(own[k]).dptr_}, dtype, {1}},
                                 {{sum.dptr_, Request::kAdd}, dtype, {1}}},
                                resources);
        }
      });
}

}  // namespace

void RepairAdding() {
  for (const nnvm::Op* op : dmlc::Registry<nnvm::Op>::List()) {
    const auto starts_name = [&](std::string_view start) { return op->name.rfind(start, 0) == 0; };
    if (std::none_of(std::begin(kNames), std::end(kNames), starts_name)) continue;
    AddAfterwards<mxnet::FCompute>(*op, "FCompute<cpu>");
    AddAfterwards<mxnet::FComputeEx>(*op, "FComputeEx<cpu>");
    AddAfterwards<mxnet::FStatefulCompute>(*op, "FStatefulCompute<cpu>");
  }
}

}  // namespace mxop
