// The strided engine: copies, maps and sums over any strides.
//
// All the arrays of a call share one space of indices. A stride of 0 broadcasts an input along that
// axis, and sums an output along it. The engine orders and merges the axes itself.
#pragma once

#include <array>

#include "core/program.h"
#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

inline constexpr int kMostDims = 12, kMostArrays = 20, kMostInstructions = 256;

using Strides = std::array<int64_t, kMostDims>;  // in elements

struct Space {
  int rank = 0;
  Strides extents;

  int64_t size() const {
    int64_t product = 1;
    for (int axis = 0; axis < rank; ++axis) product *= extents[axis];
    return product;
  }

  Strides DenseStrides() const {
    Strides strides;
    int64_t stride = 1;
    for (int axis = rank - 1; axis >= 0; stride *= extents[axis--]) strides[axis] = stride;
    return strides;
  }
};

struct StridedArray : Output {
  DType dtype;
  Strides strides;
};

// Moves the bits of any dtype. The arrays do not overlap, and `to` is not summed. Only
// float16, float32 and float64 can be added to.
struct StridedCopy {
  struct Args {
    Space space;
    StridedArray from, to;
  };

  static void Run(const Args& args, cpu::Context& context);
};

// Copies between an array and the parts that lie side by side in each of its rows. Only float16,
// float32 and float64 can be added to.
struct JoinOrSplit {
  struct Part {
    Output array;
    int64_t width;
  };

  struct Args {
    bool joins;
    DType dtype;
    int64_t rows;
    Output whole;
    const std::vector<Part>& parts;
  };

  static void Run(const Args& args, cpu::Context& context);
};

// Arrays are float32 or float16, or else all float64. Booleans may be among them, as uint8. An
// output either is an input, with the same strides, or overlaps none. Sums are kept in float64, and
// added in an order that depends on the extents and strides alone.
struct StridedMap {
  struct Result : StridedArray {
    Value value;
    double divisor = 1;  // of a sum
  };

  struct Args {
    explicit Args(const Program& program) : program(program) {}

    const Program& program;
    Space space;
    int input_count = 0, result_count = 0;
    StridedArray inputs[kMostArrays / 2];
    Result results[kMostArrays / 2];
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
