// Applies an epilogue to a layer's sums, while they are in the cache.
#pragma once

#include <vector>

#include "core/epilogue.h"
#include "cpu/gemm/gemm.h"
#include "cpu/planes.h"

namespace mxop::cpu {

class Finisher {
 public:
  // The factors for one vector of channels.
  struct Channels {
    int64_t vector;
    Pixel scale, shift, slope;
  };

  Finisher(const Epilogue& epilogue, const Grouping& grouping);

  Channels ChannelsOf(int64_t vector) const;

  // Whether the epilogue is no more than a bias, which a kernel may then add by itself.
  bool only_shifts() const { return only_shifts_; }

  // `addends` is null if there are none, and `results` may be `sums`.
  void Apply(const Channels& channels, const Pixel* sums, const Pixel* addends, Pixel* results,
             int64_t count) const;

  // The same for pixels in a row, which it writes. It overwrites `sums`, and `count` of `scratch`.
  void Write(const Image& out, int64_t image, const Channels& channels, int64_t first,
             int64_t count, Pixel* sums, Pixel* scratch) const;

  // The same for the sums of a product, whose rows are the pixels. C has room for one more vector.
  void MultiplyAndWrite(TileProduct<float> product, const Image& out, int64_t image,
                        const Channels* channels, int64_t first) const;

 protected:
  // All but the factors and the arrays.
  Finish<float> Activation() const;
  void RunProgram(Pixel slope, const Pixel* addends, Pixel* values, int64_t count) const;

  const Epilogue& epilogue_;
  const Grouping grouping_;
  bool only_shifts_;
  std::vector<int> steps_;        // the instructions that the result needs
  std::vector<Pixel> constants_;  // a run for each constant among those
};

// For sums whose lanes are the pixels of one channel. The output and any addend are plain.
class PlainFinisher : Finisher {
 public:
  PlainFinisher(const Epilogue& epilogue, const Image& out);

  // It overwrites `sums`, and as much of `scratch`.
  void Write(int64_t image, int64_t channel, Range pixels, Pixel* sums, Pixel* scratch) const;

  // The rows of the product are the channels from `channel` on, and its lanes are the pixels.
  // B may have several panels, which take turns in C.
  void MultiplyAndWrite(TileProduct<float> product, int64_t image, int64_t channel,
                        Range pixels) const;

 private:
  const Image& out_;
  std::vector<float> scales_, shifts_, slopes_;
};

}  // namespace mxop::cpu
