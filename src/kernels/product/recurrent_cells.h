// One step of each recurrent cell, and its gradient, for one vector of units.
#pragma once

#include "cpu/activations.h"
#include "kernels/product/recurrent.h"

namespace mxop::cpu {

// One sequence's values at one step. A row of gates holds all the units of each gate in turn.
template <class T>
struct CellRow {
  T* gates;  // they come as the products with the weights, and are kept after their activations
  const T* last_output;
  const T* last_cell;
  T* output;
  T* cell;  // an LSTM's state. A GRU keeps here what its reset gate multiplies

  const T* recurrent;  // a GRU's products with its last output, which it takes apart from `gates`

  // Going backward. The first two come as this step's, and become the last step's but for what
  // passes through the weights.
  T *doutput, *dcell, *dgates, *drecurrent;
};

template <class T, Recurrence::Cell kCell>
struct Cell {
  using V = Vec<T>;
  using Kind = Recurrence::Cell;

  template <class Extent>
  MXOP_INLINE void Forward(const CellRow<T>& row, int64_t unit, Extent extent) const {
    const auto get = [&](const T* from, int gate = 0)
                         MXOP_INLINE_LAMBDA { return Load<T>(from + gate * units + unit, extent); };
    const auto put = [&](V value, T* to, int gate = 0) MXOP_INLINE_LAMBDA {
      Store<T>(to + gate * units + unit, value, extent);
      return value;
    };
    T* const gates = row.gates;
    // All loads come first. With few units, one would wait for any store to the gate before it.
    if constexpr (kCell == Kind::kLstm) {
      const V input = Sigmoid(get(gates, 0)), forget = Sigmoid(get(gates, 1));
      const V fresh = Tanh(get(gates, 2)), output = Sigmoid(get(gates, 3));
      V cell = forget * get(row.last_cell) + input * fresh;
      put(input, gates, 0), put(forget, gates, 1), put(fresh, gates, 2), put(output, gates, 3);
      if (clips_nan) cell = cell == cell ? cell : least;
      cell = put(cell < least ? least : cell > most ? most : cell, row.cell);
      put(output * Tanh(cell), row.output);
    } else if constexpr (kCell == Kind::kGru) {
      const V reset = Sigmoid(get(gates, 0) + get(row.recurrent, 0));
      const V update = Sigmoid(get(gates, 1) + get(row.recurrent, 1));
      const V recurrent = get(row.recurrent, 2), last = get(row.last_output);
      const V fresh = Tanh(get(gates, 2) + reset * recurrent);
      put(reset, gates, 0), put(update, gates, 1), put(fresh, gates, 2), put(recurrent, row.cell);
      put((1 - update) * fresh + update * last, row.output);
    } else {
      const V sum = get(gates);
      put(kCell == Kind::kTanh ? Tanh(sum) : sum < 0 ? V{} : sum, row.output);
    }
  }

  template <class Extent>
  MXOP_INLINE void Backward(const CellRow<T>& row, int64_t unit, Extent extent) const {
    const auto get = [&](const T* from, int gate = 0)
                         MXOP_INLINE_LAMBDA { return Load<T>(from + gate * units + unit, extent); };
    const auto put = [&](V value, T* to, int gate = 0) MXOP_INLINE_LAMBDA {
      Store<T>(to + gate * units + unit, value, extent);
      return value;
    };
    const V dy = get(row.doutput);
    put(kCell == Kind::kGru ? dy * get(row.gates, 1) : V{}, row.doutput);
    if constexpr (kCell == Kind::kLstm) {
      const V input = get(row.gates, 0), forget = get(row.gates, 1), fresh = get(row.gates, 2);
      const V output = get(row.gates, 3), cell = get(row.cell), squashed = Tanh(cell);
      V dcell = get(row.dcell) + dy * output * (1 - squashed * squashed);
      dcell = (cell <= least) | (cell >= most) ? V{} : dcell;
      put(dcell * fresh * (input * (1 - input)), row.dgates, 0);
      put(dcell * get(row.last_cell) * (forget * (1 - forget)), row.dgates, 1);
      put(dcell * input * (1 - fresh * fresh), row.dgates, 2);
      put(dy * squashed * (output * (1 - output)), row.dgates, 3);
      put(dcell * forget, row.dcell);
    } else if constexpr (kCell == Kind::kGru) {
      const V reset = get(row.gates, 0), update = get(row.gates, 1), fresh = get(row.gates, 2);
      const V dfresh = put(dy * (1 - update) * (1 - fresh * fresh), row.dgates, 2);
      const V dreset = dfresh * get(row.cell) * (reset * (1 - reset));
      const V dupdate = dy * (get(row.last_output) - fresh) * (update * (1 - update));
      put(put(dreset, row.dgates, 0), row.drecurrent, 0);
      put(put(dupdate, row.dgates, 1), row.drecurrent, 1);
      put(dfresh * reset, row.drecurrent, 2);
    } else {
      const V y = get(row.output);
      put(kCell == Kind::kTanh ? dy * (1 - y * y) : y > 0 ? dy : V{}, row.dgates);
    }
  }

  int64_t units;
  V least, most;
  bool clips_nan;
};

template <class T, Recurrence::Cell kCell, bool kIsBackward>
void RunCell(const Recurrence& recurrence, const CellRow<T>& row) {
  const Cell<T, kCell> cell{recurrence.units, Broadcast(T(recurrence.least)),
                            Broadcast(T(recurrence.most)), recurrence.clips_nan};
  ForEachVector<T>(cell.units, [&](int64_t unit, auto extent) MXOP_INLINE_LAMBDA {
    kIsBackward ? cell.Backward(row, unit, extent) : cell.Forward(row, unit, extent);
  });
}

// In the order of Recurrence::Cell.
template <class T, bool kIsBackward>
constexpr void (*kCells[])(const Recurrence&, const CellRow<T>&) = {
    RunCell<T, Recurrence::Cell::kRelu, kIsBackward>,
    RunCell<T, Recurrence::Cell::kTanh, kIsBackward>,
    RunCell<T, Recurrence::Cell::kLstm, kIsBackward>,
    RunCell<T, Recurrence::Cell::kGru, kIsBackward>};

}  // namespace mxop::cpu
