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

template <class A, class T>
void Widen(const T* from, int64_t count, A* to) {
  if constexpr (kIs16Bit<T> && std::is_same_v<A, float>) {
    ForEachVector<A>(count, [&](int64_t i, auto extent) {
      Store<A>(to + i, Load<A>(from + i, extent), extent);
    });
  } else {
    for (int64_t i = 0; i < count; ++i) to[i] = Convert<A>(from[i]);
  }
}

// With the channel count known, the compiler turns this into vector shuffles.
template <int kChannels, class A, class Change>
void SplitChannels(const A* from, const Block& block, const Change& change, float* __restrict to,
                   int64_t plane) {
  const int64_t pixels = block.pixels, first = block.first_channel;
#pragma GCC ivdep
  for (int64_t pixel = 0; pixel < pixels; ++pixel) {
    for (int c = 0; c < kChannels; ++c) {
      to[c * plane + pixel] = change(first + c, from[pixel * kChannels + c]);
    }
  }
}

template <class A, class Change>
__attribute__((noinline)) void WritePlanes(const A* from, const Block& block, const Change change,
                                           const ToTensorArgs& args) {
  float* to = static_cast<float*>(args.out.data) + block.tensor_offset;
  const bool adds = args.out.adds();
  if (!adds) {
    if (block.channels == 1) return SplitChannels<1>(from, block, change, to, args.pixels);
    if (block.channels == 3) return SplitChannels<3>(from, block, change, to, args.pixels);
    if (block.channels == 4) return SplitChannels<4>(from, block, change, to, args.pixels);
  }
  for (int64_t c = 0; c < block.channels; ++c, to += args.pixels) {
    for (int64_t pixel = 0; pixel < block.pixels; ++pixel) {
      const float value = change(block.first_channel + c, from[pixel * block.channels + c]);
      to[pixel] = adds ? to[pixel] + value : value;
    }
  }
}

// In both directions, change(channel, value) takes an A and gives the new value.
template <class T, class A, class Change>
void ImageToTensor(const ToTensorArgs& args, int threads, const Change& change) {
  AdviseHugePages(args.out, args.images * args.pixels * args.channels * sizeof(float));
  ForEachBlock(args, threads, [&](const Block& block) {
    const T* image = static_cast<const T*>(args.in) + block.image_offset;
    alignas(64) A values[kBlockElements];
    if (block.channels == args.channels) {
      Widen(image, block.pixels * block.channels, values);
    } else {
      for (int64_t pixel = 0; pixel < block.pixels; ++pixel) {
        Widen(image + pixel * args.channels, block.channels, values + pixel * block.channels);
      }
    }
    WritePlanes(values, block, change, args);
  });
}

template <class T, class A, class Change>
void TensorToImage(const ToTensorArgs& args, int threads, const Change& change) {
  ForEachBlock(args, threads, [&](const Block& block) {
    for (int64_t c = 0; c < block.channels; ++c) {
      const float* dy = static_cast<const float*>(args.in) + block.tensor_offset + c * args.pixels;
      T* dx = static_cast<T*>(args.out.data) + block.image_offset + c;
      for (int64_t pixel = 0; pixel < block.pixels; ++pixel, dx += args.channels) {
        const A value = change(block.first_channel + c, A(dy[pixel]));
        *dx = Convert<T>(args.out.adds() ? Convert<A>(*dx) + value : value);
      }
    }
  });
}

}  // namespace mxop::cpu
