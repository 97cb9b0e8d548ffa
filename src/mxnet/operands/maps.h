// Runs a program of the strided engine on the arrays of a call, which broadcast as numpy's do.
#pragma once

#include "cpu/strided/strided.h"
#include "mxnet/binding/call.h"

namespace mxop {

inline constexpr int kMostRank = 6;

// Whether `part` broadcasts to `whole`.
bool Broadcasts(const mxnet::TShape& part, const mxnet::TShape& whole);

// For `supports`: whether the engine takes arrays of this shape.
inline bool IsMappable(const Call& call, const mxnet::TShape& shape) {
  if (shape.Size() == 0) return call.Decline("it is empty");
  return shape.ndim() <= kMostRank || call.Decline("it has over six axes");
}

class Map {
 public:
  // Outputs of this shape take the layout of the first such input that is blocked, if they may.
  Map(Call& call, const mxnet::TShape& shape);

  // A shape, if given, stands for the array's own, and has as many elements.
  Value Input(int input, const mxnet::TShape* shape = nullptr);

  // An output of a smaller shape gets sums, which are then divided.
  void Output(int output, Value value, const mxnet::TShape* shape = nullptr, double divisor = 1,
              bool may_be_blocked = true);

  // Memory that is plain, and no array of the call.
  Value Input(const float* data, const mxnet::TShape& shape);

  void Run();

  Program program;

 private:
  // Where an array is in the call, and the shape that it counts as.
  struct Place {
    int index;
    const mxnet::TShape* shape;
    bool may_be_blocked = true;
  };

  Strides StridesOf(const mxnet::TShape& shape, bool is_blocked) const;

  Call& call_;
  const mxnet::TShape& shape_;
  Layout layout_;
  int64_t block_ = 1;
  StridedMap::Args args_{program};
  Place inputs_[kMostArrays / 2], outputs_[kMostArrays / 2];
};

}  // namespace mxop
