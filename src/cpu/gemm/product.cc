#include "cpu/gemm/product.h"

#include "cpu/gemm/gemm.h"
#include "cpu/gemm/pairs.h"
#include "cpu/strided/move.h"

namespace mxop::cpu {
namespace {

// A block of A stays in the second cache. The panels of a block of B are kept for the other blocks.
constexpr int64_t kBlockRows = 24 * kTileRows, kBlockColumns = 1024;
constexpr int64_t kParallelMultiplications = 1 << 17, kTaskMultiplications = 1 << 26;

template <class T>
constexpr int64_t kPanelWidth = kMostVectors * kLanes<T>;

template <class T>
void Copy(const Matrix<const T>& from, const Matrix<T>& to) {
  Move<T, T>(PatchOf(to.data, to.row_step, to.column_step),
             PatchOf(from.data, from.row_step, from.column_step), from.rows, from.columns);
}

// The lanes beyond the last column are zeros, since leftovers could be slow denormals.
template <class T>
void PackPanel(const Matrix<const T>& b, T scale, T* panel) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  for (int64_t row = 0; b.columns % kLanes<T> && row < b.rows; ++row) {
    Store<T>(panel + row * kWidth + b.columns / kLanes<T> * kLanes<T>, Vec<T>{});
  }
  Copy<T>(b, {panel, b.rows, b.columns, kWidth});
  for (int64_t i = 0; scale != 1 && i < b.rows * kWidth; i += kWidth) {
    for (int64_t j = i; j < i + b.columns; j += kLanes<T>) {
      Store<T>(panel + j, Load<T>(panel + j) * scale);
    }
  }
}

// Its columns are the terms. The pairs lie as they do: along the rows, or else along the columns.
template <class T>
void PairColumns(const Matrix<const T>& from, T scale, const Matrix<T>& to) {
  if constexpr (kHasPairs && std::is_same_v<T, float>) {
    for (int64_t row = 0; from.column_step == 1 && row < from.rows; ++row) {
      ForEachVector<T>(to.columns, [&](int64_t k, auto extent) MXOP_INLINE_LAMBDA {
        __builtin_prefetch(from.At(row + 4, 2 * k)),
            __builtin_prefetch(from.At(row + 4, 2 * k + 16));
        Store<T>(to.At(row, k), LoadPairs(from.At(row, 2 * k), from.columns - 2 * k, scale),
                 extent);
      });
    }
    for (int64_t k = 0; from.column_step != 1 && k < from.columns; k += 2) {
      // The processor does not foresee such short runs.
      for (int64_t i = 0; i < from.rows + 16; i += 16)
        __builtin_prefetch(from.At(i, k + 8)), __builtin_prefetch(from.At(i, k + 9));
      const T* const second = k + 1 < from.columns ? from.At(0, k + 1) : nullptr;
      PairRuns(from.At(0, k), second, from.rows, to.At(0, k / 2), scale);
    }
  }
}

template <class T>
void PackPairs(const Matrix<const T>& b, T scale, T* panel) {
  constexpr int64_t kWidth = kPanelWidth<T>, kPairs = 4 * kLanes<T>;
  if (b.row_step != 1) {
    return PairColumns<T>(b.Transposed(), scale,
                          {panel, b.columns, DivideUp(b.rows, 2), 1, kWidth});
  }
  alignas(64) T turned[kWidth * kPairs];
  for (int64_t k = 0; k < b.rows; k += 2 * kPairs) {
    const int64_t terms = std::min(2 * kPairs, b.rows - k);
    const Matrix<T> pairs{turned, b.columns, DivideUp(terms, 2), kPairs};
    PairColumns<T>(b.Rows(k, terms).Transposed(), scale, pairs);
    PackPanel<T>(pairs.Transposed(), 1, panel + k / 2 * kWidth);
  }
}

// One thread's share of a product: some rows and columns of some of its batch.
template <class T>
class Share {
 public:
  Share(const Gemm<T>& product, Range rows, Range columns)
      : p_(product), rows_(rows), columns_(columns) {
    thread_local std::vector<Vec<T>> memory;
    const int64_t panels = depth_ * (keeps_b_ ? kBlockColumns : kWidth);
    const size_t size = DivideUp(panels + height_ * (kWidth + depth_), kLanes<T>);
    if (memory.size() < size) memory.resize(size);
    panels_ = reinterpret_cast<T*>(memory.data());
    tile_ = panels_ + panels;
    const bool has_rows = p_.a.column_step == 1;
    block_ = {tile_ + height_ * kWidth, 0, 0, has_rows ? depth_ : 1, has_rows ? 1 : height_};
    const Matrix<const T> a = copies_a_ ? block_ : p_.a;
    for (int64_t i = 0; i < height_; ++i) row_offsets_[i] = i * a.row_step;
    for (int64_t k = 0; k < depth_; ++k) column_offsets_[k] = k * a.column_step;
  }

