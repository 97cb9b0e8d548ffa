// The arrays of convolution and pooling, as core/image.h describes them.
#pragma once

#include "core/image.h"
#include "mxnet/binding/call.h"

namespace mxop {

// From an operator's kernel, stride, pad and dilate, for the slices, the rows and the columns. Data
// of fewer dimensions has only the last of those.
std::array<Window, 3> WindowsOf(const nnvm::NodeAttrs& attrs);

// Of one of those three sides.
inline int64_t LengthOf(const mxnet::TShape& shape, int side) {
  return shape.ndim() + side >= 5 ? shape[shape.ndim() + side - 3] : 1;
}

// The most channels that MKLDNN's blocks hold on this processor. It is 1 if MKLDNN is turned off.
int64_t WidestBlock();

// Such as nChw8c. It is plain for a block of 1.
Layout InBlocks(const mxnet::TShape& shape, int64_t block);

// It is 1 for a plain array, and for any other layout than blocks of channels.
int64_t BlockOf(const std::optional<Layout>& layout, const mxnet::TShape& shape);
int64_t BlockOf(const Call& call, int input);

// The layout in which to read an array: its own if an Image can describe that, or else plain.
Layout ImageLayout(const std::optional<Layout>& own, const mxnet::TShape& shape);

// Image::block of such a layout.
int64_t BlockOfImage(const Layout& layout, int64_t channels);

// These take three dimensions or more. The rows of a volume follow each other.
Image ReadImage(Call& call, int input);
Image WriteImage(Call& call, int output, const Layout& layout);
inline Image WriteImage(Call& call, int output, int64_t block) {
  return WriteImage(call, output, InBlocks(call.Result(output).shape, block));
}

// Plain images may share a vector, which a few channels would not fill.
inline void ShareVectors(Image& plain) { plain.channels *= std::exchange(plain.batch, 1); }

// With AVX-512, blocks of 8 channels are no vectors, and the kernels for AVX2 suit them better.
inline cpu::InstructionSet WidestSetFor(std::initializer_list<Image> images) {
  const auto is_narrow = [](const Image& image) { return image.block == 8; };
  return std::any_of(images.begin(), images.end(), is_narrow) ? cpu::InstructionSet::avx2
                                                              : cpu::InstructionSet::avx512;
}

}  // namespace mxop
