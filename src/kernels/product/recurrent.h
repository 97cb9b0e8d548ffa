// Recurrent layers, with the parameters in the order of MXNet's RNN operator: the weights of each
// layer and direction, and then their biases.
#pragma once

#include <limits>
#include <utility>
#include <vector>

#include "core/view.h"
#include "core/visit.h"
#include "cpu/context.h"

namespace mxop {

struct Recurrence {
  enum class Cell { kRelu, kTanh, kLstm, kGru };

  Cell cell;
  DType dtype;
  int64_t steps, batch, inputs, units, layers, directions;
  int64_t projection = 0;  // the width of an LSTM's outputs, if they are projected

  // Of an LSTM's cell state. With `clips_nan`, NaN becomes the least.
  double least = -std::numeric_limits<double>::infinity(), most = -least;
  bool clips_nan = false;

  // After its length, a sequence keeps its state and gives zeros. Empty if all have every step.
  std::vector<int64_t> lengths = {};

  double dropout = 0;  // of the outputs of each layer but the last
  uint64_t seed = 0;

  bool in_bfloat16 = false;  // its products, if it is float32

  int64_t gates() const { return cell == Cell::kLstm ? 4 : cell == Cell::kGru ? 3 : 1; }
  int64_t width() const { return projection ? projection : units; }
  int64_t inputs_of(int64_t layer) const { return layer ? directions * width() : inputs; }

  // The rows and columns of each weight, and then of each bias, which has no columns.
  std::vector<std::pair<int64_t, int64_t>> parts() const {
    std::vector<std::pair<int64_t, int64_t>> all;
    for (int64_t i = 0; i < layers * directions; ++i) {
      all.emplace_back(gates() * units, inputs_of(i / directions));
      all.emplace_back(gates() * units, width());
      if (projection) all.emplace_back(projection, units);
    }
    all.insert(all.end(), 2 * layers * directions, {gates() * units, 0});
    return all;
  }

  // Where each of those starts in one vector of all.
  template <class Void>
  std::vector<Void*> PartsIn(Void* flat) const {
    using Byte = std::conditional_t<std::is_const_v<Void>, const char, char>;
    std::vector<Void*> starts;
    for (const auto& [rows, columns] : parts()) {
      const int64_t bytes = rows * std::max<int64_t>(columns, 1) * SizeOf(dtype);
      starts.push_back(std::exchange(flat, static_cast<Byte*>(flat) + bytes));
    }
    return starts;
  }

  // The elements that one direction of a layer keeps for the backward pass: its gates, its outputs
  // before and after any projection, and its cell states. All but its outputs are of `span` steps.
  int64_t kept_by_direction(int64_t span) const {
    const bool has_cells = cell == Cell::kLstm || cell == Cell::kGru;
    const int64_t of_span = (span + 1) * (gates() + has_cells + (projection > 0)) * units;
    return batch * (of_span + (steps + 1) * width());
  }
  int64_t kept() const { return layers * directions * kept_by_direction(steps); }
};

// The arrays of one kind, such as the inputs or their gradients. `cell` is an LSTM's second state.
template <class Array>
struct RecurrentArrays {
  Array data, state, cell;
};

struct RecurrentPass {
  struct Args {
    const Recurrence& recurrence;
    RecurrentArrays<const void*> inputs;
    std::vector<const void*> parameters;  // as Recurrence::parts lists them
    void* kept;                           // null going forward if nothing is to be kept

    // A backward pass has the outputs' gradients, of which those of the states may be null. Its
    // results are the inputs' gradients.
    RecurrentArrays<const void*> gradients = {};
    RecurrentArrays<Output> results = {};
    Output dparameters = {};
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
