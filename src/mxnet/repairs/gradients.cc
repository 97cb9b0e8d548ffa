// Gradients that are wrong in stock. Most are made of the wrong operators, so their mends hold on
// GPUs too.
#include "mxnet/repairs/repairs.h"

namespace mxop {
namespace {

using nnvm::NodeEntry;
using Entries = std::vector<NodeEntry>;
using Mend =
    std::function<void(const nnvm::ObjectPtr& node, const Entries& heads, Entries& stocks)>;

void RepairGradient(const char* name, const Mend& mend) {
  const nnvm::Op& op = *nnvm::Op::Get(name);
  const auto stock = abi::GetAttribute<nnvm::FGradient>(op, "FGradient");
  abi::SetAttribute<nnvm::FGradient>(op, "FGradient", [=](const auto& node, const auto& heads) {
    Entries gradients = stock(node, heads);
    mend(node, heads, gradients);
    return gradients;
  });
}

// A step of the gradient of `node`.
NodeEntry Apply(const char* op, const nnvm::ObjectPtr& node, Entries inputs) {
  return abi::MakeEntry(op, node->attrs.name + '_' + op, {}, std::move(inputs));
}

// np.where(condition, x, 0) and its mirror pass the gradient to the elements that were not chosen.
// One of their backward operators always passes it where its condition holds, so both get that.
void MendWhere(const nnvm::ObjectPtr& node, const Entries&, Entries& gradients) {
  nnvm::Node& backward = *gradients.at(1).node;
  backward.attrs.op = nnvm::Op::Get("_backward_np_where_lscalar");
  NodeEntry& condition = abi::LinksOf(backward).inputs.at(1);
  if (node->op()->name == "_npi_where_lscalar")
    condition = Apply("_npi_logical_not", node, {condition});
}

// Stock turns the gradient on, and not back.
void MendRot90(const nnvm::ObjectPtr&, const Entries&, Entries& gradients) {
  nnvm::NodeAttrs& attrs = gradients.at(0).node->attrs;
  attrs.dict.at("k") = std::to_string(-int64_t(Number(attrs, "k", 1)) % 4);
  abi::FromMxnet(attrs.op->attr_parser)(&attrs);
}

// arctan2(number, x) falls as arctan2(x, number) rises.
void MendArctan2(const nnvm::ObjectPtr& node, const Entries&, Entries& gradients) {
  nnvm::Node& backward = *gradients.at(0).node;
  backward.attrs.op = nnvm::Op::Get("_backward_npi_arctan2_scalar");
  NodeEntry& head = abi::LinksOf(backward).inputs.at(0);
  head = Apply("_npi_negative", node, {head});
}

// Stock's are zeros.
void MendAtLeast(const nnvm::ObjectPtr& node, const Entries& heads, Entries& gradients) {
  for (size_t k = 0; k < gradients.size(); ++k) {
    // An output that nothing uses gets zeros of no known shape.
    const nnvm::Op* const head = heads.at(k).node ? heads[k].node->op() : nullptr;
    if (head && head->name.rfind("_zeros", 0) == 0) continue;
    gradients[k] = Apply("reshape_like", node, {heads[k], abi::LinksOf(*node).inputs.at(k)});
  }
}

// Stock's reshape_like refuses an array with no axes, which MendAtLeast may give it.
void AllowReshapeLikeScalar() {
  const nnvm::Op& op = *nnvm::Op::Get("reshape_like");
  const auto stock = abi::GetAttribute<mxnet::FInferShape>(op, "FInferShape");
  abi::SetAttribute<mxnet::FInferShape>(
      op, "FInferShape", [=](const auto& attrs, auto* in, auto* out) {
        const mxnet::TShape &data = in->at(0), &like = in->at(1);
        if (like.ndim() != 0 || !mxnet::shape_is_known(data) || data.Size() != 1)
          return stock(attrs, in, out);
        out->at(0) = like;
        return true;
      });
}

// Leaves the slopes in dx.
void RunWithOnes(StockCall call) {
  const mxnet::TBlob dy = call.in[0];
  std::vector<double> ones(dy.Size());  // with room for any dtype
  call.in[0] = mxnet::TBlob(static_cast<void*>(ones.data()), dy.shape_, mshadow::cpu::kDevMask,
                            dy.type_flag_);
  for (size_t i = 0; i < dy.Size(); ++i) SetElement(call.in[0], i, 1);
  call.Run();
}

// For most norms of a matrix, stock multiplies by the head gradient twice. It also mixes up the
// singular values of matrices whose axes are not the last, so spectral norms do without its kernel.
void MatrixNorm(StockCall& call) {
  const mxnet::TBlob &dy = call.in[0], &dx = call.out[0];
  std::vector<int64_t> axes = Axes(call.attrs, dx.shape_);
  if (axes.empty() && dx.ndim() == 2) axes = {0, 1};
  if (axes.size() != 2 || call.requests[0] == mxnet::kNullOp) return call.Run();
  const bool is_spectral =
      Number(call.attrs, "flag", -1) == 0 && std::abs(Number(call.attrs, "ord", 2)) == 2;
  if (!is_spectral) RunWithOnes(call);
  const int64_t rows = dx.size(axes[0]), columns = dx.size(axes[1]);
  for (size_t i = 0; i < dx.Size(); ++i) {
    int64_t matrix = 0, row = 0, column = 0;
    for (int64_t axis = dx.ndim() - 1, rest = i, stride = 1; axis >= 0; rest /= dx.size(axis--)) {
      const int64_t index = rest % dx.size(axis);
      if (axis == axes[0] || axis == axes[1]) {
        (axis == axes[0] ? row : column) = index;
      } else {
        matrix += index * stride, stride *= dx.size(axis);
      }
    }
    double slope = is_spectral ? 0 : ElementOf(dx, i);
    const auto &norms = call.in[5], &left = call.in[6], &values = call.in[7], &right = call.in[8];
    const int64_t first = matrix * rows;
    for (int64_t k = 0; is_spectral && k < rows; ++k) {
      if (ElementOf(values, first + k) != ElementOf(norms, matrix)) continue;
      slope += ElementOf(left, (first + row) * rows + k) *
               ElementOf(right, (first + k) * columns + column);
    }
    SetElement(dx, i, slope * ElementOf(dy, matrix));
  }
}

}  // namespace

void RepairGradients() {
  for (const char* name : {"_npi_where_lscalar", "_npi_where_rscalar"})
    RepairGradient(name, MendWhere);
  for (const char* name : {"_np_atleast_1d", "_np_atleast_2d", "_np_atleast_3d"})
    RepairGradient(name, MendAtLeast);
  AllowReshapeLikeScalar();
  RepairGradient("_npi_rot90", MendRot90);
  RepairGradient("_npi_rarctan2_scalar", MendArctan2);
  Repair("_backward_npi_norm", MatrixNorm);
}

}  // namespace mxop
