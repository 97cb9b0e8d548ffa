// A block transposes one patch of an image through shared memory, so that both sides are touched in
// address order.
#pragma once

#include "core/transpose.h"
#include "src_cuda/device/mean_std.h"

namespace mxop::cuda {

inline constexpr int kPatchElements = 4096, kPatchChannels = 32;

struct ImageGrid {
  int64_t pixels;
  int64_t channels;
  int patch_pixels;  // a multiple of 32, so that every patch is aligned as its image is
  unsigned pixel_patches;
  unsigned channel_patches;
};

class Patch {
 public:
  MXOP_DEVICE explicit Patch(const ImageGrid& grid) : grid_(grid) {
    const unsigned strip = blockIdx.x / grid.channel_patches;
    const int64_t channel = int64_t(blockIdx.x % grid.channel_patches) * kPatchChannels;
    first_channel_ = channel;
    const int64_t pixel = int64_t(strip % grid.pixel_patches) * grid.patch_pixels;
    const int64_t image = strip / grid.pixel_patches;
    pixels_ = Min<int64_t>(grid.patch_pixels, grid.pixels - pixel);
    channels_ = Min<int64_t>(kPatchChannels, grid.channels - channel);
    image_start = (image * grid.pixels + pixel) * grid.channels + channel;
    tensor_start_ = (image * grid.channels + channel) * grid.pixels + pixel;
  }

  // Elements are numbered in the image's order. The padding spreads a plane over all banks.
  static constexpr int kCells = kPatchElements + kPatchElements / kWarp;
  static MXOP_DEVICE int Cell(unsigned element) { return element + element / kWarp; }

  MXOP_DEVICE int size() const { return pixels_ * channels_; }
  MXOP_DEVICE int channels() const { return channels_; }
  MXOP_DEVICE int64_t first_channel() const { return first_channel_; }
  MXOP_DEVICE bool contiguous() const { return channels_ == grid_.channels; }

  MXOP_DEVICE int64_t ImageOffset(unsigned element) const {
    if (contiguous()) return image_start + element;
    return image_start + element / channels_ * grid_.channels + element % channels_;
  }

  // Calls visit(channel of the patch, cell, offset in the tensor) for this thread's share.
  template <class Visitor>
  MXOP_DEVICE void ForEachInPlanes(Visitor&& visit) const {
    const int row_threads = pixels_ >= kBlock ? int(kBlock) : int(kWarp);
    for (int c = threadIdx.x / row_threads; c < channels_; c += kBlock / row_threads) {
      for (int pixel = threadIdx.x % row_threads; pixel < pixels_; pixel += row_threads) {
        visit(c, Cell(pixel * channels_ + c), tensor_start_ + c * grid_.pixels + pixel);
      }
    }
  }

  int64_t image_start;

 private:
  const ImageGrid& grid_;
  int64_t first_channel_;
  int64_t tensor_start_;
  int pixels_;
  int channels_;
};

// What happens to the values on their way. A Change has:
//
//   Value<T>                       the type that a pixel of type T is read as
//   Shared, Prepare(patch, shared) what the block keeps for it; a barrier follows
//   Apply(shared, channel, value)  the new value

// Divides, where multiplying by 1 / 255 would be quicker, to give the same bits as stock MXNet.
struct ToUnit {
  template <class T>
  using Value = Compute<T>;

  struct Shared {};

  MXOP_DEVICE void Prepare(const Patch&, Shared&) const {}

  template <class A>
  static MXOP_DEVICE A Apply(const Shared&, int, A value) {
    return value / kPixelMax;
  }
};

struct ToNormalized {
  template <class T>
  using Value = std::conditional_t<kFloatHolds<T>, float, double>;

  struct Shared {
    PixelNormalizer channels[kPatchChannels];
  };

  MeanStdTable table;

  MXOP_DEVICE void Prepare(const Patch& patch, Shared& shared) const {
    if (int(threadIdx.x) >= patch.channels()) return;
    const MeanStd given = table.At(patch.first_channel() + threadIdx.x);
    shared.channels[threadIdx.x] = PixelNormalizer(given.mean, given.std);
  }

  template <class A>
  static MXOP_DEVICE A Apply(const Shared& shared, int channel, A value) {
    const PixelNormalizer& normalizer = shared.channels[channel];
    if (sizeof(A) == sizeof(float) && normalizer.fits_float()) return normalizer.InFloat(value);
    return normalizer.InDouble(value);
  }
};

template <class T, class Change>
struct ImageToTensor {
  using In = T;
  using Out = float;

  ImageGrid grid;
  const T* image;
  float* tensor;
  bool adds;
  Change change;

  MXOP_DEVICE void operator()() const {
    using A = typename Change::template Value<T>;
    constexpr int kLanes = kPackLanes<T>;
    __shared__ A cells[Patch::kCells];
    __shared__ typename Change::Shared shared;
    const Patch patch(grid);
    change.Prepare(patch, shared);
    const T* start = image + patch.image_start;
    const int packs = patch.contiguous() && IsAligned(start) ? patch.size() / kLanes : 0;
    for (int i = threadIdx.x; i < packs; i += kBlock) {
      const Pack<T> pack = LoadAligned(start + i * kLanes);
      MXOP_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        cells[Patch::Cell(i * kLanes + lane)] = Convert<A>(pack.lanes[lane]);
      }
    }
    for (int i = packs * kLanes + threadIdx.x; i < patch.size(); i += kBlock) {
      cells[Patch::Cell(i)] = Convert<A>(image[patch.ImageOffset(i)]);
    }
    __syncthreads();
    patch.ForEachInPlanes([&](int channel, int cell, int64_t at) {
      Put(tensor[at], float(Change::Apply(shared, channel, cells[cell])), adds);
    });
  }
};

template <class T, class Change>
struct TensorToImage {
  using In = float;
  using Out = T;

  ImageGrid grid;
  const float* tensor;
  T* image;
  bool adds;
  Change change;

  MXOP_DEVICE void operator()() const {
    using A = typename Change::template Value<T>;
    __shared__ float cells[Patch::kCells];
    __shared__ typename Change::Shared shared;
    const Patch patch(grid);
    change.Prepare(patch, shared);
    patch.ForEachInPlanes([&](int, int cell, int64_t at) { cells[cell] = tensor[at]; });
    __syncthreads();
    for (int i = threadIdx.x; i < patch.size(); i += kBlock) {
      const A value = Change::Apply(shared, i % patch.channels(), A(cells[Patch::Cell(i)]));
      Put(image[patch.ImageOffset(i)], value, adds);
    }
  }
};

}  // namespace mxop::cuda
