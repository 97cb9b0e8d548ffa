// BilinearSampler, and SpatialTransformer, which makes its grid from an affine map for each image.
#include "kernels/image/sample_grid.h"
#include "kernels/product/product.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

Image ImageOf(const Output& array, const mxnet::TShape& shape) {
  float* const data = array.wanted() ? static_cast<float*>(array.data) : nullptr;
  return {data, shape[0], shape[1], shape[2], shape[3], 1, array.adds()};
}

Image Read(Call& call, int input) {
  return ImageOf({const_cast<float*>(call.ReadFloats(input)), Request::kWrite},
                 call.Input(input).shape);
}

// As in stock, nothing on a CPU writes or reads its hidden second output.
void Sample(Call& call) {
  const Image y = ImageOf(call.Write(0), call.Result(0).shape);
  if (y.data) call.Run<SampleGrid>({false, Read(call, 0), Read(call, 1), y, {}, {}});
}

// The inputs are dy, x, the hidden output and the grid.
void SampleBackward(Call& call) {
  const mxnet::TShape &x = call.Result(0).shape, &grid = call.Result(1).shape;
  call.CheckGradient({x[0], x[1], grid[2], grid[3]}, mshadow::kFloat32);
  const Image dx = ImageOf(Zeroed(call, 0), x), dgrid = ImageOf(Zeroed(call, 1), grid);
  call.Run<SampleGrid>({true, Read(call, 1), Read(call, 3), Read(call, 0), dx, dgrid});
}

// The hidden outputs are (across, down, 1) for each pixel of the result, and the grid.
void Transform(Call& call) {
  const Image y = ImageOf(call.Write(0), call.Result(0).shape);
  if (const mxnet::TShape& maps = call.Input(1).shape; maps[0] != y.batch)
    Refuse(call.attrs, "loc must have a row for each of ", y.batch, " images, but has ", maps[0]);
  const Matrix<float> pixels{static_cast<float*>(call.WriteHidden(1).data), 3, y.pixels()};
  const Image grid{static_cast<float*>(call.WriteHidden(2).data), y.batch, 2, y.height, y.width};
  for (int64_t row = 0, at = 0; row < y.height; ++row) {
    for (int64_t column = 0; column < y.width; ++column, ++at) {
      *pixels.At(0, at) = column * 2.0 / (y.width - 1) - 1;
      *pixels.At(1, at) = row * 2.0 / (y.height - 1) - 1, *pixels.At(2, at) = 1;
    }
  }
  call.Run<MultiplyMatrices>(
      {{call.ReadFloats(1), 2 * y.batch, 3}, pixels, {grid.data, 2 * y.batch, y.pixels()}});
  if (y.data) call.Run<SampleGrid>({false, Read(call, 0), grid, y, {}, {}});
}

// The inputs are dy, the two hidden outputs and x.
void TransformBackward(Call& call) {
  const mxnet::TShape& x = call.Result(0).shape;
  const std::vector<int64_t> size = Integers(call.attrs, "target_shape");
  call.CheckGradient({x[0], x[1], size[0], size[1]}, mshadow::kFloat32);
  const Image dx = ImageOf(Zeroed(call, 0), x);
  const Output dmaps = call.Write(1);
  const Image grid{const_cast<float*>(call.ReadFloats(2)), x[0], 2, size[0], size[1]};
  Image dgrid = grid;
  cpu::Context memory = CpuContext();
  dgrid.data = dmaps.wanted() ? memory.Allocate<float>(grid.size()) : nullptr;
  if (dgrid.data) std::fill_n(dgrid.data, grid.size(), 0);
  call.Run<SampleGrid>({true, Read(call, 3), grid, Read(call, 0), dx, dgrid});
  if (!dgrid.data) return;
  Gemm<float> product{{dgrid.data, 2 * x[0], grid.pixels()},
                      Matrix<const float>{call.ReadFloats(1), 3, grid.pixels()}.Transposed(),
                      {static_cast<float*>(dmaps.data), 2 * x[0], 3}};
  if (dmaps.adds()) product.addend = product.c;
  call.Run<MultiplyMatrices>(product);
}

template <void kForward(Call&), void kBackward(Call&)>
void Define(Definition& definition) {
  definition.make_state = [](const nnvm::NodeAttrs& attrs, mxnet::Context context,
                             const mxnet::ShapeVector& shapes, const std::vector<int>& dtypes) {
    return dtypes[0] == mshadow::kFloat32 && shapes[0].Size() > 0
               ? ForNumbersOnCpus(attrs, context, shapes, dtypes)
               : StateChoice{nullptr, "mxop serves only float32 that is not empty"};
  };
  definition.forward = kForward;
  definition.backward = kBackward;
}

const Registrar kBilinearSampler({.name = "BilinearSampler",
                                  .backward = "_backward_BilinearSampler",
                                  .define = Define<Sample, SampleBackward>});
const Registrar kSpatialTransformer({.name = "SpatialTransformer",
                                     .backward = "_backward_SpatialTransformer",
                                     .define = Define<Transform, TransformBackward>});

}  // namespace
}  // namespace mxop
