#include "kernels/image/resize_picture.h"

#include <algorithm>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

// Bytes are blended in fixed point, with 11 bits for a weight.
template <class T>
struct Blend {
  static constexpr bool kIsByte = sizeof(T) == 1;
  using Sum = std::conditional_t<kIsByte, int32_t, float>;
  using Weight = std::conditional_t<kIsByte, int16_t, float>;

  // Beyond an edge, a column gives all its weight to the last pixel, and a row is read twice.
  Blend(int64_t output, int64_t inputs, int64_t outputs, bool is_column) {
    const float place = (output + 0.5) * (1 / (double(outputs) / inputs)) - 0.5;
    const int64_t before = std::floor(place);
    const bool is_alone = is_column && (before < 0 || before >= inputs - 1);
    const float share = is_alone ? 0 : place - before;
    first = std::clamp<int64_t>(before, 0, inputs - 1);
    second = std::clamp<int64_t>(before + 1, 0, inputs - 1);
    weights[0] = kIsByte ? std::nearbyint((1 - share) * 2048) : 1 - share;
    weights[1] = kIsByte ? std::nearbyint(share * 2048) : share;
  }

  int32_t first, second;
  Weight weights[2];
};

// A pixel is a vector of four lanes, whose spare ones the next pixel overwrites. The first `inside`
// columns can read that much without leaving the row.
template <class T>
void BlendColumns(const T* row, const std::vector<Blend<T>>& columns, int64_t inside, int channels,
                  typename Blend<T>::Sum* to) {
  using Bytes = VectorOf<uint8_t, 16>::type;
  using Floats = VectorOf<float, 4>::type;
  Bytes pairs;  // of 16-bit numbers, for each channel. Byte 8 is zero
  for (int i = 0; i < 16; ++i) pairs[i] = i % 2 ? 8 : i / 4 + i % 4 / 2 * channels;
  const Blend<T>*column = columns.data(), *const end = column + columns.size();
  for (; inside--; ++column, to += channels) {
    const T* const from = row + column->first * channels;
    if constexpr (Blend<T>::kIsByte) {
      const Bytes both = Bytes(VectorOf<uint64_t, 2>::type{Read<uint64_t>(from, Whole()), 0});
      const auto weights = VectorOf<int32_t, 4>::type{} + Read<int32_t>(column->weights, Whole());
      Write(to, SumProductsOfPairs(__builtin_shuffle(both, pairs), weights), Whole());
    } else {
      Write(to,
            Read<Floats>(from, Whole()) * column->weights[0] +
                Read<Floats>(from + channels, Whole()) * column->weights[1],
            Whole());
    }
  }
  for (; column < end; ++column) {
    for (int c = 0; c < channels; ++c) {
      *to++ = row[column->first * channels + c] * column->weights[0] +
              (column->first == column->second
                   ? 0
                   : row[column->second * channels + c] * column->weights[1]);
    }
  }
}

template <class T>
void Resize(const ResizePictures::Args& args, cpu::Context& context) {
  using Sum = typename Blend<T>::Sum;
  const int64_t pitch = args.from.width * args.channels, width = args.to.width * args.channels;
  std::vector<Blend<T>> columns;
  int64_t inside = 0;
  for (int64_t i = 0; i < args.to.width; ++i) {
    inside +=
        columns.emplace_back(i, args.from.width, args.to.width, true).first * args.channels + 8 <=
        pitch;
  }
  const int64_t rows = args.batch * args.to.height, each = RoundUp(width + 4, 16);
  const int threads = ThreadsFor(rows * args.to.width, context.threads);
  Sum* const scratch = context.Allocate<Sum>(threads * 2 * each);
  ParallelFor(threads, threads, [&](int64_t thread, int64_t) {
    // The two rows of a blend are neighbours, so one is even and the other odd.
    int64_t held[2] = {-1, -1};
    const auto blended = [&](int64_t row) {
      Sum* const sums = scratch + (2 * thread + row % 2) * each;
      if (std::exchange(held[row % 2], row) != row)
        BlendColumns(static_cast<const T*>(args.x) + row * pitch, columns, inside, args.channels,
                     sums);
      return sums;
    };
    const Range own = Range::Part(rows, threads, thread);
    for (int64_t at = own.begin; at < own.end; ++at) {
      const Blend<T> blend(at % args.to.height, args.from.height, args.to.height, false);
      const int64_t top = at / args.to.height * args.from.height;
      const Sum* __restrict const upper = blended(top + blend.first), * __restrict const lower =
                                                                          blended(top +
                                                                                  blend.second);
      const Sum a = blend.weights[0], b = blend.weights[1];
      T* const to = static_cast<T*>(args.y) + at * width;
      for (int64_t i = 0, end = width; i < end; ++i) {
        if constexpr (Blend<T>::kIsByte) {
          to[i] = ((a * (upper[i] >> 4) >> 16) + (b * (lower[i] >> 4) >> 16) + 2) >> 2;
        } else {
          to[i] = a * upper[i] + b * lower[i];
        }
      }
    }
  });
}

}  // namespace

void ResizePictures::Run(const Args& args, cpu::Context& context) {
  args.dtype == DType::kUint8 ? Resize<uint8_t>(args, context) : Resize<float>(args, context);
}

MXOP_CPU_KERNEL(ResizePictures);

}  // namespace mxop
