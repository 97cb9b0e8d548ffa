// dot, batch_dot, gemm2, matmul, tensordot and einsum. Each only names the axes of a contraction.
#include "mxnet/abi/tensordot.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/product/contraction.h"
#include "mxnet/ops/product/sparse_dot.h"

namespace mxop {
namespace {

using mxnet::ShapeVector;
using nnvm::NodeAttrs;

// A letter for each axis, as in einsum: those of each input, and last of the result.
using Subscripts = std::vector<std::string>;
using Namer = Subscripts (*)(const NodeAttrs&, const ShapeVector&);

// Letters that no user can write. Those of a lower rank are the last of a higher one's.
std::string Unnamed(int rank, char after_last = 'A') {
  std::string letters;
  for (int axis = rank; axis > 0; --axis) letters += char(after_last - axis);
  return letters;
}

Subscripts Tensordot(const ShapeVector& shapes, const mxnet::Tuple<int>& of_a,
                     const mxnet::Tuple<int>& of_b) {
  std::string a = Unnamed(shapes[0].ndim()), b = Unnamed(shapes[1].ndim(), 'z'), y;
  for (int k = 0; !a.empty() && !b.empty() && k < of_a.ndim(); ++k)
    b.at((of_b[k] + b.size()) % b.size()) = a.at((of_a[k] + a.size()) % a.size());
  for (const char letter : a + b) {
    if (a.find(letter) == a.npos || b.find(letter) == b.npos) y += letter;
  }
  return {a, b, y};
}

Subscripts OfDot(const NodeAttrs& attrs, const ShapeVector& shapes) {
  return Tensordot(shapes, {Flag(attrs, "transpose_a", false) ? 0 : -1},
                   {Flag(attrs, "transpose_b", false) ? -1 : 0});
}

Subscripts OfNumpyDot(const NodeAttrs&, const ShapeVector& shapes) {
  return Tensordot(shapes, {-1}, {std::max(shapes[1].ndim() - 2, 0)});
}

Subscripts OfTensordot(const NodeAttrs& attrs, const ShapeVector& shapes) {
  const auto& axes = dmlc::get<mxnet::op::TensordotParam>(abi::ParsedOf(attrs));
  return Tensordot(shapes, axes.of_a, axes.of_b);
}

Subscripts OfTensordotByCount(const NodeAttrs& attrs, const ShapeVector& shapes) {
  const int count = dmlc::get<mxnet::op::TensordotIntAxesParam>(abi::ParsedOf(attrs)).count;
  std::vector<int> of_a, of_b;
  for (int k = 0; k < count; ++k) of_a.push_back(k - count), of_b.push_back(k);
  return Tensordot(shapes, mxnet::Tuple<int>(of_a), mxnet::Tuple<int>(of_b));
}

// Only matmul takes vectors and broadcasts, and only gemm2 has its rows on any axis.
Subscripts OfMatmul(const NodeAttrs& attrs, const ShapeVector& shapes) {
  const int of_a = shapes[0].ndim(), of_b = shapes[1].ndim(), rank = std::max(of_a, of_b);
  const auto stack = [](int rank, const char* matrix) {
    return rank > 1 ? Unnamed(rank - 2) + matrix : "k";
  };
  Subscripts all = {stack(of_a, Flag(attrs, "transpose_a", false) ? "ki" : "ik"),
                    stack(of_b, Flag(attrs, "transpose_b", false) ? "jk" : "kj"),
                    Unnamed(rank - 2) + (of_a > 1 ? "i" : "") + (of_b > 1 ? "j" : "")};
  for (std::string& each : all) {
    if (FindArgument(attrs, "axis")) std::swap(each[Axis(attrs, shapes[0], -2)], each[rank - 2]);
  }
  return all;
}

// Stock has checked them when it inferred the result's shape.
Subscripts OfEinsum(const NodeAttrs& attrs, const ShapeVector& shapes) {
  Subscripts all(1);
  for (const char letter : Text(attrs, "subscripts")) {
    if (letter == ',' || letter == '>') all.emplace_back();
    if (letter == '.' || std::isalpha(letter)) all.back() += letter;
  }
  if (all.size() == shapes.size()) {
    std::string letters;
    for (const std::string& each : all) letters += each;
    std::sort(letters.begin(), letters.end());
    all.emplace_back("...");
    for (const char letter : letters) {
      if (std::count(letters.begin(), letters.end(), letter) == 1) all.back() += letter;
    }
  }
  int widest = 0;
  for (size_t k = 0; k < all.size(); ++k) {
    const size_t dots = all[k].find("...");
    if (dots == std::string::npos) continue;
    const int rank = k < shapes.size() ? shapes[k].ndim() + 3 - all[k].size() : widest;
    all[k].replace(dots, 3, Unnamed(rank)), widest = std::max(widest, rank);
  }
  return all;
}

// The axes that are longer than 1, and each array's strides along them.
struct Contraction {
  Contraction(Namer name, const NodeAttrs& attrs, const ShapeVector& shapes) {
    const auto refuse = [&](const char* reason) { stock_reason = reason; };
    if (shapes.size() > kMostFactors) refuse("it has over ten operands");
    for (const mxnet::TShape& shape : shapes) {
      if (!mxnet::shape_is_known(shape) || shape.Size() == 0) refuse("it is empty");
      if (shape.ndim() > kMostDims) refuse("it has over twelve axes");
    }
    if (stock_reason) return;
    const Subscripts subscripts = name(attrs, shapes);
    if (subscripts.size() != shapes.size() + 1) refuse("its subscripts do not fit");
    std::string letters;
    for (size_t k = 0; k < subscripts.size() && !stock_reason; ++k) {
      const bool is_input = k < shapes.size();
      Strides& own = strides.emplace_back(Strides{});
      result_size = 1;
      for (int i = subscripts[k].size() - 1; i >= 0; --i) {
        size_t axis = letters.find(subscripts[k][i]);
        if (is_input ? shapes[k][i] == 1 : axis == letters.npos) continue;
        if (axis == letters.npos) {
          if (space.rank == kMostDims) {
            refuse("it has over twelve axes");
            return;
          }
          letters += subscripts[k][i], space.extents[axis = space.rank++] = shapes[k][i];
        }
        if (own[axis]) refuse("it takes a diagonal");
        if (is_input && shapes[k][i] != space.extents[axis]) refuse("its shapes do not fit");
        own[axis] = std::exchange(result_size, result_size * space.extents[axis]);
      }
    }
  }

