#pragma once

#include <algorithm>

#include "cpu/simd.h"

namespace mxop::cpu {

// Fetches rows of memory into the cache a little at a time, so that the wait hides behind work.
class Prefetcher {
 public:
  // For an inner loop, which can keep it in registers.
  struct Piece {
    const char* next;
    int64_t half_step;

    // It fetches what is in the cache already.
    static Piece Idle(const void* cached) { return {static_cast<const char*>(cached), 0}; }

    MXOP_INLINE void Step() {
      __builtin_prefetch(next), __builtin_prefetch(next + half_step);
      next += 2 * half_step;
    }
  };

  Prefetcher() = default;

  // It is through after so many steps, unless that takes over two lines in each. It hurries by a
  // quarter, since the last piece of a row reaches beyond it.
  Prefetcher(const void* data, int64_t rows, int64_t row_bytes, int64_t row_step, int64_t steps)
      : row_(static_cast<const char*>(data)),
        rows_(rows),
        row_bytes_(row_bytes),
        row_step_(row_step),
        half_step_(std::min<int64_t>(rows * row_bytes * 5 / 4 / (2 * steps + 1) + 1, 64)) {}

  // For many short rows, since a piece stays within one. Each goes down a column of cache lines.
  static Prefetcher Down(const void* data, int64_t row_bytes, int64_t row_step) {
    Prefetcher columns(data, row_bytes / 64 + 1, 1, 64, 0);
    return columns.half_step_ = row_step, columns;
  }

  MXOP_INLINE Piece Take(int64_t steps) {
    if (!rows_) return Piece::Idle(this);
    const Piece piece{row_ + at_, half_step_};
    if ((at_ += 2 * half_step_ * steps) >= row_bytes_) at_ = 0, row_ += row_step_, --rows_;
    return piece;
  }

 private:
  const char* row_ = nullptr;
  int64_t at_ = 0, rows_ = 0, row_bytes_ = 0, row_step_ = 0, half_step_ = 0;
};

}  // namespace mxop::cpu
