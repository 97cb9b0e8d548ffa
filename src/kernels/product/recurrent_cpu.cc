// The loops over layers and time. All that does not depend on the step before is one large product.
#include "kernels/product/recurrent.h"

#include <algorithm>

#include "cpu/gemm/product.h"
#include "cpu/parallel.h"
#include "dispatch/cpu_kernel.h"
#include "kernels/product/recurrent_cells.h"

namespace mxop {
namespace {

using namespace cpu;
using Kind = Recurrence::Cell;

// One direction of one layer, within the parameters or their gradient.
template <class T>
struct Weights {
  template <class Void>
  Weights(const Recurrence& r, const std::vector<Void*>& parts, int64_t index) {
    const int64_t gates = r.gates() * r.units, each = r.projection ? 3 : 2;
    const auto part = [&](int64_t k) { return static_cast<T*>(parts[k]); };
    input = {part(each * index), gates, r.inputs_of(index / r.directions)};
    recurrent = {part(each * index + 1), gates, r.width()};
    projection = {part(each * index + 2), r.projection, r.units};
    input_bias = part(each * r.layers * r.directions + 2 * index);
    recurrent_bias = part(each * r.layers * r.directions + 2 * index + 1);
  }

  Matrix<T> input, recurrent, projection;
  T *input_bias, *recurrent_bias;
};

template <class T>
void Put(const Output& out, int64_t offset, const T* values, int64_t count) {
  for (int64_t i = 0; i < count; ++i) out.Put(offset + i, values[i]);
}

// Calls work(row) for each row, on as many threads as so many elements in each are worth.
template <class Work>
void ForEachRow(int64_t rows, int64_t elements, int threads, Work&& work) {
  ParallelFor(rows, ThreadsFor(rows * elements, threads), [&](int64_t row, int64_t end) {
    while (row < end) work(row++);
  });
}

// The steps whose gates and cells are held at once. Without a backward pass, that is only so many
// that their inputs make an efficient product.
int64_t SpanOf(const RecurrentPass::Args& args) {
  constexpr int64_t kRows = 1024;
  const Recurrence& r = args.recurrence;
  return args.kept ? r.steps : DivideUp(r.steps, DivideUp(r.steps * r.batch, kRows));
}

// One direction of one layer. Its matrices have a row for each sequence at each step. Those of a
// span of steps are used again for the next.
template <class T>
class Direction {
 public:
  Direction(const RecurrentPass::Args& args, int64_t index, T* kept, const Context& outer)
      : args_(args), index_(index), context_(outer.Nested()) {
    const auto take = [&](int64_t rows, int64_t columns) {
      return Matrix<T>{std::exchange(kept, kept + (rows + batch_) * columns), rows, columns};
    };
    gates_ = take(span_rows_, r_.gates() * r_.units), outputs_ = take(rows_, r_.width());
    unprojected_ = take(span_rows_, r_.projection ? r_.units : 0);
    cells_ = take(span_rows_, is_lstm_ || is_gru_ ? r_.units : 0);
  }

  // Of a sequence at a step, or null beyond its length.
  const T* OutputAt(int64_t row) const {
    return HasEnded(row / batch_, row % batch_) ? nullptr : outputs_.At(row + own_);
  }