  void Run(int64_t item) {
    Gemm<T> p = p_;
    p.a.data += item * p.a.batch_step, p.b.data += item * p.b.batch_step;
    p.c.data += item * p.c.batch_step;
    if (p.addend.data) p.addend.data += item * p.addend.batch_step;
    const int64_t width = keeps_b_ ? kBlockColumns : columns_.size();
    for (int64_t column = columns_.begin; column < columns_.end; column += width) {
      for (int64_t k = 0; k < p.a.columns; k += terms_) {
        for (int64_t row = rows_.begin; row < rows_.end; row += height_) {
          MultiplyBlocks(p, row, k, {column, std::min(column + width, columns_.end)});
        }
      }
    }
  }

 private:
  static constexpr int64_t kWidth = kPanelWidth<T>;

  void MultiplyBlocks(const Gemm<T>& p, int64_t row, int64_t k, Range columns) {
    const int64_t height = std::min(height_, rows_.end - row);
    const int64_t terms = std::min(terms_, p.a.columns - k), depth = DivideUp(terms, per_place_);
    const Matrix<const T> block = p.a.Rows(row, height).Columns(k, terms);
    const Matrix<T> copy = block_.Rows(0, height).Columns(0, depth);
    if (p.in_bfloat16) {
      PairColumns<T>(block, 1, copy);
    } else if (copies_a_) {
      block.column_step == 1 ? Copy<T>(block, copy)
                             : Copy<T>(block.Transposed(), copy.Transposed());
    }
    const IndexedMatrix<T> a{
        copies_a_ ? copy.data : block.data, row_offsets_, height, column_offsets_, depth, depth};
    for (int64_t column = columns.begin; column < columns.end; column += kWidth) {
      const int64_t width = std::min(kWidth, columns.end - column);
      const Matrix<T> c = p.c.Rows(row, height).Columns(column, width);
      Matrix<const T> addend = k ? c : Matrix<T>();
      if (!k && p.addend.data) addend = p.addend.Rows(row, height).Columns(column, width);
      const Matrix<const T> b = p.b.Rows(k, terms).Columns(column, width);
      // Few rows of A would not repay a copy of B, and short rows of B need none.
      const bool suits = height_ <= 2 * kTileRows || b.row_step * depth * sizeof(T) <= kPanelBytes;
      if (p.packed_b) {
        const int64_t all = DivideUp(p.b.rows, per_place_);
        const T* const panel = p.packed_b + column * all + k / per_place_ * kWidth;
        MultiplyPanel(a, panel, kWidth, c, addend, panel + all * kWidth);
      } else if (suits && !p.in_bfloat16 && b.column_step == 1 && width % kLanes<T> == 0 &&
                 p.scale == 1) {
        MultiplyPanel(a, b.data, b.row_step, c, addend, nullptr);
      } else {
        T* const panel = panels_ + (keeps_b_ ? (column - columns.begin) * depth : 0);
        if (row == rows_.begin) (p.in_bfloat16 ? PackPairs<T> : PackPanel<T>)(b, p.scale, panel);
        MultiplyPanel(a, panel, kWidth, c, addend, keeps_b_ ? panel + depth * kWidth : nullptr);
      }
    }
  }

  void MultiplyPanel(const IndexedMatrix<T>& a, const T* b, int64_t b_step, const Matrix<T>& c,
                     const Matrix<const T>& addend, const T* next_panel) {
    const bool is_in_vectors = c.column_step == 1 && c.columns % kLanes<T> == 0;
    const Matrix<T> to = is_in_vectors ? c : Matrix<T>{tile_, c.rows, c.columns, kWidth};
    if (addend.data && addend.data != to.data) {
      is_in_vectors ? Copy(addend, to) : PackPanel<T>(addend, 1, tile_);
    }
    Prefetcher ahead(next_panel, 1, a.column_count * kWidth * sizeof(T), 0,
                     StepsOf(a.row_count, a.column_count));
    TileProduct<T> product{a,
                           {b, b_step},
                           {to.data, to.row_step, kLanes<T>},
                           int(DivideUp(c.columns, kLanes<T>)),
                           addend.data != nullptr,
                           next_panel ? &ahead : nullptr};
    product.has_pairs = p_.in_bfloat16;
    Multiply(product);
    if (!is_in_vectors) Copy<T>(to, c);
  }

