// ROIAlign on a CPU. A region whose batch index is negative is padding, and its output is zeros.
// Stock's kernel leaves that output unwritten, and zeroes one element of another region's instead.
// So here it gets only the other regions.
#include <cstring>

#include "cpu/simd.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

enum Input { kData, kRegions };
constexpr int kRegionWidth = 5;  // the batch index, and two corners

// The numbers of the regions that are no padding.
std::vector<int64_t> RealRegions(const Call& call, const Tensor& regions) {
  const int64_t batch = call.Input(kData).shape[0];
  std::vector<int64_t> real;
  VisitFloat(regions.dtype, [&](auto element) {
    const auto* values = static_cast<const decltype(element)*>(regions.data);
    for (int64_t i = 0; i < regions.shape[0]; ++i) {
      const double index = cpu::Convert<double>(values[i * kRegionWidth]);
      if (index >= batch) {
        Refuse(call.attrs, "row ", i, " of rois has the batch index ", index,
               ", but data has a batch of ", batch);
      }
      if (index > -1) real.push_back(i);  // since stock rounds towards zero
    }
  });
  return real;
}

void Forward(const mxnet::FCompute& stock, Call& call) {
  if (!call.Wants(0)) return;
  const Tensor y = call.Write(0), regions = call.Read(kRegions, {}, Aliasing::kApart);
  const std::vector<int64_t> real = RealRegions(call, regions);
  const int64_t count = real.size(), all = regions.shape[0];
  const int64_t region_bytes = kRegionWidth * SizeOf(y.dtype);
  const int64_t row_bytes = y.shape.Product(1, y.shape.rank) * SizeOf(y.dtype);
  std::vector<char> chosen(count * region_bytes);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(&chosen[i * region_bytes],
                static_cast<char*>(regions.data) + real[i] * region_bytes, region_bytes);
  }
  const auto blob = [](void* data, Call::Array array, int64_t rows) {
    mxnet::TShape shape = array.shape;
    shape[0] = rows;
    return mxnet::TBlob(data, shape, mshadow::cpu::kDevMask, array.dtype);
  };
  const Tensor x = call.Read(kData, {}, Aliasing::kApart);
  stock(call.attrs, call.context,
        {blob(x.data, call.Input(kData), x.shape[0]),
         blob(chosen.data(), call.Input(kRegions), count)},
        {mxnet::kWriteTo}, {blob(y.data, call.Result(0), count)});
  // From the last, so that each row has moved before another takes its place.
  char* const rows = static_cast<char*>(y.data);
  for (int64_t row = all - 1, next = count - 1; row > next; --row) {
    next >= 0 && real[next] == row
        ? std::memcpy(rows + row * row_bytes, rows + next-- * row_bytes, row_bytes)
        : std::memset(rows + row * row_bytes, 0, row_bytes);
  }
}

void Define(Definition& definition) {
  const auto stock =
      abi::GetAttribute<mxnet::FCompute>(*nnvm::Op::Get("_contrib_ROIAlign"), "FCompute<cpu>");
  definition.forward = [stock](Call& call) { Forward(stock, call); };
  definition.supports = [](const Call& call, int) {
    if (!IsFloat(DType(call.Result(0).dtype)))
      return call.Decline("its data is not floating-point");
    return call.Result(0).shape.Size() > 0 || call.Decline("it is empty");
  };
  definition.on_gpus = false;
}

const Registrar kRoiAlign({.name = "_contrib_ROIAlign", .define = Define});

}  // namespace
}  // namespace mxop