  void Forward(const Matrix<const T>& x) {
    const int64_t gates = gates_.columns;
    std::vector<T> bias(w_.input_bias, w_.input_bias + gates);
    for (int64_t i = 0; !is_gru_ && i < gates; ++i) bias[i] += w_.recurrent_bias[i];
    const int64_t first = is_reversed_ ? rows_ : 0, last = rows_ - first;
    std::copy_n(StateIn(args_.inputs.state, outputs_), batch_ * r_.width(), outputs_.At(first));
    if (is_lstm_)
      std::copy_n(StateIn(args_.inputs.cell, cells_), batch_ * r_.units, CellsAt(first));

    const Matrix<T> apart = Allocate(batch_, is_gru_ ? gates : 0);
    Gemm<T> recur = Repeated(w_.recurrent.Transposed());
    Gemm<T> project = Repeated(w_.projection.Transposed());
    for (int64_t count = 0; count < r_.steps; ++count) {
      const int64_t step = is_reversed_ ? r_.steps - 1 - count : count, top = step * batch_;
      const int64_t within = top % span_rows_;
      if (count == 0 || within == (is_reversed_ ? span_rows_ - batch_ : 0)) {
        const int64_t rows = std::min(span_rows_, rows_ - (top - within));
        MultiplyOnce({x.Rows(top - within, rows),
                      w_.input.Transposed(),
                      gates_.Rows(0, rows),
                      {bias.data(), rows, gates, 0}});
      }
      recur.a = outputs_.Rows(top + before_, batch_);
      recur.addend = recur.c = is_gru_ ? apart : gates_.Rows(within, batch_);
      if (is_gru_) recur.addend = {w_.recurrent_bias, batch_, gates, 0};
      Multiply(recur, threads());
      ForEachRow(batch_, kCellCost * gates, threads(), [&](int64_t sequence) {
        CellRow<T> row = RowAt(top + sequence);
        row.recurrent = apart.At(sequence);
        if (!HasEnded(step, sequence)) return kCells<T, false>[int(r_.cell)](r_, row);
        std::fill_n(row.output, r_.units, 0);
        if (is_lstm_) std::copy_n(row.last_cell, r_.units, row.cell);
      });
      project.a = unprojected_.Rows(within, batch_), project.c = outputs_.Rows(top + own_, batch_);
      if (r_.projection) Multiply(project, threads());
      for (int64_t sequence = 0; sequence < batch_; ++sequence) {
        if (!HasEnded(step, sequence)) continue;
        std::copy_n(recur.a.At(sequence), r_.width(), project.c.At(sequence));
      }
    }
    PutState(args_.results.state, outputs_.Rows(last, batch_));
    PutState(args_.results.cell, {CellsAt(last), batch_, cells_.columns});
  }

  // dy has this direction's columns. dx has no data if it is not wanted.
  void Backward(const Matrix<const T>& x, const Matrix<const T>& dy, const Matrix<T>& dx,
                bool adds_to_dx) {
    const int64_t gates = gates_.columns, width = r_.width();
    const Matrix<T> dgates = Allocate(rows_, gates);
    const Matrix<T> drecurrent = is_gru_ ? Allocate(rows_, gates) : dgates;
    const Matrix<T> dprojected = Allocate(rows_, r_.projection);
    const Matrix<T> dunprojected = Allocate(batch_, unprojected_.columns);
    const Matrix<T> dstate = GradientOfState(args_.gradients.state, width);
    const Matrix<T> dcell = GradientOfState(args_.gradients.cell, is_lstm_ ? r_.units : 0);
    Gemm<T> recur = Repeated(w_.recurrent), project = Repeated(w_.projection);
    recur.addend = recur.c = dstate, project.c = dunprojected;
    for (int64_t count = 0; count < r_.steps; ++count) {
      const int64_t step = is_reversed_ ? count : r_.steps - 1 - count, top = step * batch_;
      const auto add_dy = [&](int64_t sequence) {
        const T* const terms = dy.At(top + sequence);
        T* const sums = dstate.At(sequence);
        for (int64_t i = 0; i < width; ++i) sums[i] += terms[i];
      };
      if (r_.projection) {
        std::fill_n(dprojected.At(top), batch_ * width, 0);
        for (int64_t sequence = 0; sequence < batch_; ++sequence) {
          if (HasEnded(step, sequence)) continue;
          add_dy(sequence);
          std::swap_ranges(dstate.At(sequence), dstate.At(sequence + 1),
                           dprojected.At(top + sequence));
        }
        project.a = dprojected.Rows(top, batch_);
        Multiply(project, threads());
      }
      ForEachRow(batch_, kCellCost * gates, threads(), [&](int64_t sequence) {
        CellRow<T> row = RowAt(top + sequence);
        row.doutput = (r_.projection ? dunprojected : dstate).At(sequence);
        row.dcell = dcell.At(sequence);
        row.dgates = dgates.At(top + sequence), row.drecurrent = drecurrent.At(top + sequence);
        if (HasEnded(step, sequence)) {
          for (T* zeros : {row.dgates, row.drecurrent}) std::fill_n(zeros, gates, 0);
          return;
        }
        if (!r_.projection) add_dy(sequence);
        kCells<T, true>[int(r_.cell)](r_, row);
      });
      recur.a = drecurrent.Rows(top, batch_);
      Multiply(recur, threads());
    }
    PutState(args_.results.state, dstate), PutState(args_.results.cell, dcell);
    if (dx.data) MultiplyInto(dx, adds_to_dx, dgates, w_.input);
    if (!args_.dparameters.wanted()) return;

    const Weights<T> dw(r_, r_.PartsIn(args_.dparameters.data), index_);
    const bool adds = args_.dparameters.adds();
    MultiplyInto(dw.input, adds, dgates.Transposed(), x);
    MultiplyInto(dw.recurrent, adds, drecurrent.Transposed(), outputs_.Rows(before_, rows_));
    if (r_.projection) MultiplyInto(dw.projection, adds, dprojected.Transposed(), unprojected_);
    const T one = 1;
    MultiplyInto({dw.input_bias, 1, gates}, adds, {&one, 1, rows_, 0, 0}, dgates);
    MultiplyInto({dw.recurrent_bias, 1, gates}, adds, {&one, 1, rows_, 0, 0}, drecurrent);
  }

