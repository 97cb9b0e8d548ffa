#include "cpu/gemm/gemm.h"

#include <algorithm>

namespace mxop::cpu {
namespace {

constexpr int kUnroll = 4, kPrefetchedPerRow = 32;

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

template <class T, int kRows, int kVectors>
void MultiplyTile(const IndexedMatrix<T>& a, const int64_t* row_offsets, VectorRows<const T> b,
                  VectorRows<T> c, bool adds, const char* ahead) {
  const T* rows[kRows];
  Vec<T> sums[kRows][kVectors];
  Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA { rows[i] = a.data + row_offsets[i]; });
  Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA {
    __builtin_prefetch(c.data + i * c.row_step + (kVectors - 1) * c.vector_step + kLanes<T> - 1);
  });
  const auto add_terms = [&](int64_t column) MXOP_INLINE_LAMBDA {
    Vec<T> of_b[kVectors];
    Unrolled<kVectors>([&](int j)
                           MXOP_INLINE_LAMBDA { of_b[j] = Load<T>(b.data + j * b.vector_step); });
    b.data += b.row_step;
    Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA {
      const Vec<T> of_a = Broadcast(rows[i][column]);
      Unrolled<kVectors>(
          [&](int j) MXOP_INLINE_LAMBDA { sums[i][j] = AddProduct(sums[i][j], of_a, of_b[j]); });
    });
  };
  const int64_t *column = a.columns, *const last = column + a.column_count;
  do {
    Unrolled<kRows * kVectors>(
        [&](int i) MXOP_INLINE_LAMBDA { sums[i / kVectors][i % kVectors] = Vec<T>{}; });
    const int64_t* const end = column + std::min<int64_t>(last - column, a.terms_in_a_sum);
    for (; end - column >= kUnroll; column += kUnroll, ahead += kUnroll * kPrefetchedPerRow) {
      __builtin_prefetch(ahead), __builtin_prefetch(ahead + 64);
      Unrolled<kUnroll>([&](int k) MXOP_INLINE_LAMBDA { add_terms(column[k]); });
    }
    for (; column < end; ++column) add_terms(*column);
    const auto put = [&](auto result) MXOP_INLINE_LAMBDA {
      T* to = c.data;
      Unrolled<kRows>([&](int i) MXOP_INLINE_LAMBDA {
        Unrolled<kVectors>([&](int j) MXOP_INLINE_LAMBDA {
          Store<T>(to + j * c.vector_step, result(to + j * c.vector_step, sums[i][j]));
        });
        to += c.row_step;
      });
    };
    if (std::exchange(adds, true)) {
      put([](const T* old, Vec<T> sum) MXOP_INLINE_LAMBDA { return Load<T>(old) + sum; });
    } else {
      put([](const T*, Vec<T> sum) MXOP_INLINE_LAMBDA { return sum; });
    }
  } while (column < last);
}

template <class T, int kVectors>
constexpr decltype(&MultiplyTile<T, 1, 1>) kTiles[kTileRows] = {
    MultiplyTile<T, 1, kVectors>, MultiplyTile<T, 2, kVectors>, MultiplyTile<T, 3, kVectors>,
    MultiplyTile<T, 4, kVectors>, MultiplyTile<T, 5, kVectors>, MultiplyTile<T, 6, kVectors>};

}  // namespace

template <class T>
void Multiply(const IndexedMatrix<T>& a, VectorRows<const T> b, VectorRows<T> c, int vectors,
              bool adds, const void* ahead, int64_t ahead_bytes) {
  const auto* tiles = vectors == 1 ? kTiles<T, 1> : kTiles<T, kTileVectors>;
  const char *next = static_cast<const char*>(ahead), *const end = next + ahead_bytes;
  for (int64_t row = 0; row < a.row_count;) {
    // A tile of under four rows waits for its own sums, so the last two tiles share theirs.
    const int64_t left = a.row_count - row;
    const int64_t count = left >= 2 * kTileRows ? kTileRows
                          : left > kTileRows    ? (left + 1) / 2
                                                : left;
    tiles[count - 1](a, a.rows + row, b, c, adds,
                     next < end ? next : reinterpret_cast<const char*>(a.columns));
    row += count, c.data += count * c.row_step, next += a.column_count * kPrefetchedPerRow;
  }
}

template void Multiply(const IndexedMatrix<float>&, VectorRows<const float>, VectorRows<float>, int,
                       bool, const void*, int64_t);
template void Multiply(const IndexedMatrix<double>&, VectorRows<const double>, VectorRows<double>,
                       int, bool, const void*, int64_t);

}  // namespace mxop::cpu
