// ROIPooling in float32. A region whose batch index is outside the batch gives zeros, as in stock.
#include <cmath>

#include "kernels/image/detection.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/images.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

constexpr int kRegions = 1;      // among the inputs of both passes
constexpr int kRegionWidth = 5;  // the batch index, and two corners

// The bins along one side, rounded as stock rounds them.
void AddSpans(std::vector<PoolRegions::Span>& spans, float first, float last, int64_t bins,
              int64_t length) {
  const auto pixel = [](float place) -> int64_t {
    return std::round(std::fmin(std::fmax(place, -1e9f), 1e9f));
  };
  const int64_t start = pixel(first);
  const float step = std::max<int64_t>(pixel(last) - start + 1, 1) / float(bins);
  const auto inside = [&](int64_t offset) -> int32_t {
    return std::clamp<int64_t>(start + offset, 0, length);
  };
  for (int64_t bin = 0; bin < bins; ++bin)
    spans.push_back({inside(std::floor(bin * step)), inside(std::ceil((bin + 1) * step))});
}

void Forward(Call& call) {
  const Tensor sources = call.WriteHidden(1);
  if (!call.Wants(0)) return;
  const Image pooled = WriteImage(call, 0, 1), map = ReadImage(call, 0);
  const float scale = Float(call.attrs, "spatial_scale"), *row = call.ReadFloats(kRegions);
  std::vector<int64_t> images;
  std::vector<PoolRegions::Span> spans;
  for (int64_t region = 0; region < pooled.batch; ++region, row += kRegionWidth) {
    const bool exists = row[0] > -1 && row[0] < map.batch;
    images.push_back(exists ? row[0] : 0);
    AddSpans(spans, row[2] * scale, row[4] * scale, pooled.height, exists * map.height);
    AddSpans(spans, row[1] * scale, row[3] * scale, pooled.width, map.width);
  }
  call.Run<PoolRegions>(
      {map, pooled, static_cast<int32_t*>(sources.data), images.data(), spans.data()},
      WidestSetFor({map}));
}

// From dy, the regions and the sources.
void Backward(Call& call) {
  Zeroed(call, kRegions);
  if (!call.Wants(0)) return;
  call.CheckGradient(call.Input(2).shape, mshadow::kFloat32);
  float* const dx = static_cast<float*>(Zeroed(call, 0).data);
  const float* const dy = call.ReadFloats(0);
  const int32_t* const sources = static_cast<const int32_t*>(call.Read(2).data);
  for (size_t i = 0, size = call.Input(2).shape.Size(); i < size; ++i) {
    if (sources[i] >= 0) dx[sources[i]] += dy[i];
  }
}

void Define(Definition& definition) {
  definition.make_state = [](const nnvm::NodeAttrs& attrs, mxnet::Context context,
                             const mxnet::ShapeVector& shapes, const std::vector<int>& dtypes) {
    if (dtypes.at(0) != mshadow::kFloat32 || shapes.at(0).Size() == 0 ||
        shapes.at(kRegions).Size() == 0)
      return StateChoice{nullptr, "mxop serves only float32 that is not empty"};
    return ForNumbersOnCpus(attrs, context, shapes, dtypes);
  };
  definition.forward = Forward;
  definition.backward = Backward;
}

const Registrar kRoiPooling({.name = "ROIPooling",
                             .backward = "_backward_ROIPooling",
                             .define = Define});

}  // namespace
}  // namespace mxop
