#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <array>

namespace mxop::cpu {
namespace {

// Left to itself, GCC moves the sums from register to register, and then has to spill some.
template <class V>
MXOP_INLINE V AddProduct(V sum, V a, V b) {
#ifdef __FMA__
  if constexpr (sizeof(a[0]) == sizeof(float)) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  return sum + a * b;
}

// Takes `count` tiles of kRows, from the row `first` on.
template <class T, int kRows, int kVectors>
void MultiplyTiles(const TileProduct<T>& product, int64_t first, int64_t count) {
  const auto& [a, whole_b, c, vectors, adds, ahead, finish] = product;
  const auto each = [](auto visit) MXOP_INLINE_LAMBDA {
    Unrolled<kRows * kVectors>([&](int n)
                                   MXOP_INLINE_LAMBDA { visit(n / kVectors, n % kVectors); });
  };
  const int64_t *const last = a.columns + a.column_count, b_step = whole_b.row_step;
  for (int64_t row = first; count--; row += kRows) {
    const auto at = [&](const auto& matrix, int i, int j) MXOP_INLINE_LAMBDA {
      return matrix.data + (row + i) * matrix.row_step + j * matrix.vector_step;
    };
    const T* rows[kRows];
    Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA { rows[i] = a.data + a.rows[row + i]; });
    // The processor does not foresee the rows of A in a blocked image, of which two share a line.
    const int64_t to_next_tile = a.rows[row + kRows < a.row_count ? row + kRows : 0] - a.rows[row];
    const VectorRows<T>& out = finish ? finish->out : c;
    each([&](int i, int j) MXOP_INLINE_LAMBDA {
      if ((i + j) % 2) __builtin_prefetch(at(out, i, j));
    });
    const T* b = whole_b.data;
    Prefetcher::Piece piece =
        ahead ? ahead->Take(a.column_count / kTermsInAStep) : Prefetcher::Piece::Idle(b);
    const int64_t* column = a.columns;
    for (bool has_sums = adds;; has_sums = true) {
      Vec<T> sums[kRows][kVectors];
      each([&](int i, int j) MXOP_INLINE_LAMBDA { sums[i][j] = Vec<T>{}; });
      const auto add_terms = [&](int64_t offset) MXOP_INLINE_LAMBDA {
        Vec<T> of_b[kVectors];
        Unrolled<kVectors>([&](int j) MXOP_INLINE_LAMBDA { of_b[j] = Load<T>(b + j * kLanes<T>); });
        b += b_step;
        each([&](int i, int j) MXOP_INLINE_LAMBDA {
          sums[i][j] = AddProduct(sums[i][j], Broadcast(rows[i][offset]), of_b[j]);
        });
      };
      const int64_t* const end = column + std::min(last - column, a.terms_in_a_sum);
      for (; end - column >= kTermsInAStep; column += kTermsInAStep) {
        piece.Step();
        const int64_t below = *column + to_next_tile;
        Unrolled<kRows / 2>(
            [&](int i) MXOP_INLINE_LAMBDA { __builtin_prefetch(rows[2 * i + 1] + below); });
        Unrolled<kTermsInAStep>([&](int k) MXOP_INLINE_LAMBDA { add_terms(column[k]); });
      }
      for (; column < end; ++column) add_terms(*column);
      const VectorRows<T> own_c = c;
      if (has_sums)
        each([&](int i, int j) MXOP_INLINE_LAMBDA { sums[i][j] += Load<T>(at(own_c, i, j)); });
      if (column == last && finish) {
        const Finish<T>& f = *finish;
        each([&](int i, int j)
                 MXOP_INLINE_LAMBDA { sums[i][j] = sums[i][j] * f.scale[j] + f.shift[j]; });
        if (f.addend.data)
          each([&](int i, int j) MXOP_INLINE_LAMBDA { sums[i][j] += Load<T>(at(f.addend, i, j)); });
        if (f.nan_is_low)
          each([&](int i, int j)
                   MXOP_INLINE_LAMBDA { sums[i][j] = sums[i][j] > f.low ? sums[i][j] : f.low; });
        if (f.clips)
          each([&](int i, int j)
                   MXOP_INLINE_LAMBDA { sums[i][j] = Clip(sums[i][j], f.low, f.high); });
        if (f.leaks)
          each([&](int i, int j) MXOP_INLINE_LAMBDA { sums[i][j] = Leak(sums[i][j], f.slope[j]); });
      }
      const VectorRows<T> to = column == last ? out : own_c;
      each([&](int i, int j) MXOP_INLINE_LAMBDA { Store<T>(at(to, i, j), sums[i][j]); });
      if (column == last) break;
    }
  }
}

// For each count of vectors, and within that for each count of rows.
template <class T, int... kIndex>
constexpr auto ByShape(std::integer_sequence<int, kIndex...>) {
  return std::array{MultiplyTiles<T, kIndex % kTileRows + 1, kIndex / kTileRows + 1>...};
}

}  // namespace

template <class T>
void Multiply(const TileProduct<T>& product) {
  static constexpr auto kAll =
      ByShape<T>(std::make_integer_sequence<int, kMostVectors * kTileRows>());
  const auto* by_rows = &kAll[(product.vectors - 1) * kTileRows];
  // A tile of under four rows waits for its own sums, so the last two tiles share their rows.
  const int64_t rows = product.a.row_count, rest = rows % kTileRows;
  const int64_t whole = rows / kTileRows - (rest && rows > kTileRows);
  if (whole) by_rows[kTileRows - 1](product, 0, whole);
  for (int64_t row = whole * kTileRows, count; row < rows; row += count) {
    count = rows - row > kTileRows ? (rows - row + 1) / 2 : rows - row;
    by_rows[count - 1](product, row, 1);
  }
}

template void Multiply(const TileProduct<float>&);
template void Multiply(const TileProduct<double>&);

}  // namespace mxop::cpu
