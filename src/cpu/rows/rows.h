// Runs a formula of core/rows.h, a tile at a time: peaks, sums and then the map.
//
// This part cuts the tiles and brings them into the type of the arithmetic, whatever the formula.
// It reaches the formula only through RowLoops, which cpu/rows/loops.h makes.
#pragma once

#include "core/rows.h"

namespace mxop::cpu {

// Where the tile that comes next lies in the arrays, for the loops to prefetch while they compute.
struct NextTile {
  uintptr_t x;
  uintptr_t dy;
  uintptr_t out;
  int element_bytes;
};

// Some rows, or the same part of each. Either a row is contiguous and `stride` leads to the next
// one, or neighbouring rows are interleaved and `stride` leads to a row's next element.
template <class A>
struct Tile {
  const A* x;
  const A* dy;
  A* out;    // may be x or dy
  A* terms;  // may be the output
  int64_t stride;
  int64_t term_padding;  // what the terms of contiguous rows add to the stride
  int rows;
  int length;
  NextTile next;
  bool streams;  // the output is whole cache lines, and is to be written around the cache
};

// Each pair is for interleaved and for contiguous rows. The arrays have one value for each row, and
// room up to a whole vector.
template <class A>
struct RowLoops {
  bool reads_dy;
  bool maps_terms;  // which `sum` then keeps
  A padding;
  void (*peak[2])(const void* formula, const Tile<A>& tile, A* peaks);  // null if it has none
  void (*sum[2])(const void* formula, const Tile<A>& tile, const A* peaks, A* sums);
  void (*solve)(const void* formula, int rows, A* sums_then_factors);
  void (*map[2])(const void* formula, const Tile<A>& tile, const A* peaks, const A* factors);
};

template <class A>
void RunRows(const RowOperands& operands, const RowLoops<A>& loops, const void* formula,
             int threads);

}  // namespace mxop::cpu
