// Work on many tensors at once, shared among threads as if they were one.
#pragma once

#include <algorithm>
#include <vector>

#include "cpu/parallel.h"

namespace mxop::cpu {

class ManyTensors {
 public:
  // Part of one tensor. The cuts depend on the sizes alone.
  struct Segment {
    int64_t tensor;
    int64_t begin;
    int64_t size;
    int64_t index;            // among all segments, for keeping a result of each
    int64_t elements_before;  // in all earlier segments
  };

  enum class Order { kForwards, kBackwards };

  // A Tensor is anything with a `size`. An element takes `cost` times as long as usual.
  template <class Tensor>
  ManyTensors(const Tensor* tensors, int64_t count, int64_t cost = 1) : cost_(cost) {
    const int64_t most = kSegmentElements / cost;
    segments_.reserve(count);
    for (int64_t tensor = 0; tensor < count; ++tensor) {
      for (int64_t begin = 0; begin < tensors[tensor].size; begin += most) {
        const int64_t size = std::min(most, tensors[tensor].size - begin);
        segments_.push_back({tensor, begin, size, segment_count(), elements_});
        elements_ += size;
      }
    }
  }

  int64_t segment_count() const { return segments_.size(); }

  // Calls visit(segment). Threads get equal numbers of elements, and each the same ones every time.
  template <class Visitor>
  void ForEach(int threads, Order order, Visitor&& visit) const {
    ParallelFor(elements_, ThreadsFor(elements_ * cost_, threads), [&](int64_t begin, int64_t end) {
      const auto first = FirstFrom(begin), last = FirstFrom(end);
      for (int64_t i = 0; i < last - first; ++i) {
        visit(order == Order::kBackwards ? last[-1 - i] : first[i]);
      }
    });
  }

 private:
  static constexpr int64_t kSegmentElements = 1 << 15;

  std::vector<Segment>::const_iterator FirstFrom(int64_t element) const {
    return std::partition_point(segments_.begin(), segments_.end(), [&](const Segment& segment) {
      return segment.elements_before < element;
    });
  }

  const int64_t cost_;
  std::vector<Segment> segments_;
  int64_t elements_ = 0;
};

}  // namespace mxop::cpu
