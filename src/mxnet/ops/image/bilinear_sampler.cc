// BilinearSampler. As in stock, nothing on a CPU writes or reads its hidden second output.
#include "kernels/image/sample_grid.h"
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

void Forward(Call& call) {
  const Image y = ImageOf(call.Write(0), call.Result(0).shape);
  if (y.data) call.Run<SampleGrid>({false, Read(call, 0), Read(call, 1), y, {}, {}});
}

// The inputs are dy, x, the hidden output and the grid.
void Backward(Call& call) {
  const mxnet::TShape &x = call.Result(0).shape, &grid = call.Result(1).shape;
  call.CheckGradient({x[0], x[1], grid[2], grid[3]}, mshadow::kFloat32);
  const Image dx = ImageOf(Zeroed(call, 0), x), dgrid = ImageOf(Zeroed(call, 1), grid);
  call.Run<SampleGrid>({true, Read(call, 1), Read(call, 3), Read(call, 0), dx, dgrid});
}

void Define(Definition& definition) {
  definition.make_state = [](const nnvm::NodeAttrs& attrs, mxnet::Context context,
                             const mxnet::ShapeVector& shapes, const std::vector<int>& dtypes) {
    return dtypes[0] == mshadow::kFloat32 && shapes[0].Size() > 0
               ? ForNumbersOnCpus(attrs, context, shapes, dtypes)
               : StateChoice{nullptr, "mxop serves only float32 that is not empty"};
  };
  definition.forward = Forward;
  definition.backward = Backward;
}

const Registrar kBilinearSampler({.name = "BilinearSampler",
                                  .backward = "_backward_BilinearSampler",
                                  .define = Define});

}  // namespace
}  // namespace mxop
