// Moves pixels between an image's layout and a tensor's, and changes their values on the way.
#pragma once

#include <algorithm>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "ops/to_tensor.h"

namespace mxop::cpu {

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

// In both directions, change_of(channel) gives a function from an A to the new value.
template <class T, class A, class ChangeOf>
void ImageToTensor(const ToTensorArgs& args, int threads, const ChangeOf& change_of) {
  AdviseHugePages(args.out, args.images * args.pixels * args.channels * sizeof(float));
  ForEachBlock(args, threads, [&](const Block& block) {
    alignas(64) T planes[kBlockElements];
    SplitChannels(static_cast<const T*>(args.in) + block.image_offset, block, args.channels,
                  planes);
    float* to = static_cast<float*>(args.out.data) + block.tensor_offset;
    for (int64_t c = 0; c < block.channels; ++c, to += args.pixels) {
      WritePlane<A>(planes + c * block.pixels, block.pixels, change_of(block.first_channel + c),
                    args.out.adds(), to);
    }
  });
}

template <class T, class A, class ChangeOf>
void TensorToImage(const ToTensorArgs& args, int threads, const ChangeOf& change_of) {
  ForEachBlock(args, threads, [&](const Block& block) {
    for (int64_t c = 0; c < block.channels; ++c) {
      const float* dy = static_cast<const float*>(args.in) + block.tensor_offset + c * args.pixels;
      const auto change = change_of(block.first_channel + c);
      T* dx = static_cast<T*>(args.out.data) + block.image_offset + c;
      for (int64_t pixel = 0; pixel < block.pixels; ++pixel, dx += args.channels) {
        const A value = change(A(dy[pixel]));
        *dx = Convert<T>(args.out.adds() ? Convert<A>(*dx) + value : value);
      }
    }
  });
}

}  // namespace mxop::cpu
