#include <algorithm>

#include "cpu/huge_pages.h"
#include "cpu/kernels.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mxop::cpu {
namespace {

constexpr int64_t kBlockElements = 3072;
constexpr int64_t kBlockChannels = 48;

// Part of one image, small enough to be transposed within L1.
struct Block {
  int64_t image_offset;
  int64_t tensor_offset;
  int64_t pixels;
  int64_t channels;
};

template <class Visitor>
void ForEachBlock(const ToTensorArgs& args, int threads, Visitor&& visit) {
  const int64_t size = args.images * args.pixels * args.channels;
  if (size == 0 || !args.out.wanted()) return;
  const int64_t pixels = kBlockElements / std::min(args.channels, kBlockChannels);
  const int64_t per_image = DivideUp(args.pixels, pixels);
  ParallelFor(args.images * per_image, ThreadsFor(size, threads), [&](int64_t begin, int64_t end) {
    for (int64_t index = begin; index < end; ++index) {
      const int64_t image = index / per_image, pixel = index % per_image * pixels;
      for (int64_t channel = 0; channel < args.channels; channel += kBlockChannels) {
        visit(Block{(image * args.pixels + pixel) * args.channels + channel,
                    (image * args.channels + channel) * args.pixels + pixel,
                    std::min(pixels, args.pixels - pixel),
                    std::min(kBlockChannels, args.channels - channel)});
      }
    }
  });
}

// Divides, where multiplying by 1 / 255 would be quicker, to give the same bits as stock MXNet.
template <class T>
void ScaleToUnit(const T* from, int64_t count, float* to) {
  if constexpr (kIs16Bit<T>) {
    ForEachVector<float>(count, [&](int64_t i, auto extent) {
      Store<float>(to + i, Load<float>(from + i, extent) / kPixelMax, extent);
    });
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = from[i] / kPixelMax;
  }
}

// With the channel count known, the compiler turns this into vector shuffles.
template <int kChannels>
void SplitChannels(const float* from, int64_t pixels, float* __restrict to, int64_t plane) {
#pragma GCC ivdep
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int c = 0; c < kChannels; ++c) to[c * plane + pixel] = from[pixel * kChannels + c];
  }
}

void WritePlanes(const float* from, const Block& block, const ToTensorArgs& args) {
  float* to = static_cast<float*>(args.out.data) + block.tensor_offset;
  const bool adds = args.out.adds();
  if (!adds) {
    if (block.channels == 1) return SplitChannels<1>(from, block.pixels, to, args.pixels);
    if (block.channels == 3) return SplitChannels<3>(from, block.pixels, to, args.pixels);
    if (block.channels == 4) return SplitChannels<4>(from, block.pixels, to, args.pixels);
  }
  for (int64_t c = 0; c < block.channels; ++c, to += args.pixels) {
    for (int64_t pixel = 0; pixel < block.pixels; ++pixel) {
      const float value = from[pixel * block.channels + c];
      to[pixel] = adds ? to[pixel] + value : value;
    }
  }
}

template <class T>
void Forward(const ToTensorArgs& args, int threads) {
  ForEachBlock(args, threads, [&](const Block& block) {
    const T* image = static_cast<const T*>(args.in) + block.image_offset;
    alignas(64) float scaled[kBlockElements];
    if (block.channels == args.channels) {
      ScaleToUnit(image, block.pixels * block.channels, scaled);
    } else {
      for (int64_t pixel = 0; pixel < block.pixels; ++pixel) {
        ScaleToUnit(image + pixel * args.channels, block.channels, scaled + pixel * block.channels);
      }
    }
    WritePlanes(scaled, block, args);
  });
}

template <class T>
void Backward(const ToTensorArgs& args, int threads) {
  using A = Compute<T>;
  ForEachBlock(args, threads, [&](const Block& block) {
    for (int64_t c = 0; c < block.channels; ++c) {
      const float* dy = static_cast<const float*>(args.in) + block.tensor_offset + c * args.pixels;
      T* dx = static_cast<T*>(args.out.data) + block.image_offset + c;
      for (int64_t pixel = 0; pixel < block.pixels; ++pixel, dx += args.channels) {
        const A value = A(dy[pixel]) / kPixelMax;
        *dx = Convert<T>(args.out.adds() ? Convert<A>(*dx) + value : value);
      }
    }
  });
}

}  // namespace

void ToTensorForward(const ToTensorArgs& args, int threads) {
  AdviseHugePages(args.out, args.images * args.pixels * args.channels * sizeof(float));
  VisitNumber(args.image_dtype, [&](auto element) { Forward<decltype(element)>(args, threads); });
}

void ToTensorBackward(const ToTensorArgs& args, int threads) {
  VisitNumber(args.image_dtype, [&](auto element) { Backward<decltype(element)>(args, threads); });
}

}  // namespace mxop::cpu