 private:
  static constexpr int64_t kCellCost = 6;  // for each gate, in elements that are only copied

  int threads() const { return context_.threads; }

  bool HasEnded(int64_t step, int64_t sequence) const {
    return !r_.lengths.empty() && step >= r_.lengths[sequence];
  }

  Matrix<T> Allocate(int64_t rows, int64_t columns) {
    return {columns ? context_.Allocate<T>(rows * columns) : nullptr, rows, columns};
  }

  // A product with these weights at each step.
  Gemm<T> Repeated(const Matrix<const T>& weights) {
    Gemm<T> product{{}, weights, {}};
    if (r_.steps <= 2 || weights.rows * weights.columns == 0) return product;
    product.in_bfloat16 = r_.in_bfloat16;
    product.packed_b = Pack(weights, r_.in_bfloat16, context_);
    return product;
  }

  void MultiplyOnce(Gemm<T> product) const {
    product.in_bfloat16 = r_.in_bfloat16 && product.RepaysRounding();
    Multiply(product, threads());
  }

  void MultiplyInto(const Matrix<T>& c, bool adds, const Matrix<const T>& a,
                    const Matrix<const T>& b) const {
    MultiplyOnce({a, b, c, adds ? c : Matrix<T>()});
  }

  const T* StateIn(const void* states, const Matrix<T>& like) const {
    return static_cast<const T*>(states) + index_ * batch_ * like.columns;
  }

  Matrix<T> GradientOfState(const void* given, int64_t columns) {
    const Matrix<T> own = Allocate(batch_, columns);
    given ? std::copy_n(StateIn(given, own), batch_ * columns, own.data)
          : std::fill_n(own.data, batch_ * columns, 0);
    return own;
  }

  void PutState(const Output& out, const Matrix<T>& state) const {
    if (out.wanted()) Put(out, index_ * batch_ * state.columns, state.data, batch_ * state.columns);
  }

  T* CellsAt(int64_t row) const { return cells_.At(row % (span_rows_ + batch_)); }

  CellRow<T> RowAt(int64_t row) const {
    CellRow<T> values{};
    values.gates = gates_.At(row % span_rows_);
    values.last_output = outputs_.At(row + before_), values.last_cell = CellsAt(row + before_);
    values.output = r_.projection ? unprojected_.At(row % span_rows_) : outputs_.At(row + own_);
    values.cell = CellsAt(row + own_);
    return values;
  }

  const RecurrentPass::Args& args_;
  const Recurrence& r_ = args_.recurrence;
  const int64_t index_, batch_ = r_.batch, rows_ = r_.steps * batch_;
  const int64_t span_rows_ = SpanOf(args_) * batch_;
  Context context_;
  const Weights<const T> w_{r_, args_.parameters, index_};
  const bool is_lstm_ = r_.cell == Kind::kLstm, is_gru_ = r_.cell == Kind::kGru;
  const bool is_reversed_ = index_ % r_.directions;
  // Outputs and cells have one more step, for the initial state. A row's own values, and those of
  // the step before it, are so many rows further on.
  const int64_t own_ = is_reversed_ ? 0 : batch_, before_ = batch_ - own_;
  Matrix<T> gates_, outputs_, unprojected_, cells_;
};

template <class T>
class Layers {
 public:
  Layers(const RecurrentPass::Args& args, Context& context)
      : args_(args),
        context_(context),
        kept_(args.kept ? static_cast<T*>(args.kept)
                        : context.Allocate<T>(r_.directions * of_direction_)) {}

  void Forward() {
    T* const between = r_.layers > 1 ? context_.Allocate<T>(rows_ * width_) : nullptr;
    Matrix<const T> x = Data();
    for (int64_t layer = 0; layer < r_.layers; ++layer, x = {between, rows_, width_}) {
      for (int64_t side = 0; side < r_.directions; ++side) DirectionOf(layer, side).Forward(x);
      Gather(layer, layer + 1 < r_.layers ? Output{between, Request::kWrite} : args_.results.data);
    }
  }

