// The matrix kernel: C = A B, or C += A B, on one thread and for operands that fit the cache.
//
// Elements of A are broadcast, and rows of B and C are read as vectors. A tile of C stays in
// registers while its terms are added, in an order that depends on their number alone.
#pragma once

#include "cpu/simd.h"

namespace mxop::cpu {

// A tile has 12 vectors, which with two of B and one of A take 15 of AVX2's 16 registers.
inline constexpr int kTileRows = 6, kTileVectors = 2;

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

// B and C have `vectors` in each row, which is at most kTileVectors. Meanwhile it prefetches from
// `ahead` on, 32 bytes for each row of B and tile of C, until it has passed `ahead_bytes`.
template <class T>
void Multiply(const IndexedMatrix<T>& a, VectorRows<const T> b, VectorRows<T> c, int vectors,
              bool adds, const void* ahead, int64_t ahead_bytes = 1 << 20);

}  // namespace mxop::cpu
