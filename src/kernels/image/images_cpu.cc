// The primitives for images.
#include <algorithm>
#include <functional>
#include <tuple>
#include <vector>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_backend.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/image/images.h"

namespace mxop::cpu {
namespace {

inline constexpr int64_t kBlockElements = 3072;
inline constexpr int64_t kBlockChannels = 48;

// Part of one image, small enough to be transposed within L1.
struct Block {
  int64_t image_offset;
  int64_t tensor_offset;
  int64_t first_channel;
  int64_t pixels;
  int64_t channels;
};

void ForEachBlock(const TransposeArgs& args, int threads,
                  const std::function<void(const Block&)>& visit) {
  const int64_t size = args.images * args.pixels * args.channels;
  const int64_t pixels = kBlockElements / std::min(args.channels, kBlockChannels);
  const int64_t per_image = DivideUp(args.pixels, pixels);
  ParallelFor(args.images * per_image, ThreadsFor(size, threads), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / per_image, pixel = index % per_image * pixels;
      for (int64_t channel = 0; channel < args.channels; channel += kBlockChannels) {
        visit(Block{(image * args.pixels + pixel) * args.channels + channel,
                    (image * args.channels + channel) * args.pixels + pixel, channel,
                    std::min(pixels, args.pixels - pixel),
                    std::min(kBlockChannels, args.channels - channel)});
      }
    }
  });
}

// With the channel count known, the compiler turns this into vector shuffles.
template <class T, class Count>
MXOP_INLINE void Split(const T* image, int64_t pixels, Count channels, Count stride,
                       T* __restrict planes) {
#pragma GCC ivdep
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int64_t c = 0; c < channels; ++c) planes[c * pixels + pixel] = image[pixel * stride + c];
  }
}

template <class T>
__attribute__((noinline)) void SplitChannels(const T* image, const Block& block, int64_t stride,
                                             T* planes) {
  const auto split = [&](auto count)
                         MXOP_INLINE_LAMBDA { Split(image, block.pixels, count, count, planes); };
  if (stride == 1) return split(std::integral_constant<int, 1>());
  if (stride == 3) return split(std::integral_constant<int, 3>());
  if (stride == 4) return split(std::integral_constant<int, 4>());
  Split(image, block.pixels, block.channels, stride, planes);
}

// Elements of one size are moved by the same code.
template <class T>
using Word = std::tuple_element_t<__builtin_ctz(sizeof(T)),
                                  std::tuple<uint8_t, uint16_t, uint32_t, uint64_t>>;

template <class A, class T, class Change>
void WritePlane(const T* from, int64_t pixels, const Change change, bool adds,
                float* __restrict to) {
  if constexpr (kIs16Bit<T>) {
    alignas(64) float widened[kBlockElements];
    ForEachVector<float>(pixels, [&](int64_t i, auto extent) {
      Store<float>(widened + i, Load<float>(from + i, extent), extent);
    });
    WritePlane<A>(widened, pixels, change, adds, to);
  } else if (adds) {
    for (int64_t i = 0; i < pixels; ++i) to[i] += float(change(A(from[i])));
  } else {
    for (int64_t i = 0; i < pixels; ++i) to[i] = change(A(from[i]));
  }
}

// Divides, where multiplying by 1 / 255 would be quicker, to give the same bits as stock MXNet.
struct ToUnit {
  template <class A>
  A operator()(A value) const {
    return value / kPixelMax;
  }
};

struct Normalized {
  PixelNormalizer normalizer;

  float operator()(float value) const { return normalizer.InFloat(value); }
  double operator()(double value) const { return normalizer.InDouble(value); }
};

// In both directions, changes[channel] is a function from an A to the new value.
template <class T, class A, class Change>
void ImageToTensor(const TransposeArgs& args, int threads, const std::vector<Change>& changes) {
  AdviseHugePages(args.out, args.images * args.pixels * args.channels * sizeof(float));
  ForEachBlock(args, threads, [&](const Block& block) {
    alignas(64) T planes[kBlockElements];
    SplitChannels(static_cast<const Word<T>*>(args.in) + block.image_offset, block, args.channels,
                  reinterpret_cast<Word<T>*>(planes));
    float* to = static_cast<float*>(args.out.data) + block.tensor_offset;
    for (int64_t c = 0; c < block.channels; ++c, to += args.pixels) {
      WritePlane<A>(planes + c * block.pixels, block.pixels, changes[block.first_channel + c],
                    args.out.adds(), to);
    }
  });
}

template <class T, class A, class Change>
void TensorToImage(const TransposeArgs& args, int threads, const std::vector<Change>& changes) {
  ForEachBlock(args, threads, [&](const Block& block) {
    for (int64_t c = 0; c < block.channels; ++c) {
      const float* dy = static_cast<const float*>(args.in) + block.tensor_offset + c * args.pixels;
      const Change change = changes[block.first_channel + c];
      T* dx = static_cast<T*>(args.out.data) + block.image_offset + c;
      for (int64_t pixel = 0; pixel < block.pixels; ++pixel, dx += args.channels) {
        const A value = change(A(dy[pixel]));
        *dx = Convert<T>(args.out.adds() ? Convert<A>(*dx) + value : value);
      }
    }
  });
}

}  // namespace

void Backend::Transpose(const TransposeArgs& args) const {
  std::vector<Normalized> normalized;
  bool fits_float = true;
  for (int64_t c = 0; args.scaling.size() && c < args.channels; ++c) {
    const MeanStd given = args.scaling.At(c);
    normalized.push_back({{given.mean, given.std}});
    fits_float &= normalized.back().normalizer.fits_float();
  }
  VisitNumber(args.image_dtype, [&](auto element) {
    using T = decltype(element);
    if (normalized.empty()) {
      const std::vector<ToUnit> to_unit(args.channels);
      return args.to_image ? TensorToImage<T, Compute<T>>(args, context_.threads, to_unit)
                           : ImageToTensor<T, Compute<T>>(args, context_.threads, to_unit);
    }
    if (args.to_image) return TensorToImage<T, double>(args, context_.threads, normalized);
    if constexpr (kFloatHolds<T>) {
      if (fits_float) return ImageToTensor<T, float>(args, context_.threads, normalized);
    }
    ImageToTensor<T, double>(args, context_.threads, normalized);
  });
}

// Truncation makes the last bit visible, so this divides in float32 exactly as stock MXNet does.
void Backend::DivideIntegers(const Operands& operands, const MeanStdTable& table) const {
  const View view = operands.view;
  const Output out = operands.out;
  VisitInteger(operands.dtype, [&](auto element) {
    using T = decltype(element);
    const T* x = static_cast<const T*>(operands.x);
    const auto planes = [&](int64_t begin, int64_t end) {
      for (int64_t plane = begin; plane < end; ++plane) {
        const MeanStd given = table.At(plane % view.planes);
        for (int64_t i = plane * view.inner, last = i + view.inner; i < last; ++i) {
          out.Put<T>(i, Convert<T>((x[i] - float(given.mean)) / float(given.std)));
        }
      }
    };
    ParallelFor(view.outer * view.planes, ThreadsFor(view.size(), context_.threads), planes);
  });
}

}  // namespace mxop::cpu

namespace mxop {

MXOP_CPU_KERNEL(Normalize);
MXOP_CPU_KERNEL(Transpose);

}  // namespace mxop
