#include "mxnet/operands/images.h"

#include "mxnet/binding/arguments.h"

namespace mxop {
namespace {

// With AVX-512, some of MKLDNN's convolutions leave the channels last. That is one wide block.
Layout ChannelsLast(const mxnet::TShape& shape) {
  Layout layout{{Product(shape, 1, shape.ndim()), 1}, {}};
  for (int axis = 2; axis < shape.ndim(); ++axis) {
    layout.strides.push_back(Product(shape, axis + 1, shape.ndim()) * shape[1]);
  }
  return layout;
}

Image ImageOf(const Tensor& tensor) {
  const Shape shape = tensor.shape;
  const int64_t height = shape.Product(2, shape.rank - 1), width = shape[shape.rank - 1];
  // So any array of one pixel may count as blocked, and is then read as vectors.
  const int64_t of_plain = height * width == 1 && shape[1] % 16 == 0 ? 16 : 1;
  return {static_cast<float*>(tensor.data),
          shape[0],
          shape[1],
          height,
          width,
          tensor.layout.plain() ? of_plain : BlockOfImage(tensor.layout, shape[1]),
          tensor.adds()};
}

}  // namespace

Layout InBlocks(const mxnet::TShape& shape, int64_t block) {
  // With one pixel, blocks change nothing.
  if (block == 1 || Product(shape, 2, shape.ndim()) == 1) return {};
  Layout layout{{}, {{1, block}}};
  for (int axis = 0; axis < shape.ndim(); ++axis)
    layout.strides.push_back(Product(shape, axis + 1, shape.ndim()) * (axis ? block : 1));
  return layout;
}

std::array<Window, 3> WindowsOf(const nnvm::NodeAttrs& attrs) {
  std::array<Window, 3> windows;
  const auto read = [&](std::string_view name, int64_t Window::* field) {
    const std::vector<int64_t> values = Integers(attrs, name);
    for (size_t k = 0; k < std::min<size_t>(values.size(), 3); ++k)
      windows[2 - k].*field = values.rbegin()[k];
  };
  read("kernel", &Window::size), read("stride", &Window::stride);
  read("pad", &Window::pad), read("dilate", &Window::dilation);
  return windows;
}

int64_t WidestBlock() {
  const bool is_wide = cpu::ActiveInstructionSet() == cpu::InstructionSet::avx512;
  return !UsesMkldnn() ? 1 : is_wide ? 16 : 8;
}

int64_t BlockOf(const std::optional<Layout>& layout, const mxnet::TShape& shape) {
  if (!layout || layout->blocks.size() != 1) return 1;
  const int64_t block = layout->blocks[0].extent;
  return block % 8 == 0 && *layout == InBlocks(shape, block) ? block : 1;
}

Layout ImageLayout(const std::optional<Layout>& own, const mxnet::TShape& shape) {
  const bool has_channels_last = own && !own->plain() && own->blocks.empty() && shape[1] % 8 == 0 &&
                                 *own == ChannelsLast(shape);
  return has_channels_last ? *own : InBlocks(shape, BlockOf(own, shape));
}

int64_t BlockOfImage(const Layout& layout, int64_t channels) {
  return layout.plain() ? 1 : layout.blocks.empty() ? channels : layout.blocks[0].extent;
}

int64_t BlockOf(const Call& call, int input) {
  return BlockOf(call.LayoutOfInput(input), call.Input(input).shape);
}

Image ReadImage(Call& call, int input) {
  const Layout layout = ImageLayout(call.LayoutOfInput(input), call.Input(input).shape);
  return ImageOf(call.Read(input, layout, Aliasing::kApart));
}

Image WriteImage(Call& call, int output, const Layout& layout) {
  return ImageOf(call.Write(output, layout));
}

}  // namespace mxop
