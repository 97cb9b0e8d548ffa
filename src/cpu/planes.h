// Kernels on images give each lane of a vector a channel, so that one loop serves any window and
// any layout. A plane is the pixels of one such vector of channels in one image.
#pragma once

#include <algorithm>

#include "core/image.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"

namespace mxop::cpu {

using Pixel = Vec<float>;
inline constexpr int kPixelLanes = kLanes<float>;

// How channels are dealt out to lanes: each group of `width` takes `padded` lanes, and the spare
// ones hold zeros.
struct Grouping {
  int64_t groups, width, padded;

  static Grouping Whole(int64_t channels, int64_t groups = 1) {
    return {groups, channels / groups, RoundUp(channels / groups, kPixelLanes)};
  }

  int64_t vectors() const { return DivideUp(groups * padded, kPixelLanes); }

  // -1 for a spare lane.
  int64_t ChannelOf(int64_t lane) const {
    const int64_t group = lane / padded, within = lane % padded;
    return group < groups && within < width ? group * width + within : -1;
  }

  // Whether each of the image's pixels is a vector in memory.
  bool Suits(const Image& image) const { return width == padded && image.block % kPixelLanes == 0; }
};

// Makes pixel i of element i of each row, and puts it at to[i * step]. Spare lanes repeat the last
// row.
void TransposeRows(const float* from, int64_t row_step, int64_t rows, int64_t count, Pixel* to,
                   int64_t step = 1);
// The same, but at to[places[i]].
void TransposeRows(const float* from, int64_t row_step, int64_t rows, int64_t count, Pixel* to,
                   const int32_t* places);

class Plane {
 public:
  Plane(const Image& image, const Grouping& grouping, int64_t index, int64_t vector);

  // The pixels from `first` on, where they lie if they are vectors in a row, or else copied.
  const Pixel* Read(int64_t first, int64_t count, Pixel* scratch) const;

  // Where to put the pixels from `first` on. Pass the result to Write afterwards.
  Pixel* Place(int64_t first, Pixel* scratch) const {
    return is_in_a_row() && !adds_ ? reinterpret_cast<Pixel*>(lanes_[0]) + first : scratch;
  }

  // Writes them or adds them, as the image asks.
  void Write(int64_t first, int64_t count, const Pixel* pixels) const;

 private:
  bool is_in_a_row() const {
    return is_vectors_ && step_ == kPixelLanes &&
           reinterpret_cast<uintptr_t>(lanes_[0]) % sizeof(Pixel) == 0;
  }

  float* lanes_[kPixelLanes];
  int64_t step_;
  bool is_vectors_;
  bool adds_;
  bool is_in_halves_ = false;  // if its blocks are half a vector
  int adjacent_ = 0;  // the lanes that lie side by side, in an image that has its channels last
};

}  // namespace mxop::cpu
