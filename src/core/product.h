// Products of matrices that have any strides.
#pragma once

#include <cstdint>

namespace mxop {

template <class T>
struct Matrix {
  T* data = nullptr;
  int64_t rows = 0, columns = 0;
  int64_t row_step = columns, column_step = 1;
  int64_t batch_step = rows * columns;  // to the next matrix, where there are several

  operator Matrix<const T>() const {
    return {data, rows, columns, row_step, column_step, batch_step};
  }

  Matrix Transposed() const { return {data, columns, rows, column_step, row_step, batch_step}; }

  T* At(int64_t row, int64_t column = 0) const {
    return data + row * row_step + column * column_step;
  }

  Matrix Rows(int64_t first, int64_t count) const {
    return {At(first), count, columns, row_step, column_step, batch_step};
  }

  Matrix Columns(int64_t first, int64_t count) const {
    return Transposed().Rows(first, count).Transposed();
  }
};

// A smaller product would not repay the rounding of its operands.
inline bool RepaysBfloat16(int64_t rows, int64_t terms, int64_t columns) {
  return terms >= 32 && rows * columns >= 12 * (rows + columns);
}

// c = addend + scale * a b. None is empty.
template <class T>
struct Gemm {
  Matrix<const T> a, b;
  Matrix<T> c;
  Matrix<const T> addend = {};  // it has no data, or is c, or overlaps nothing that is written
  int64_t batch = 1;
  T scale = 1;
  const T* packed_b = nullptr;  // for a b that is used many times: see cpu/gemm/product.h
  bool in_bfloat16 = false;     // for floats. a and b then each have a step of 1

  bool RepaysRounding() const {
    const auto is_dense = [](const Matrix<const T>& m) {
      return m.row_step == 1 || m.column_step == 1;
    };
    return is_dense(a) && is_dense(b) && RepaysBfloat16(a.rows, a.columns, b.columns);
  }
};

}  // namespace mxop
