// Cuts a space into tiles: some rows of its second axis, by some elements of its first.
#pragma once

#include <algorithm>
#include <cstdlib>

#include "core/visit.h"
#include "cpu/parallel.h"
#include "cpu/strided/strided.h"

namespace mxop::cpu {

// Where a tile lies in one array.
struct Patch {
  char* data;
  int64_t row_step, step;  // in elements
};

class Tiles {
 public:
  // The axes are ordered as they lie in the first array that spans them all. Tiles that differ only
  // along the axes on which `summed` has a stride of 0 are numbered in a row.
  Tiles(const Space& space, const StridedArray* const* arrays, int count, int64_t most_elements,
        const StridedArray* summed = nullptr)
      : count_(count) {
    int order[kMostDims], rank = 0;
    for (int axis = space.rank - 1; axis >= 0; --axis) {
      if (space.extents[axis] > 1) order[rank++] = axis;
    }
    const auto spans_all = [&](const StridedArray* array) {
      return std::all_of(order, order + rank, [&](int axis) { return array->strides[axis] != 0; });
    };
    if (const auto* lead = std::find_if(arrays, arrays + count, spans_all);
        lead != arrays + count) {
      const Strides& strides = (*lead)->strides;
      const auto is_inner = [&](int a, int b) {
        return std::abs(strides[a]) < std::abs(strides[b]);
      };
      for (int* next = order; next < order + rank; ++next) {
        std::iter_swap(next, std::min_element(next, order + rank, is_inner));
      }
    }
    for (int i = 0; i < rank; ++i) AddAxis(space.extents[order[i]], arrays, order[i], summed);
    while (rank_ < 2) axes_[rank_++] = Axis{1, false, {}};
    for (int k = 0; k < count; ++k)
      data_[k] = static_cast<char*>(arrays[k]->data), bytes_[k] = SizeOf(arrays[k]->dtype);
    Cut(most_elements, summed);
  }

  int64_t size() const { return size_; }
  int64_t per_sum() const { return per_sum_; }
  int64_t most_elements() const { return width_ * height_; }
  bool sums_rows() const { return axes_[1].is_summed; }
  bool sums_columns() const { return axes_[0].is_summed; }

  class Tile {
   public:
    Tile(const Tiles& tiles, int64_t number) : tiles_(tiles) {
      for (int i = 0; i < tiles.rank_; ++i) {
        const int axis = tiles.walk_[i];
        index_[axis] = number ? number % tiles.counts_[axis] : 0;
        number = number ? number / tiles.counts_[axis] : 0;
      }
    }

    void Next() {
      for (int i = 0; i < tiles_.rank_; ++i) {
        const int axis = tiles_.walk_[i];
        if (++index_[axis] < tiles_.counts_[axis]) return;
        index_[axis] = 0;
      }
    }

    int64_t width() const {
      return std::min(tiles_.width_, tiles_.axes_[0].extent - index_[0] * tiles_.width_);
    }
    int64_t height() const {
      return std::min(tiles_.height_, tiles_.axes_[1].extent - index_[1] * tiles_.height_);
    }

    Patch In(int array) const {
      const int64_t step = tiles_.axes_[0].strides[array],
                    row_step = tiles_.axes_[1].strides[array];
      int64_t offset = index_[0] * tiles_.width_ * step + index_[1] * tiles_.height_ * row_step;
      for (int axis = 2; axis < tiles_.rank_; ++axis)
        offset += index_[axis] * tiles_.axes_[axis].strides[array];
      return {tiles_.data_[array] + offset * tiles_.bytes_[array], row_step, step};
    }

   private:
    const Tiles& tiles_;
    int64_t index_[kMostDims];
  };

 private:
  struct Axis {
    int64_t extent;
    bool is_summed;
    int64_t strides[kMostArrays];
  };

  // It merges with the one before it if that changes no address.
  void AddAxis(int64_t extent, const StridedArray* const* arrays, int axis,
               const StridedArray* summed) {
    bool merges = rank_ > 0;
    for (int k = 0; merges && k < count_; ++k) {
      merges = arrays[k]->strides[axis] == axes_[rank_ - 1].strides[k] * axes_[rank_ - 1].extent;
    }
    if (merges) return void(axes_[rank_ - 1].extent *= extent);
    Axis& added = axes_[rank_++];
    added.extent = extent, added.is_summed = summed && summed->strides[axis] == 0;
    for (int k = 0; k < count_; ++k) added.strides[k] = arrays[k]->strides[axis];
  }

  void Cut(int64_t most_elements, bool has_sums) {
    // An array that is dense along another axis is transposed, in tiles that are about square.
    constexpr int64_t kTransposedWidth = 32;
    width_ = std::min(axes_[0].extent, most_elements);
    for (int k = 0; k < count_ && (!has_sums || width_ <= kTransposedWidth); ++k) {
      const auto is_dense = [&](const Axis& axis) { return axis.strides[k] == 1; };
      Axis* const dense = std::find_if(axes_ + 1, axes_ + rank_, is_dense);
      if (std::abs(axes_[0].strides[k]) <= 1 || dense == axes_ + rank_) continue;
      std::rotate(axes_ + 1, dense, dense + 1);
      width_ = std::min(width_, std::max(kTransposedWidth,
                                         most_elements / RoundUp(axes_[1].extent, 16) / 16 * 16));
      break;
    }
    height_ = std::min(axes_[1].extent, most_elements / width_);
    if (height_ > 16 && height_ < axes_[1].extent) height_ -= height_ % 16;
    int walked = 0;
    for (const bool is_summed : {true, false}) {
      for (int axis = 0; axis < rank_; ++axis) {
        if (axes_[axis].is_summed != is_summed) continue;
        counts_[axis] = DivideUp(axes_[axis].extent, axis == 0 ? width_ : axis == 1 ? height_ : 1);
        walk_[walked++] = axis;
        size_ *= counts_[axis];
      }
      if (is_summed) per_sum_ = size_;
    }
  }

  const int count_;
  char* data_[kMostArrays];
  int bytes_[kMostArrays];
  int rank_ = 0;
  Axis axes_[kMostDims];  // the innermost first
  int walk_[kMostDims];
  int64_t counts_[kMostDims];
  int64_t width_, height_, size_ = 1, per_sum_ = 1;
};

}  // namespace mxop::cpu
