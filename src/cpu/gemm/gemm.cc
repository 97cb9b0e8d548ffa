#include "cpu/gemm/gemm.h"

#include <algorithm>
#include <array>

#include "cpu/gemm/pairs.h"

namespace mxop::cpu {
namespace {

// Left to itself, GCC moves the sums from register to register, and then has to spill some.
template <bool kPairs, class V>
MXOP_INLINE V AddProduct(V sum, V a, V b) {
  if constexpr (kPairs) return AddProductsOfPairs(sum, a, b);
#ifdef __FMA__
  if constexpr (sizeof(a[0]) == sizeof(float)) {
    asm("vfmadd231ps %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
    return sum;
  }
#endif
  return sum + a * b;
}

// Which operand has a table of its rows.
enum Table { kNeither, kOfB, kOfC };

// The sums of kRows rows of C, from `row` on. They stay in registers, as all of this is inlined.
template <class T, int kRows, int kVectors, Table kTable>
struct Tile {
  template <class Visit>
  static MXOP_INLINE void ForEach(Visit visit) {
    Unrolled<kRows * kVectors>([&](int n)
                                   MXOP_INLINE_LAMBDA { visit(n / kVectors, n % kVectors); });
  }

  // Each sum becomes change(sum, i, j).
  template <class Change>
  MXOP_INLINE void Update(Change change) {
    ForEach([&](int i, int j) MXOP_INLINE_LAMBDA { sums[i][j] = change(sums[i][j], i, j); });
  }

  // Calls visit(i, j, where that vector is). Short products would notice a multiplication for each
  // row, and the compiler cannot see through the empty asm to bring those back.
  template <class Rows, class Visit>
  MXOP_INLINE void ForEachIn(const Rows matrix, Visit visit) const {
    auto* line = matrix.data + (kTable == kOfC ? 0 : row * matrix.row_step);
    Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA {
      if (kTable == kOfC) line = matrix.data + rows_of_c[row + i];
      asm("" : "+r"(line));
      Unrolled<kVectors>([&](int j)
                             MXOP_INLINE_LAMBDA { visit(i, j, line + j * matrix.vector_step); });
      line += matrix.row_step;
    });
  }

  // One column of A times one row of B.
  template <bool kPairs>
  MXOP_INLINE void AddTerms(const T* const* rows_of_a, int64_t column, const T* row_of_b) {
    Vec<T> b[kVectors];
    Unrolled<kVectors>([&](int j) MXOP_INLINE_LAMBDA { b[j] = Load<T>(row_of_b + j * kLanes<T>); });
    Update([&](Vec<T> sum, int i, int j) MXOP_INLINE_LAMBDA {
      return AddProduct<kPairs>(sum, Broadcast(rows_of_a[i][column]), b[j]);
    });
  }

  template <class Rows>
  MXOP_INLINE void Add(const Rows matrix) {
    ForEachIn(matrix,
              [&](int i, int j, const T* at) MXOP_INLINE_LAMBDA { sums[i][j] += Load<T>(at); });
  }

  MXOP_INLINE void Apply(const Finish<T>& f) {
    using V = Vec<T>;
    if (f.row_scales) {
      const T *const scales = f.row_scales + row, *const shifts = f.row_shifts + row;
      Update([&](V sum, int i, int) MXOP_INLINE_LAMBDA { return sum * scales[i] + shifts[i]; });
    } else {
      Update([&](V sum, int, int j) MXOP_INLINE_LAMBDA { return sum * f.scale[j] + f.shift[j]; });
    }
    if (f.addend.data) Add(f.addend);
    if (f.nan_is_low)
      Update([&](V z, int, int) MXOP_INLINE_LAMBDA { return z > f.low ? z : f.low; });
    if (f.clips) Update([&](V z, int, int) MXOP_INLINE_LAMBDA { return Clip(z, f.low, f.high); });
    if (f.leaks) Update([&](V z, int, int j) MXOP_INLINE_LAMBDA { return Leak(z, f.slope[j]); });
  }

  MXOP_INLINE void StoreIn(const VectorRows<T> matrix) const {
    ForEachIn(matrix, [&](int i, int j, T* at) MXOP_INLINE_LAMBDA { Store<T>(at, sums[i][j]); });
  }

  const int64_t row;
  const int64_t* const rows_of_c;
  Vec<T> sums[kRows][kVectors];
};

// Takes `count` tiles of kRows, from the row `first` on. Each is summed a few terms at a time, and
// C holds the total so far.
template <class T, int kRows, int kVectors, Table kTable, bool kPairs>
void MultiplyTiles(const TileProduct<T>& product, int64_t first, int64_t count) {
  const auto& [a, whole_b, c, vectors, adds, ahead, given_finish, rows_of_b, rows_of_c, _] =
      product;
  const Finish<T>* const finish = kTable == kNeither ? given_finish : nullptr;
  const int64_t *const last = a.columns + a.column_count, b_step = whole_b.row_step;
  const VectorRows<T>& out = finish ? finish->out : c;
  for (int64_t row = first; count--; row += kRows) {
    Tile<T, kRows, kVectors, kTable> tile{row, rows_of_c, {}};
    const T* rows[kRows];
    Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA { rows[i] = a.data + a.rows[row + i]; });
    // The processor does not foresee the rows of A in a blocked image, of which two share a line.
    const int64_t to_next_tile = a.rows[row + kRows < a.row_count ? row + kRows : 0] - a.rows[row];
    tile.ForEachIn(out, [&](int i, int j, const T* at) MXOP_INLINE_LAMBDA {
      if ((i + j) % 2) __builtin_prefetch(at);
    });
    const T* b = whole_b.data;
    const int64_t* row_of_b = rows_of_b;
    const auto add_terms = [&](int64_t at) MXOP_INLINE_LAMBDA {
      tile.template AddTerms<kPairs>(
          rows, at, kTable == kOfB ? b + *row_of_b++ : std::exchange(b, b + b_step));
    };
    Prefetcher::Piece piece =
        ahead ? ahead->Take(a.column_count / kTermsInAStep) : Prefetcher::Piece::Idle(b);
    const int64_t* column = a.columns;
    for (bool has_sums = adds;; has_sums = true) {
      tile.Update([](Vec<T>, int, int) MXOP_INLINE_LAMBDA { return Vec<T>{}; });
      const int64_t* const end = column + std::min(last - column, a.terms_in_a_sum);
      for (; end - column >= kTermsInAStep; column += kTermsInAStep) {
        piece.Step();
        const int64_t below = *column + to_next_tile;
        Unrolled<kRows / 2>(
            [&](int i) MXOP_INLINE_LAMBDA { __builtin_prefetch(rows[2 * i + 1] + below); });
        Unrolled<kTermsInAStep>([&](int k) MXOP_INLINE_LAMBDA { add_terms(column[k]); });
      }
      for (; column < end; ++column) add_terms(*column);
      if (has_sums) tile.Add(c);
      if (column == last && finish) tile.Apply(*finish);
      tile.StoreIn(column == last ? out : c);
      if (column == last) break;
    }
  }
}

// For each count of vectors, and within that for each count of rows.
template <class T, Table kTable, bool kPairs, int... kIndex>
constexpr auto ByShape(std::integer_sequence<int, kIndex...>) {
  constexpr Table kOwn = std::is_same_v<T, float> ? kTable : kNeither;
  return std::array{
      MultiplyTiles<T, kIndex % kTileRows + 1, kIndex / kTileRows + 1, kOwn, kPairs>...};
}

// Products of pairs take half as long again, so more sums must be under way. Returns the rows that
// it has taken.
template <int kRows, int kVectors>
int64_t MultiplyHighTiles(const TileProduct<float>& product) {
  // The rest fills at least a tile of the usual height, or is nothing.
  const int64_t rows = product.a.row_count;
  const int64_t count = rows / kRows - (rows > kRows && rows % kRows && rows % kRows < 4);
  (product.rows_of_b ? MultiplyTiles<float, kRows, kVectors, kOfB, kHasPairs>
   : product.rows_of_c
       ? MultiplyTiles<float, kRows, kVectors, kOfC, kHasPairs>
       : MultiplyTiles<float, kRows, kVectors, kNeither, kHasPairs>)(product, 0, count);
  return count * kRows;
}

template <class T, bool kPairs>
constexpr auto ByTable() {
  constexpr auto kShapes = std::make_integer_sequence<int, kMostVectors * kTileRows>();
  return std::array{ByShape<T, kNeither, kPairs>(kShapes), ByShape<T, kOfB, kPairs>(kShapes),
                    ByShape<T, kOfC, kPairs>(kShapes)};
}

}  // namespace

