#include "mxnet/ops/product/contraction.h"

#include "kernels/product/product.h"
#include "mxnet/ops/convolution/dense_choice.h"
#include "mxnet/precision.h"

namespace mxop {
namespace {

// With fewer results in a matrix, the matrix kernel's vectors would be mostly idle.
constexpr int64_t kLeastResults = 8;

// The part of a space that some arrays span.
template <class Predicate>
Space Where(Space space, Predicate is_kept) {
  for (int axis = 0; axis < space.rank; ++axis) {
    if (!is_kept(axis)) space.extents[axis] = 1;
  }
  return space;
}

// One element at a time, on the strided engine.
void MultiplyElements(Call& call, const Space& space, const std::vector<StridedArray>& factors,
                      const StridedArray& result, float scale) {
  Program program;
  StridedMap::Args args(program);
  args.space = space, args.input_count = factors.size(), args.result_count = 1;
  std::copy(factors.begin(), factors.end(), args.inputs);
  Value product = program.Input(0);
  for (int k = 1; k < args.input_count; ++k) product = product * program.Input(k);
  args.results[0] = {result, scale == 1 ? product : product * scale};
  call.Run<StridedMap>(args);
}

// Axes that serve as one axis of a batch of matrices. The innermost comes first.
struct Axes {
  void Add(int axis, int64_t extent) { list[count++] = axis, size *= extent; }

  void OrderAs(const Strides& strides) {
    std::sort(list, list + count, [&](int a, int b) { return strides[a] < strides[b]; });
  }

  // None if their elements are not evenly spaced.
  std::optional<int64_t> StepIn(const Space& space, const Strides& strides) const {
    for (int i = 1; i < count; ++i) {
      if (strides[list[i]] != strides[list[i - 1]] * space.extents[list[i - 1]]) return {};
    }
    return count ? strides[list[0]] : 1;
  }

  int list[kMostDims], count = 0;
  int64_t size = 1;
};

// An array as a batch of matrices, or else a dense stand-in for it.
struct AsMatrices {
  AsMatrices(const Space& space, const StridedArray& array, const Axes& batch, const Axes& rows,
             const Axes& columns, cpu::Context& memory) {
    const auto items = batch.StepIn(space, array.strides), down = rows.StepIn(space, array.strides),
               across = columns.StepIn(space, array.strides);
    matrix = {static_cast<float*>(array.data), rows.size, columns.size};
    if (items && down && across && (down == 1 || across == 1)) {
      matrix.row_step = *down, matrix.column_step = *across;
      matrix.batch_step = batch.count ? *items : 0;
      return;
    }
    matrix.data = memory.Allocate<float>(batch.size * rows.size * columns.size);
    // It is turned if that keeps the array's innermost axis.
    const bool is_turned = rows.count && array.strides[rows.list[0]] == 1;
    if (is_turned) matrix.row_step = 1, matrix.column_step = rows.size;
    copy = {{matrix.data, Request::kWrite}, DType::kFloat32, {}};
    int64_t stride = 1;
    for (const Axes* axes : {is_turned ? &rows : &columns, is_turned ? &columns : &rows, &batch}) {
      for (int i = 0; i < axes->count; stride *= space.extents[axes->list[i++]])
        copy.strides[axes->list[i]] = stride;
    }
    own = Where(space, [&](int axis) { return copy.strides[axis]; });
  }