  Space space;
  std::vector<Strides> strides;  // of each input, and last of the result
  int64_t result_size = 0;
  const char* stock_reason = nullptr;
};

// `first` is where the operator's own inputs begin: the backward pass has dy before them.
Contraction ContractionOf(Namer name, const Call& call, int first) {
  ShapeVector shapes;
  for (int k = first; k < call.input_count; ++k) shapes.push_back(call.Input(k).shape);
  return {name, call.attrs, shapes};
}

// An input's gradient is the same contraction, with dy in the place of that input.
void Run(Namer name, Call& call, int first) {
  if (HasSparseArrays(call)) return SparseDot(call, first);
  const Contraction all = ContractionOf(name, call, first);
  if (first) call.CheckGradient(mxnet::TShape(1, all.result_size), mshadow::kFloat32);
  std::vector<Output> outputs;
  for (size_t k = 0; k < call.requests.size(); ++k) outputs.push_back(call.Write(k));
  const auto operand = [&](int input, const Strides& strides) -> StridedArray {
    return {{const_cast<float*>(call.ReadFloats(input))}, DType::kFloat32, strides};
  };
  std::vector<StridedArray> inputs;
  for (int k = first; k < call.input_count; ++k)
    inputs.push_back(operand(k, all.strides[k - first]));
  const StridedArray dy = first ? operand(0, all.strides.back()) : StridedArray();
  for (size_t k = 0; k < outputs.size(); ++k) {
    if (!outputs[k].wanted()) continue;
    std::vector<StridedArray> factors = inputs;
    if (first) factors[k] = dy;
    Contract(call, all.space, std::move(factors),
             {outputs[k], DType::kFloat32, first ? all.strides[k] : all.strides.back()},
             AnyNumber(call.attrs, "alpha", 1));
  }
}

void Define(Namer name, bool has_backward, Definition& definition) {
  definition.forward = [=](Call& call) { Run(name, call, 0); };
  if (has_backward) definition.backward = [=](Call& call) { Run(name, call, 1); };
  definition.backward_data = 1;
  definition.supports = [=](const Call& call, int first) {
    if (HasSparseArrays(call)) return SupportsSparseDot(call, first);
    if (!call.IsAllFloat32() || !HasWideVectors(call)) return false;
    // Many points times a tiny matrix would have to be transposed twice.
    const mxnet::TShape& last = call.Input(call.input_count - 1).shape;
    if (last.ndim() == 2 && std::max(last[0], last[1]) <= 4 &&
        call.Input(first).shape.Size() > 1 << 14)
      return call.Decline("stock's kernel is as fast for its shape");
    const char* const reason = ContractionOf(name, call, first).stock_reason;
    return !reason || call.Decline(reason);
  };
  definition.works_in_place = false;
  definition.on_gpus = false;
  if (name != OfDot) return;
  definition.takes_sparse = true;
  definition.adjust = [](nnvm::Op&, nnvm::Op& backward) { KeepCsrInBackwardPass(backward); };
}

void DefineEinsum(Definition& definition) {
  Define(OfEinsum, true, definition);
  definition.supports = nullptr;
  definition.make_state = [](const NodeAttrs& attrs, mxnet::Context context,
                             const ShapeVector& shapes, const std::vector<int>& dtypes) {
    const char* const reason = dtypes[0] != mshadow::kFloat32 ? "its data is not float32"
                               : !HasWideVectors()
                                   ? "this processor lacks AVX2"
                                   : Contraction(OfEinsum, attrs, shapes).stock_reason;
    return reason ? StateChoice{nullptr, reason} : ForNumbersOnCpus(attrs, context, shapes, dtypes);
  };
}

const Registrar kEinsum({.name = "_npi_einsum",
                         .backward = "_backward_npi_einsum",
                         .define = DefineEinsum,
                         .feature = "products"});

[[maybe_unused]] const bool kListed = [] {
  const auto add = [](const char* name, const char* backward, Namer namer) {
    Registrar({.name = name,
               .backward = backward,
               .define = [=](Definition& each) { Define(namer, backward, each); },
               .feature = "products"});
  };
  add("dot", "_backward_dot", OfDot);
  add("batch_dot", nullptr, OfMatmul);  // whose gradient is two more of them
  add("_linalg_gemm2", "_backward_linalg_gemm2", OfMatmul);
  add("_np_dot", "_backward_np_dot", OfNumpyDot);
  add("_npi_matmul", "_backward_np_matmul", OfMatmul);
  add("_npi_tensordot", "_backward_npi_tensordot", OfTensordot);
  add("_npi_tensordot_int_axes", "_backward_npi_tensordot_int_axes", OfTensordotByCount);
  return true;
}();

}  // namespace
}  // namespace mxop
