// A batch of float32 images, as convolution and pooling see an array.
#pragma once

#include <cstdint>

namespace mxop {

// In memory it is (batch, channels / block, height, width, block). One-dimensional data has a
// height of 1.
struct Image {
  float* data = nullptr;  // null for an output that nobody wants
  int64_t batch = 0, channels = 0, height = 0, width = 0;
  int64_t block = 1;  // which is 1 for a plain array
  bool adds = false;  // for an output

  int64_t pixels() const { return height * width; }
  int64_t size() const { return batch * channels * pixels(); }

  // Images of one pixel are also the pixels of one image, with its channels last.
  Image AsRows() const { return {data, 1, channels, 1, batch, channels, adds}; }

  // The first pixel of a channel. The others follow at steps of `block`.
  float* At(int64_t image, int64_t channel) const {
    return data + (image * channels + channel - channel % block) * pixels() + channel % block;
  }
};

// Of a window that slides along one axis.
struct Window {
  int64_t size = 1, stride = 1, pad = 0, dilation = 1;
};

}  // namespace mxop