  void Backward() {
    T* const memory = r_.layers > 1 ? context_.Allocate<T>(3 * rows_ * width_) : nullptr;
    Matrix<const T> dy{static_cast<const T*>(args_.gradients.data), rows_, width_};
    for (int64_t layer = r_.layers - 1; layer >= 0; --layer) {
      if (layer) Gather(layer - 1, {memory, Request::kWrite});
      const Matrix<const T> x = layer ? Matrix<const T>{memory, rows_, width_} : Data();
      const Output out = layer ? Output{memory + (1 + layer % 2) * rows_ * width_, Request::kWrite}
                               : args_.results.data;
      const Matrix<T> dx{out.wanted() ? static_cast<T*>(out.data) : nullptr, rows_, x.columns};
      for (int64_t side = 0; side < r_.directions; ++side) {
        DirectionOf(layer, side)
            .Backward(x, dy.Columns(side * r_.width(), r_.width()), dx, side || out.adds());
      }
      if (layer) Drop(layer - 1, dx.data);
      dy = dx;
    }
  }

 private:
  Direction<T> DirectionOf(int64_t layer, int64_t side) const {
    const int64_t index = layer * r_.directions + side;
    return {args_, index, kept_ + (args_.kept ? index : side) * of_direction_, context_};
  }

  // Padding may hold NaN, which even a product with zero would spread.
  Matrix<const T> Data() {
    const Matrix<const T> x{static_cast<const T*>(args_.inputs.data), rows_, r_.inputs};
    if (r_.lengths.empty()) return x;
    const Matrix<T> copy{context_.Allocate<T>(rows_ * r_.inputs), rows_, r_.inputs};
    for (int64_t row = 0; row < rows_; ++row) {
      row / r_.batch < r_.lengths[row % r_.batch] ? std::copy_n(x.At(row), x.columns, copy.At(row))
                                                  : std::fill_n(copy.At(row), x.columns, 0);
    }
    return copy;
  }

  // A layer's outputs, with the directions side by side.
  void Gather(int64_t layer, const Output& out) const {
    const std::vector<T> zeros(r_.width());
    for (int64_t side = 0; side < r_.directions && out.wanted(); ++side) {
      const Direction<T> direction = DirectionOf(layer, side);
      ForEachRow(rows_, r_.width(), context_.threads, [&](int64_t row) {
        const T* const own = direction.OutputAt(row);
        Put(out, row * width_ + side * r_.width(), own ? own : zeros.data(), r_.width());
      });
    }
    if (layer + 1 < r_.layers) Drop(layer, static_cast<T*>(out.data));
  }

  // The mask is a hash of each element's place, so the backward pass needs only the seed.
  void Drop(int64_t layer, T* values) const {
    if (r_.dropout == 0) return;
    const auto mix = [](uint32_t bits) MXOP_INLINE_LAMBDA {
      bits = (bits ^ bits >> 16) * 0x85ebca6b;
      bits = (bits ^ bits >> 13) * 0xc2b2ae35;
      return bits ^ bits >> 16;
    };
    const uint32_t limit = (1 - r_.dropout) * (1 << 24), columns = width_, second = r_.seed >> 32;
    const T scale = limit ? 1 / (1 - r_.dropout) : 0;
    ForEachRow(rows_, width_, context_.threads, [&](int64_t row) {
      const uint32_t key = mix(r_.seed + (layer * rows_ + row) * 0x9e3779b9);
      T* const own = values + row * columns;
      for (uint32_t i = 0; i < columns; ++i) {
        own[i] *= mix(key ^ mix(second + i)) >> 8 < limit ? scale : 0;
      }
    });
  }

  const RecurrentPass::Args& args_;
  const Recurrence& r_ = args_.recurrence;
  const int64_t rows_ = r_.steps * r_.batch, width_ = r_.directions * r_.width();
  const int64_t of_direction_ = r_.kept_by_direction(SpanOf(args_));
  Context& context_;
  T* const kept_;
};

template <class T>
void RunPass(const RecurrentPass::Args& args, Context& context) {
  Layers<T> layers(args, context);
  args.gradients.data ? layers.Backward() : layers.Forward();
}

}  // namespace

void RecurrentPass::Run(const Args& args, cpu::Context& context) {
  (args.recurrence.dtype == DType::kFloat32 ? RunPass<float> : RunPass<double>)(args, context);
}

MXOP_CPU_KERNEL(RecurrentPass);

}  // namespace mxop
