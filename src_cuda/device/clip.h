// A block takes one segment of one array. Segments hand on their norms, not their sums of squares,
// which might not fit in a float64.
#pragma once

#include "kernels/training/clip_global_norm.h"
#include "src_cuda/device/reduce.h"

namespace mxop::cuda {

template <class T>
constexpr int kSegmentElements = 16 * kBlock * kPackLanes<T>;

template <class T>
struct Segment {
  static constexpr int kLanes = kPackLanes<T>, kBurst = 4;
  T* data;
  int64_t size;

  // Calls visit(place, pack) for this thread's share.
  template <class Visitor>
  MXOP_DEVICE void ForEachPack(Visitor&& visit) const {
    const int64_t packed = IsAligned(data) ? size / kLanes * kLanes : 0;
    MXOP_NO_UNROLL
    for (int64_t start = threadIdx.x * kLanes; start < packed; start += kBurst * kBlock * kLanes) {
      PackPlace<T, true> places[kBurst];
      Pack<T> packs[kBurst];
      MXOP_UNROLL
      for (int i = 0; i < kBurst; ++i) {
        const int64_t at = start + i * kBlock * kLanes;
        places[i] = {at, 1, at < packed};
        packs[i] = places[i].Load(data);
      }
      MXOP_UNROLL
      for (int i = 0; i < kBurst; ++i) visit(places[i], packs[i]);
    }
    MXOP_NO_UNROLL
    for (int64_t at = packed + threadIdx.x; at < size; at += kBlock * kLanes) {
      const int lanes = Min<int64_t>(kLanes, DivideUp(size - at, kBlock));
      const PackPlace<T, false> place = {at, kBlock, lanes};
      visit(place, place.Load(data));
    }
  }

  // Every thread must call this.
  MXOP_DEVICE double Norm() const {
    const double squares = SumSquares<Compute<T>>(1);
    if (SquaresAreAccurate<Compute<T>>(squares)) return sqrt(squares);
    const double scale = !std::is_same_v<T, double> ? 1 : squares < 1 ? 0x1p600 : 0x1p-600;
    return sqrt(SumSquares(scale)) / scale;
  }

  template <class Change>
  MXOP_DEVICE void Update(Change&& change) const {
    ForEachPack([&](const auto& place, Pack<T> pack) {
      MXOP_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        pack.lanes[lane] = Convert<T>(change(Convert<Compute<T>>(pack.lanes[lane])));
      }
      place.Store(data, pack);
    });
  }

 private:
  template <class A>
  MXOP_DEVICE double SumSquares(A scale) const {
    A sums[kLanes] = {};
    ForEachPack([&](const auto&, const Pack<T>& pack) {
      MXOP_UNROLL
      for (int lane = 0; lane < kLanes; ++lane) {
        SumSquares::Add(&sums[lane], Convert<A>(pack.lanes[lane]) * scale, A());
      }
    });
    double total = 0;
    MXOP_UNROLL
    for (int lane = 0; lane < kLanes; ++lane) total += sums[lane];
    return BlockSum(total);
  }
};

// As many arrays as fit in the 4 KB of a kernel's arguments. None is empty.
template <class T>
struct ArrayTable {
  static constexpr int kMost = 254;

  struct Entry {
    T* data;
    uint32_t end;        // the segments of this array and of all before it
    uint32_t last_size;  // of its last segment
  };

  Entry entries[kMost];
  int count;

  MXOP_DEVICE Segment<T> SegmentAt(uint32_t index) const {
    int low = 0;
    for (int high = count - 1; low < high;) {
      const int middle = (low + high) / 2;
      index < entries[middle].end ? high = middle : low = middle + 1;
    }
    const int64_t within = index - (low ? entries[low - 1].end : 0);
    return {entries[low].data + within * kSegmentElements<T>,
            index + 1 == entries[low].end ? entries[low].last_size : kSegmentElements<T>};
  }
};

template <class T>
struct SegmentNorms {
  ArrayTable<T> arrays;
  double* norms;

  MXOP_DEVICE void operator()() const {
    const double norm = arrays.SegmentAt(blockIdx.x).Norm();
    if (threadIdx.x == 0) norms[blockIdx.x] = norm;
  }
};

// Runs as one block.
struct TotalNorm {
  Segment<double> norms;
  double* total;
  float* rounded;  // may be null

  MXOP_DEVICE void operator()() const {
    const double norm = norms.Norm();
    if (threadIdx.x != 0) return;
    *total = norm;
    if (rounded) *rounded = norm;
  }
};

template <class T>
struct ScaleSegments {
  ArrayTable<T> arrays;
  const double* norm;
  double max_norm;

  MXOP_DEVICE void operator()() const {
    using A = Compute<T>;
    const double factor = ClipFactor(*norm, max_norm);
    if (factor == 1) return;
    // Backwards, because what was summed last is the most likely to be in cache.
    const Segment<T> segment = arrays.SegmentAt(gridDim.x - 1 - blockIdx.x);
    if (factor >= std::numeric_limits<A>::min()) {
      segment.Update([rounded = A(factor)](A x) { return MapScale::Of(&rounded, x, x); });
    } else {
      segment.Update([divisor = *norm + kClipEps, this](A x) { return x / divisor * max_norm; });
    }
  }
};

}  // namespace mxop::cuda
