#include "mxnet/operands/maps.h"

#include "mxnet/operands/images.h"
#include "mxnet/operands/places.h"

namespace mxop {

using mxnet::TShape;

bool Broadcasts(const TShape& part, const TShape& whole) {
  const int missing = whole.ndim() - part.ndim();
  for (int axis = 0; missing >= 0 && axis < part.ndim(); ++axis) {
    if (part[axis] != 1 && part[axis] != whole[missing + axis]) return false;
  }
  return missing >= 0;
}

Map::Map(Call& call, const TShape& shape) : call_(call), shape_(shape) {
  for (int k = 0; k < call.input_count && block_ == 1; ++k) {
    if (!call.IsBlocked(k) || call.Input(k).shape != shape) continue;
    layout_ = ImageLayout(call.LayoutOfInput(k), shape);
    block_ = BlockOfImage(layout_, shape[1]);
  }
  // Blocks are one more axis, the last.
  Space& space = args_.space;
  space.rank = shape.ndim();
  std::copy(shape.begin(), shape.end(), space.extents.begin());
  if (block_ > 1) space.extents[1] /= block_, space.extents[space.rank++] = block_;
}

Value Map::Input(int input, const TShape* shape) {
  inputs_[args_.input_count] = {input, shape};
  return program.Input(args_.input_count++);
}

Value Map::Input(const float* data, const TShape& shape) {
  args_.inputs[args_.input_count] = {
      {const_cast<float*>(data)}, DType::kFloat32, StridesOf(shape, false)};
  return Input(-1);
}

void Map::Output(int output, Value value, const TShape* shape, double divisor,
                 bool may_be_blocked) {
  if (!call_.Wants(output)) return;
  outputs_[args_.result_count] = {output, shape, may_be_blocked};
  StridedMap::Result& result = args_.results[args_.result_count++];
  result.value = value, result.divisor = divisor;
}

Strides Map::StridesOf(const TShape& shape, bool is_blocked) const {
  Strides strides{};
  const int missing = shape_.ndim() - shape.ndim();
  int64_t stride = 1;
  for (int axis = shape.ndim() - 1; axis >= 0; stride *= shape[axis--]) {
    strides[missing + axis] = shape[axis] == 1         ? 0
                              : is_blocked && axis > 1 ? stride * block_
                                                       : stride;
  }
  if (block_ > 1) strides[shape_.ndim()] = is_blocked ? 1 : strides[1], strides[1] *= block_;
  return strides;
}

void Map::Run() {
  if (args_.result_count == 0) return;
  // What is written comes first, since it may lose its layout, and an input may be the same array.
  for (int k = 0; k < args_.result_count; ++k) {
    const auto [index, given, may_be_blocked] = outputs_[k];
    const TShape& shape = call_.Result(index).shape;
    const Tensor out = call_.Write(index, may_be_blocked && shape == shape_ ? layout_ : Layout());
    static_cast<StridedArray&>(args_.results[k]) = {
        out, NumberType(call_.Result(index).dtype),
        StridesOf(given ? *given : shape, !out.layout.plain())};
  }
  for (int k = 0; k < args_.input_count; ++k) {
    const auto [index, given, _] = inputs_[k];
    if (index < 0) continue;
    const auto [shape, dtype] = call_.Input(index);
    const bool is_blocked = block_ > 1 && shape == shape_ && call_.LayoutOfInput(index) == layout_;
    const bool is_like_output = shape.Size() == shape_.Size() &&
                                call_.Result(0).shape.Size() == shape.Size() &&
                                call_.Result(0).dtype == dtype;
    // kInPlace would also copy a blocked input of another kind into the output, which may be
    // blocked.
    const bool may_be_output = is_like_output && (is_blocked || !call_.IsBlocked(index));
    const Tensor in = call_.Read(index, is_blocked ? layout_ : Layout(),
                                 may_be_output ? Aliasing::kInPlace : Aliasing::kApart);
    args_.inputs[k] = {in, NumberType(dtype), StridesOf(given ? *given : shape, is_blocked)};
  }
  call_.Run<StridedMap>(args_);
}

}  // namespace mxop
