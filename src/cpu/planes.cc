#include "cpu/planes.h"

namespace mxop::cpu {
namespace {

constexpr int kHalfLanes = kPixelLanes / 2;
using HalfPixel = VectorOf<float, kHalfLanes>::type;

// Calls visit(start, done, extent) for squares that cover `count` pixels. The last overlaps the one
// before it, which has already taken its first `done` pixels.
template <class Visitor>
MXOP_INLINE void ForEachSquare(int64_t count, Visitor&& visit) {
  if (count < kPixelLanes) return visit(0, 0, Part{int(count)});
  for (int64_t at = 0; at < count; at += kPixelLanes) {
    const int64_t start = std::min(at, count - kPixelLanes);
    visit(start, int(at - start), Whole());
  }
}

template <class Place>
MXOP_INLINE void Transpose(const float* from, int64_t row_step, int64_t rows, int64_t count,
                           Place place) {
  const auto transpose = [&](auto row_of) MXOP_INLINE_LAMBDA {
    ForEachSquare(count, [&](int64_t start, int, auto extent) MXOP_INLINE_LAMBDA {
      Pixel square[kPixelLanes];
      Unrolled<kPixelLanes>([&](int lane) MXOP_INLINE_LAMBDA {
        square[lane] = Load<float>(from + row_of(lane) * row_step + start, extent);
      });
      TransposeSquare(square);
      auto next = place(start);
      Unrolled<kPixelLanes>([&](int i) MXOP_INLINE_LAMBDA {
        if (std::is_same_v<decltype(extent), Whole> || i < count) *next() = square[i];
      });
    });
  };
  if (rows >= kPixelLanes) return transpose([](int lane) { return lane; });
  transpose([&](int lane) { return std::min<int64_t>(lane, rows - 1); });
}

}  // namespace

void TransposeRows(const float* from, int64_t row_step, int64_t rows, int64_t count, Pixel* to,
                   int64_t step) {
  Transpose(from, row_step, rows, count, [=](int64_t start) MXOP_INLINE_LAMBDA {
    return [step, next = to + (start - 1) * step]() mutable MXOP_INLINE_LAMBDA {
      return next += step;
    };
  });
}

void TransposeRows(const float* from, int64_t row_step, int64_t rows, int64_t count, Pixel* to,
                   const int32_t* places) {
  Transpose(from, row_step, rows, count, [=](int64_t start) MXOP_INLINE_LAMBDA {
    return [to, next = places + start]() mutable MXOP_INLINE_LAMBDA { return to + *next++; };
  });
}

Plane::Plane(const Image& image, const Grouping& grouping, int64_t index, int64_t vector)
    : step_(image.block), is_vectors_(grouping.Suits(image)), adds_(image.adds) {
  if (is_vectors_) {
    // Divisions would take as long as a small image does.
    const int64_t channel = vector * kPixelLanes;
    lanes_[0] = step_ == kPixelLanes
                    ? image.data + (index * image.channels + channel) * image.pixels()
                    : image.At(index, channel);
    return;
  }
  const bool is_in_order = grouping.groups == 1 || grouping.width == grouping.padded;
  for (int lane = 0; lane < kPixelLanes; ++lane) {
    int64_t channel = vector * kPixelLanes + lane;
    if (!is_in_order) channel = grouping.ChannelOf(channel);
    lanes_[lane] = channel < 0 || channel >= image.channels ? nullptr
                   : step_ == 1 ? image.data + (index * image.channels + channel) * image.pixels()
                                : image.At(index, channel);
  }
  if (grouping.groups == 1 && image.block == image.channels && step_ > 1) {
    adjacent_ = std::min<int64_t>(image.channels - vector * kPixelLanes, kPixelLanes);
  }
  is_in_halves_ = grouping.groups == 1 && step_ == kHalfLanes && !adds_;
}

const Pixel* Plane::Read(int64_t first, int64_t count, Pixel* scratch) const {
  if (is_in_a_row()) return reinterpret_cast<const Pixel*>(lanes_[0]) + first;
  if (is_vectors_) {
    for (int64_t i = 0; i < count; ++i) scratch[i] = Load<float>(lanes_[0] + (first + i) * step_);
  } else if (adjacent_) {
    for (int64_t i = 0; i < count; ++i) {
      const float* const from = lanes_[0] + (first + i) * step_;
      scratch[i] =
          adjacent_ == kPixelLanes ? Load<float>(from) : Load<float>(from, Part{adjacent_});
    }
  } else if (is_in_halves_) {
    for (int64_t i = 0; i < count; ++i) {
      const auto half = [&](const float* from) {
        return from ? cpu::Read<HalfPixel>(from + (first + i) * step_, Whole()) : HalfPixel{};
      };
      const Halves<Pixel> halves{half(lanes_[0]), half(lanes_[kHalfLanes])};
      std::memcpy(scratch + i, &halves, sizeof halves);
    }
  } else if (step_ == 1) {
    ForEachSquare(count, [&](int64_t start, int, auto extent) MXOP_INLINE_LAMBDA {
      Pixel square[kPixelLanes];
      Unrolled<kPixelLanes>([&](int lane) MXOP_INLINE_LAMBDA {
        square[lane] = lanes_[lane] ? Load<float>(lanes_[lane] + first + start, extent) : Pixel{};
      });
      TransposeSquare(square);
      Unrolled<kPixelLanes>([&](int i) MXOP_INLINE_LAMBDA {
        if (std::is_same_v<decltype(extent), Whole> || i < count) scratch[start + i] = square[i];
      });
    });
  } else {
    for (int lane = 0; lane < kPixelLanes; ++lane) {
      for (int64_t i = 0; i < count; ++i) {
        scratch[i][lane] = lanes_[lane] ? lanes_[lane][(first + i) * step_] : 0;
      }
    }
  }
  return scratch;
}

void Plane::Write(int64_t first, int64_t count, const Pixel* pixels) const {
  if (is_vectors_ || adjacent_ == kPixelLanes) {
    float* to = lanes_[0] + first * step_;
    if (static_cast<const void*>(pixels) == to) return;
    for (int64_t i = 0; i < count; ++i, to += step_) {
      Store<float>(to, adds_ ? Load<float>(to) + pixels[i] : pixels[i]);
    }
  } else if (adjacent_ && !adds_) {
    for (int64_t i = 0; i < count; ++i)
      Store<float>(lanes_[0] + (first + i) * step_, pixels[i], Part{adjacent_});
  } else if (is_in_halves_) {
    for (int lane = 0; lane < kPixelLanes && lanes_[lane]; lane += kHalfLanes) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(lanes_[lane] + (first + i) * kHalfLanes,
                    reinterpret_cast<const float*>(pixels + i) + lane, sizeof(HalfPixel));
      }
    }
  } else if (step_ == 1) {
    ForEachSquare(count, [&](int64_t start, int done, auto extent) MXOP_INLINE_LAMBDA {
      Pixel square[kPixelLanes];
      Unrolled<kPixelLanes>([&](int i) MXOP_INLINE_LAMBDA {
        square[i] =
            std::is_same_v<decltype(extent), Whole> || i < count ? pixels[start + i] : Pixel{};
      });
      TransposeSquare(square);
      Unrolled<kPixelLanes>([&](int lane) MXOP_INLINE_LAMBDA {
        if (!lanes_[lane]) return;
        float* const to = lanes_[lane] + first + start;
        if (!adds_) return Store<float>(to, square[lane], extent);
        const Pixel old = Load<float>(to, extent);
        Store<float>(to, FirstLanes<Pixel>(done) ? old : old + square[lane], extent);
      });
    });
  } else {
    for (int lane = 0; lane < kPixelLanes; ++lane) {
      for (int64_t i = 0; lanes_[lane] && i < count; ++i) {
        float& to = lanes_[lane][(first + i) * step_];
        to = adds_ ? to + pixels[i][lane] : pixels[i][lane];
      }
    }
  }
}

}  // namespace mxop::cpu
