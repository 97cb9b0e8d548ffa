// What the operators that reduce any set of axes share: a sweep over those axes, and small arrays
// of any float dtype on either side of it.
#pragma once

#include "core/backend.h"
#include "core/copy.h"
#include "core/overlap.h"

namespace mxop {

// A shape in which neighbouring axes of one kind are joined, so kept and reduced ones alternate.
// The last is kept, and may have length 1.
struct ReducedShape {
  int rank;
  int64_t extents[kMostAxes];

  int64_t FromEnd(int count) const { return count < rank ? extents[rank - 1 - count] : 1; }

  // Back ends take a view with outer or with lanes, but not with both.
  bool has_view() const { return rank < 4 || (rank == 4 && FromEnd(0) == 1); }

  // Without a view, it is that of the array with its reduced axes brought together.
  [[gnu::noinline]] View view() const {
    if (has_view()) return {FromEnd(3), FromEnd(2), FromEnd(1), FromEnd(0)};
    View joined{1, 1, 1, FromEnd(0)};
    for (int count = 1; count < rank; ++count) {
      (count % 2 ? joined.inner : joined.planes) *= FromEnd(count);
    }
    return joined;
  }

  // The copy that brings them together, or its reverse.
  [[gnu::cold, gnu::noinline]] CopyArgs Joining(const void* in, void* out, DType dtype,
                                                bool reverse) const {
    int order[kMostAxes], count = 0;
    for (int axis = (rank + 1) % 2; axis < rank - 1; axis += 2) order[count++] = axis;
    for (int axis = rank % 2; axis < rank; axis += 2) order[count++] = axis;
    order[count] = rank - 1;
    CopyArgs copy{in, dtype, {out, Request::kWrite}, dtype, rank, {}, {}};
    int64_t plain_strides[kMostAxes], plain = 1, joined = 1;
    for (int axis = rank - 1; axis >= 0; plain *= extents[axis--]) plain_strides[axis] = plain;
    for (int place = rank - 1; place >= 0; joined *= extents[order[place--]]) {
      const int axis = order[place];
      copy.extents[reverse ? axis : place] = extents[axis];
      copy.strides[reverse ? axis : place] = reverse ? joined : plain_strides[axis];
    }
    // The last two axes are neighbours in both orders.
    --copy.rank;
    copy.extents[rank - 2] *= copy.extents[rank - 1];
    copy.strides[rank - 2] = 1;
    return copy;
  }
};

// One value for each channel.
struct Statistic {
  Output array;  // a head gradient is only read
  DType dtype;
};

struct ReductionArgs {
  Operands operands;  // the output is dx, and the view is left to `shape`
  ReducedShape shape;
  Statistic statistics[2];  // the results going forward, and their gradients going backward
};

// Where a pass publishes a statistic: in its array, or in float64 for a copy to round or add.
template <class Results>
struct StatisticSink {
  Results direct;
  double* staged;

  template <class S>
  void Set(int64_t channel, S value) const {
    if (staged) staged[channel] = double(value);
    if (direct.values) direct.Set(channel, value);
  }
};

// One pass over data of type T. The statistics of a forward pass are complete after Sweep. Here and
// above, what runs once per call is not inlined, which shortens the build.
template <class T, class Backend>
class Reduction {
 public:
  using Sink = StatisticSink<typename Backend::template Results<T>>;

  Reduction(const ReductionArgs& args, Backend& backend)
      : args_(args), backend_(backend), view_(args.shape.view()) {}

  double count() const { return view_.channel_size(); }

  [[gnu::noinline]] Sink SinkOf(int index) {
    const Statistic& statistic = args_.statistics[index];
    if (!statistic.array.wanted()) return {};
    if (statistic.dtype == args_.operands.dtype && !statistic.array.adds() &&
        !Overlaps(statistic.array.data, sizeof(T), args_.operands.x)) {
      return {{static_cast<T*>(statistic.array.data)}, nullptr};
    }
    return {{}, staged_[index] = backend_.template Allocate<double>(view_.channels())};
  }

  [[gnu::noinline]] const Compute<T>* HeadGradient(int index) {
    using A = Compute<T>;
    const Statistic& given = args_.statistics[index];
    const DType dtype = ComputeDType(args_.operands.dtype);
    if (given.dtype == dtype && !Overlaps(given.array.data, sizeof(A), args_.operands.out.data)) {
      return static_cast<const A*>(given.array.data);
    }
    A* values = backend_.template Allocate<A>(view_.channels());
    Convert(given.array.data, given.dtype, {values, Request::kWrite}, dtype);
    return values;
  }

  template <class Pass>
  void Sweep(const Pass& pass) {
    Operands operands = args_.operands;
    operands.view = view_;
    const Output dx = operands.out;
    const bool is_joined = !args_.shape.has_view();
    if (is_joined) {
      T* x = Joined(operands.x);
      operands.x = operands.dy = x;
      if (dx.wanted()) operands.out.data = dx.adds() ? Joined(dx.data) : x;
    }
    backend_.template Sweep<T>(operands, pass);
    if (is_joined && dx.wanted()) {
      backend_.Copy(args_.shape.Joining(operands.out.data, dx.data, operands.dtype, true));
    }
    for (int index = 0; index < 2; ++index) {
      const Statistic& to = args_.statistics[index];
      if (staged_[index]) Convert(staged_[index], DType::kFloat64, to.array, to.dtype);
    }
  }

 private:
  bool Overlaps(const void* small, int64_t element_bytes, const void* full) const {
    return Overlap(small, view_.channels() * element_bytes, full, view_.size() * sizeof(T));
  }

  [[gnu::noinline]] void Convert(const void* in, DType in_dtype, Output out, DType out_dtype) {
    if (view_.channels()) backend_.Copy({in, in_dtype, out, out_dtype, 1, {view_.channels()}, {1}});
  }

  T* Joined(const void* array) {
    T* copy = backend_.template Allocate<T>(view_.size());
    backend_.Copy(args_.shape.Joining(array, copy, args_.operands.dtype, false));
    return copy;
  }

  const ReductionArgs& args_;
  Backend& backend_;
  const View view_;
  double* staged_[2] = {};
};

}  // namespace mxop
