// ROIAlign on a CPU. A region whose batch index is negative is padding, and its output is zeros.
#include "cpu/simd.h"
#include "kernels/image/detection.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/images.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

constexpr int kRegions = 1;            // among the inputs of both passes
constexpr int kRegionWidth = 5;        // the batch index, and two corners
constexpr int kMostSamples = 1 << 20;  // along one side of a bin

struct Bins {
  std::vector<AlignRegions::Region> regions;
  std::vector<int64_t> starts{0};
  std::vector<AlignRegions::Tap> taps;

  // Samples come in order, so a pixel that is hit again is one of the last two.
  void AddTap(int32_t input, double weight) {
    for (int64_t k = std::max<int64_t>(starts.back(), taps.size() - 2); k < int64_t(taps.size());
         ++k) {
      if (taps[k].input == input) return void(taps[k].weight += weight);
    }
    taps.push_back({input, weight});
  }

  // The places are rounded as stock rounds them. A sample over a pixel outside counts as zero.
  template <class A>
  void AddSide(A first, A size, int64_t bins, int samples, int32_t length) {
    const A step = size / bins;
    for (int64_t bin = 0; bin < bins; ++bin) {
      for (int sample = 0; sample < samples; ++sample) {
        A place = first + bin * step + (sample + A(0.5)) * step / samples;
        if (place < -1 || place > length) continue;
        place = std::clamp<A>(place, 0, length - 1);
        const int32_t low = place;
        AddTap(low, (1. - (place - low)) / samples);
        if (low + 1 < length) AddTap(low + 1, double(place - low) / samples);
      }
      starts.push_back(taps.size());
    }
  }
};

template <class T>
Bins BinsOf(Call& call, const Image& map, const Image& pooled) {
  using A = Compute<T>;
  const bool is_aligned = Flag(call.attrs, "aligned", false);
  const A scale = Float(call.attrs, "spatial_scale"), offset = is_aligned ? 0.5 : 0;
  const int ratio = Number(call.attrs, "sample_ratio", -1);
  const T* row = static_cast<const T*>(call.Read(kRegions).data);
  Bins bins;
  for (int64_t i = 0; i < pooled.batch; ++i, row += kRegionWidth) {
    const double image = cpu::Convert<double>(row[0]);
    if (!(image < map.batch)) {
      Refuse(call.attrs, "row ", i, " of rois has the batch index ", image,
             ", but data has a batch of ", map.batch);
    }
    bins.regions.push_back({image > -1 ? int64_t(image) : -1, int64_t(bins.starts.size()) - 1});
    for (const bool is_down : {true, false}) {
      const int64_t count = is_down ? pooled.height : pooled.width;
      const A first = cpu::Convert<A>(row[1 + is_down]) * scale - offset;
      A size = cpu::Convert<A>(row[3 + is_down]) * scale - offset - first;
      if (!is_aligned) size = std::max<A>(size, 1);
      const A samples = image <= -1 ? 0 : ratio > 0 ? ratio : std::ceil(size / count);
      if (image > -1 && !(std::isfinite(first + size) && samples <= kMostSamples))
        Refuse(call.attrs, "row ", i,
               " of rois has corners that are not finite, or far too wide apart");
      bins.AddSide(first, size, count, std::max<A>(samples, 0), is_down ? map.height : map.width);
    }
  }
  return bins;
}

void Align(Call& call, bool is_backward) {
  if (!call.Wants(0)) return;
  if (is_backward) {
    call.CheckGradient(call.Input(0).shape, call.Result(0).dtype);
    if (call.Input(0).shape.ndim() != 4 || call.Input(0).shape[0] != call.Input(kRegions).shape[0])
      Refuse(call.attrs, "the head gradient must have the output's shape, but has ",
             call.Input(0).shape);
  }
  const DType dtype = DType(call.Result(0).dtype);
  const Image out = WriteImage(call, 0, 1);
  const Image in = ReadImage(call, 0), &map = is_backward ? out : in,
              &pooled = is_backward ? in : out;
  const Bins bins =
      VisitFloat(dtype, [&](auto each) { return BinsOf<decltype(each)>(call, map, pooled); });
  call.Run<AlignRegions>({is_backward, dtype, map, pooled, bins.regions, bins.starts, bins.taps,
                          Flag(call.attrs, "position_sensitive", false)},
                         WidestSetFor({map}));
}

void Define(Definition& definition) {
  definition.forward = [](Call& call) { Align(call, false); };
  definition.backward = [](Call& call) { Align(call, true), Zeroed(call, kRegions); };
  definition.supports = [](const Call& call, int) {
    if (!IsFloat(DType(call.Result(0).dtype)))
      return call.Decline("its data is not floating-point");
    return (call.Result(0).shape.Size() > 0 && call.Input(0).shape.Size() > 0) ||
           call.Decline("it is empty");
  };
  definition.on_gpus = false;
}

const Registrar kRoiAlign({.name = "_contrib_ROIAlign",
                           .backward = "_backward_ROIAlign",
                           .define = Define});

}  // namespace
}  // namespace mxop
