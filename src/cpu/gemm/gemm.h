// The matrix kernel: C = A B, or C += A B, on one thread and for operands that fit the cache.
//
// Elements of A are broadcast, and rows of B and C are read as vectors. A tile of C stays in
// registers while its terms are added, in an order that depends on their number alone.
#pragma once

#include "cpu/parallel.h"
#include "cpu/prefetcher.h"
#include "cpu/simd.h"

namespace mxop::cpu {

// A tile has 12 vectors, which with two of B and one of A take 15 of AVX2's 16 registers.
inline constexpr int kTileRows = 6, kTileVectors = 2;
// AVX-512 has room for twice as many. That reads A half as often, which helps large products.
// Convolutions gain more from narrow panels, which share out better.
inline constexpr int kMostVectors = kVectorBytes == 64 ? 4 : 2;
inline constexpr int kTermsInAStep = 4;  // of its unrolled loop
inline constexpr int kPanelLanes = kTileVectors * kLanes<float>;

// A panel is the columns of B that one tile takes. With so many rows it stays in the nearest cache
// while the rows of A pass it.
inline constexpr int64_t kPanelBytes = 16 << 10;
inline constexpr int64_t kMostDepth = kPanelBytes / (kTileVectors * kVectorBytes);

// The size of nearly equal parts of a length. `most` is a multiple of `unit`.
inline int64_t EvenPart(int64_t length, int64_t most, int64_t unit) {
  return length <= most ? length : RoundUp(DivideUp(length, DivideUp(length, most)), unit);
}

// Into how many parts to cut the rows of C, if the panels are cut so that there are `parts` in all.
inline int64_t PartsOfRows(int64_t rows, int64_t panels, int64_t parts) {
  // Each part of the rows reads all of its columns of B, which takes as long as some more rows, and
  // the other way round.
  const auto time_with = [&](int64_t down) {
    return (DivideUp(rows, down) + 12) * (2 * DivideUp(panels, parts / down) + 1);
  };
  int64_t down = 1;
  for (int64_t more = 2; more <= parts; ++more) {
    if (parts % more == 0 && time_with(more) < time_with(down)) down = more;
  }
  return down;
}

// Element (i, k) is data[rows[i] + columns[k]]. So it may be transposed, blocked, or the windows
// of an image, with no copy.
template <class T>
struct IndexedMatrix {
  const T* data;
  const int64_t* rows;
  int64_t row_count;
  const int64_t* columns;
  int64_t column_count;
  // Short sums round less than one long one, and cost a little more. Winograd needs them.
  int64_t terms_in_a_sum = 24;
};

// Vector j of row i starts at data[i * row_step + j * vector_step].
template <class T>
struct VectorRows {
  T* data;
  int64_t row_step;
  int64_t vector_step;
};

template <class V>
MXOP_INLINE V Leak(V value, V slope) {
  return value > 0 ? value : value * slope;
}

// out = sum * scale + shift + addend, with a simple activation: the start of core/epilogue.h.
template <class T>
struct Finish {
  Vec<T> scale[kMostVectors], shift[kMostVectors], slope[kMostVectors], low, high;
  const T *row_scales = nullptr, *row_shifts;  // if there are some, instead of scale and shift
  bool nan_is_low, clips, leaks;
  VectorRows<const T> addend;  // it may have no data
  VectorRows<T> out;
};

// The steps of a product, for a Prefetcher.
inline int64_t StepsOf(int64_t rows, int64_t terms) {
  return DivideUp(rows, kTileRows) * (terms / kTermsInAStep);
}

template <class T>
struct TileProduct {
  IndexedMatrix<T> a;
  struct {
    const T* data;
    int64_t row_step;
  } b;  // the vectors of a row lie side by side
  VectorRows<T> c;
  int vectors;  // in each row of B and C, at most kMostVectors
  bool adds;
  Prefetcher* ahead = nullptr;
  const Finish<T>* finish = nullptr;  // if there is one, C is only read
  // For floats, one of these may give where each row starts, in the place of its row_step. That
  // product has no `finish`.
  const int64_t *rows_of_b = nullptr, *rows_of_c = nullptr;
  bool has_pairs = false;  // in A and B, in the place of floats: see pairs.h
};

template <class T>
void Multiply(const TileProduct<T>& product);

}  // namespace mxop::cpu