  Matrix<float> matrix;
  StridedArray copy = {};  // it has no data if none is needed
  Space own;               // of the copy
};

void ContractPair(Call& call, const Space& space, const StridedArray& a, const StridedArray& b,
                  const StridedArray& c, float scale) {
  Axes batch, rows, columns, terms;
  for (int axis = 0; axis < space.rank; ++axis) {
    if (space.extents[axis] == 1) continue;
    (!c.strides[axis]   ? terms
     : !b.strides[axis] ? rows
     : !a.strides[axis] ? columns
                        : batch)
        .Add(axis, space.extents[axis]);
  }
  if (terms.size == 1 || rows.size * columns.size < kLeastResults)
    return MultiplyElements(call, space, {a, b}, c, scale);
  // Each follows the larger of the two arrays that have it, which then needs no copy.
  batch.OrderAs(c.strides), terms.OrderAs((rows.size > columns.size ? a : b).strides);
  rows.OrderAs((terms.size > columns.size ? a : c).strides);
  columns.OrderAs((terms.size > rows.size ? b : c).strides);
  cpu::Context memory = CpuContext();
  const AsMatrices left(space, a, batch, rows, terms, memory),
      right(space, b, batch, terms, columns, memory), out(space, c, batch, rows, columns, memory);
  if (left.copy.data) call.Run<StridedCopy>({left.own, a, left.copy});
  if (right.copy.data) call.Run<StridedCopy>({right.own, b, right.copy});
  const Matrix<float> addend = c.adds() && !out.copy.data ? out.matrix : Matrix<float>();
  MultiplyOn(call, {left.matrix, right.matrix, out.matrix, addend, batch.size, scale});
  if (out.copy.data) call.Run<StridedCopy>({out.own, out.copy, c});
}

// False if it has done nothing. `weights` has a row for each column of y.
bool RunsAsDenseLayer(Call& call, const Matrix<const float>& x, const Matrix<const float>& weights,
                      const Matrix<float>& y, const Matrix<const float>& addend) {
  const auto is_dense = [](const Matrix<const float>& m) {
    return (m.rows == 1 || m.row_step == m.columns) && (m.columns == 1 || m.column_step == 1);
  };
  // A layer of one unit, turned round, adds the same number to every column.
  const bool adds_a_number = addend.data && addend.rows == 1 && addend.column_step == 0;
  const bool adds_at_most_a_bias =
      !addend.data || adds_a_number || (addend.row_step == 0 && addend.column_step == 1);
  if (!is_dense(x) || !is_dense(weights) || !is_dense(y) || !adds_at_most_a_bias) return false;
  const std::optional<Algorithm> algorithm =
      ChooseForProduct({x.rows, x.columns, y.columns}, addend.data);
  if (!algorithm) return false;
  ConvolutionArgs args{};
  args.x = RowsOf({const_cast<float*>(x.data)}, x.rows * x.columns, x.columns);
  args.y = RowsOf({y.data, Request::kWrite}, y.rows * y.columns, y.columns);
  const std::vector<float> repeated(adds_a_number ? y.columns : 0,
                                    adds_a_number ? *addend.data : 0);
  args.weight = weights.data, args.epilogue.bias = adds_a_number ? repeated.data() : addend.data;
  ConvolveRows(call, *algorithm, args);
  return true;
}

}  // namespace

void MultiplyOn(Call& call, Gemm<float> product) {
  product.in_bfloat16 = RoundsProducts() && product.RepaysRounding();
  if (const Gemm<float>& p = product; p.batch == 1 && p.scale == 1 && !p.in_bfloat16) {
    if (RunsAsDenseLayer(call, p.a, p.b.Transposed(), p.c, p.addend) ||
        RunsAsDenseLayer(call, p.b.Transposed(), p.a, p.c.Transposed(), p.addend.Transposed()))
      return;
  }
  call.Run<MultiplyMatrices>(product);
}

// Of more than two factors, the pair with the smallest product goes first.
void Contract(Call& call, const Space& space, std::vector<StridedArray> factors,
              const StridedArray& result, float scale) {
  if (factors.size() == 2) return ContractPair(call, space, factors[0], factors[1], result, scale);
  const auto spanned_by = [&](const StridedArray& array) {
    return Where(space, [&](int axis) { return array.strides[axis]; }).size();
  };
  const auto count_with = [&](int axis) {
    return std::count_if(factors.begin(), factors.end(),
                         [&](const StridedArray& each) { return each.strides[axis]; });
  };
  // No such product may take much more memory than the arrays do.
  int64_t least = std::max<int64_t>(4 * spanned_by(result), 1 << 20);
  for (const StridedArray& factor : factors) least = std::max(least, 4 * spanned_by(factor));
  size_t first = 0, second = 0;
  Space kept;
  for (size_t j = 1; j < factors.size(); ++j) {
    for (size_t i = 0; i < j; ++i) {
      const Space own = Where(space, [&](int axis) {
        const int in_pair = (factors[i].strides[axis] != 0) + (factors[j].strides[axis] != 0);
        return in_pair && (result.strides[axis] || count_with(axis) > in_pair);
      });
      if (own.size() < least) least = own.size(), first = i, second = j, kept = own;
    }
  }
  if (!second) return MultiplyElements(call, space, factors, result, scale);
  cpu::Context memory = CpuContext();
  StridedArray product{
      {memory.Allocate<float>(least), Request::kWrite}, DType::kFloat32, kept.DenseStrides()};
  for (int axis = 0; axis < space.rank; ++axis) product.strides[axis] *= kept.extents[axis] > 1;
  const StridedArray a = std::exchange(factors[first], product), b = factors[second];
  factors.erase(factors.begin() + second);
  ContractPair(call, Where(space, [&](int axis) { return a.strides[axis] || b.strides[axis]; }), a,
               b, product, 1);
  Contract(call, Where(space, [&](int axis) { return result.strides[axis] || count_with(axis); }),
           factors, result, scale);
}

}  // namespace mxop
