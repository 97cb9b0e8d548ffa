// A call's indices as checked places, and its arrays as the gather and the scatter take them.
#pragma once

#include "kernels/indexing/gather.h"
#include "mxnet/binding/call.h"

namespace mxop {

// Booleans count as bytes.
inline DType NumberType(int dtype) {
  return dtype == mshadow::kBool ? DType::kUint8 : DType(dtype);
}

// For `supports`: whether all arrays of the call hold numbers or booleans.
bool HoldsNumbers(const Call& call);

class Places {
 public:
  explicit Places(int64_t count) : count(count), data(memory_.Allocate<int64_t>(count)) {}

  // From the elements of an input, for an axis of this length. An input with several rows of
  // indices has one for each axis. `error` starts the message, and so names Python's exception.
  void Find(Call& call, int input, int64_t length, Outside outside, int row = 0,
            const char* error = "");

  // The same from an index for each place.
  void Find(Call& call, const void* indices, DType dtype, int64_t length, Outside outside,
            bool follows = false, const char* error = "");

  // Gives a row-sparse array a row for each place that occurs, and returns their count. The places
  // then count those rows alone.
  int64_t BecomeRowsOf(const mxnet::NDArray& array);

  // The places were along the axis of an array (outer, length, inner), and themselves make one of
  // (outer, any, inner). They become those of single elements in the whole array.
  void Flatten(int64_t outer, int64_t length, int64_t inner);

  Selection::Axis Along(int64_t length) const { return {length, count, data}; }

 private:
  cpu::Context memory_ = CpuContext();

 public:
  const int64_t count;
  int64_t* const data;
};

// The same places in each slice along an axis.
Selection AlongAxis(const mxnet::TShape& table, int axis, const Places& places);

// From the input to the first output.
void GatherFrom(Call& call, int input, const Selection& selection, double fill = 0);

// The gradient of that: from the head gradient, which is the first input, to the output.
void ScatterGradient(Call& call, int output, const Selection& selection);

// The first output gets `on` at the places of its elements, and `off` elsewhere.
void Mark(Call& call, const Places& places, double on, double off);

// Writes a number to all of an array.
void Fill(Call& call, const Tensor& out, double value);

// Writes zeros if that is the output's request, and returns it as one to add to.
Output Zeroed(Call& call, int output);

}  // namespace mxop