template <class T>
void Multiply(const TileProduct<T>& product) {
  constexpr bool kMayPair = kHasPairs && std::is_same_v<T, float>;
  static constexpr std::array kAll = {ByTable<T, false>(), ByTable<T, kMayPair>()};
  const Table table = product.rows_of_b ? kOfB : product.rows_of_c ? kOfC : kNeither;
  const auto* by_rows = &kAll[product.has_pairs][table][(product.vectors - 1) * kTileRows];
  // A tile of under four rows waits for its own sums, so the last two tiles share their rows.
  int64_t first = 0;
  if constexpr (kMayPair) {
    if (product.has_pairs && product.vectors <= 2)
      first = product.vectors == 1 ? MultiplyHighTiles<12, 1>(product)
                                   : MultiplyHighTiles<8, 2>(product);
  }
  const int64_t rows = product.a.row_count, left = rows - first;
  const int64_t whole = left / kTileRows - (left % kTileRows && left > kTileRows);
  if (whole) by_rows[kTileRows - 1](product, first, whole);
  for (int64_t row = first + whole * kTileRows, count; row < rows; row += count) {
    count = rows - row > kTileRows ? (rows - row + 1) / 2 : rows - row;
    by_rows[count - 1](product, row, 1);
  }
}

template void Multiply(const TileProduct<float>&);
template void Multiply(const TileProduct<double>&);

}  // namespace mxop::cpu