  const Gemm<T>& p_;
  const Range rows_, columns_;
  const int64_t height_ = EvenPart(rows_.size(), kBlockRows, kTileRows);
  // The terms that take one float's place, and the places and the terms of a block.
  const int64_t per_place_ = 1 + p_.in_bfloat16;
  const int64_t depth_ = EvenPart(DivideUp(p_.a.columns, per_place_), kMostDepth, kTermsInAStep);
  const int64_t terms_ = depth_ * per_place_;
  // Long steps between its columns would fall on few of the cache's sets, and so would rows that
  // are whole pages apart.
  const bool copies_a_ = p_.in_bfloat16 ||
                         (p_.a.column_step > kBlockRows && columns_.size() > kWidth) ||
                         (p_.a.row_step * sizeof(T) % 4096 == 0 && columns_.size() >= 8 * kWidth);
  const bool keeps_b_ = rows_.size() > height_ && !p_.packed_b;
  T *panels_, *tile_;
  Matrix<T> block_;  // for a copy of A
  int64_t row_offsets_[kBlockRows], column_offsets_[kMostDepth];
};

// In halves of a cycle, roughly. Rows of B and C that are not dense have to be transposed.
template <class T>
int64_t Cost(const Gemm<T>& p) {
  const auto of_transposing = [](const Matrix<const T>& matrix) {
    const bool has_squares = std::min(matrix.rows, matrix.columns) >= kLanes<T>;
    return matrix.column_step == 1 ? 0 : matrix.rows * matrix.columns * (has_squares ? 1 : 3);
  };
  const int64_t vectors = DivideUp(p.c.columns, kLanes<T>);
  return std::max<int64_t>(p.c.rows, 4) * p.a.columns * (vectors + (vectors == 1)) +
         of_transposing(p.b) + of_transposing(p.c) * 2 * DivideUp(p.a.columns, kMostDepth);
}

}  // namespace

template <class T>
const T* Pack(const Matrix<const T>& b, bool in_bfloat16, Context& context) {
  constexpr int64_t kWidth = kPanelWidth<T>;
  const int64_t depth = DivideUp(b.rows, 1 + in_bfloat16);
  T* const packed = context.Allocate<T>(depth * RoundUp(b.columns, kWidth));
  const int threads = ThreadsFor(b.rows * b.columns, context.threads);
  ParallelFor(DivideUp(b.columns, kWidth), threads, [&](int64_t panel, int64_t end) {
    for (int64_t column = panel * kWidth; column < end * kWidth; column += kWidth) {
      (in_bfloat16 ? PackPairs<T>
                   : PackPanel<T>)(b.Columns(column, std::min(kWidth, b.columns - column)), 1,
                                   packed + column * depth);
    }
  });
  return packed;
}

// How it is shared out changes no sum's order.
template <class T>
void Multiply(const Gemm<T>& given, int threads) {
  Gemm<T> turned = given;
  turned.a = given.b.Transposed(), turned.b = given.a.Transposed();
  turned.c = given.c.Transposed(), turned.addend = given.addend.Transposed();
  const Gemm<T>& p = !given.packed_b && Cost(turned) < Cost(given) ? turned : given;
  const int64_t rows = p.c.rows, panels = DivideUp(p.c.columns, kPanelWidth<T>);
  const int64_t work =
      p.batch * std::max<int64_t>(rows, 4) * RoundUp(p.c.columns, kLanes<T>) * p.a.columns;
  if (work < kParallelMultiplications) threads = 1;
  // Several tasks for each thread, if each is worth the operands that it then has to copy again.
  const int64_t least = p.packed_b ? kTaskMultiplications / 64 : kTaskMultiplications;
  const int64_t tasks =
      threads > 1 ? threads * std::clamp<int64_t>(work / threads / least, 1, 8) : 1;
  const int64_t parts = p.batch >= 4 * threads || p.batch % tasks == 0 ? 1 : tasks;
  const int64_t down = PartsOfRows(rows, panels, parts);
  const int64_t slices = std::min<int64_t>(p.batch, threads > 1 ? 4 * threads : 1);  // of the batch
  ForEachTask(slices * parts, threads, [&](int64_t task, int) {
    const int64_t part = task % parts;
    const Range own_rows = Range::Part(rows, down, part % down);
    const Range own = Range::Part(panels, parts / down, part / down);
    if (!own_rows.size() || !own.size()) return;
    Share<T> share(p, own_rows,
                   {own.begin * kPanelWidth<T>, std::min(own.end * kPanelWidth<T>, p.c.columns)});
    const Range items = Range::Part(p.batch, slices, task / parts);
    for (int64_t item = items.begin; item < items.end; ++item) share.Run(item);
  });
}

template const float* Pack(const Matrix<const float>&, bool, Context&);
template const double* Pack(const Matrix<const double>&, bool, Context&);
template void Multiply(const Gemm<float>&, int);
template void Multiply(const Gemm<double>&, int);

}  // namespace mxop::cpu
