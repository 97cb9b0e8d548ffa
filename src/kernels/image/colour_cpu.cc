// Bytes are cut and not rounded, so a last bit can change a pixel. Where stock's formulas are
// right, these therefore round as its do, and the build fuses no multiplication with a sum.
#include "kernels/image/colour.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr float kGrey[] = {0.299f, 0.587f, 0.114f};  // each channel's share, by ITU-R BT.601
constexpr int kBlock = 512;                          // pixels

// `turn` is within a turn of zero. The largest and the least channel keep their values, which stock
// finds again from the lightness and the saturation.
template <bool kAsStock, class A>
MXOP_INLINE void TurnHue(A* pixel, A turn) {
  const A r = pixel[0] / 255, g = pixel[1] / 255, b = pixel[2] / 255;
  A high = std::max(std::max(r, g), b), low = std::min(std::min(r, g), b);
  const A range = high - low, slope = 60 / range;
  A hue = high == r ? (g - b) * slope : high == g ? (b - r) * slope + 120 : (r - g) * slope + 240;
  hue = range > 0 ? hue : 0;
  hue = ((hue < 0 ? hue + 360 : hue) + turn * 360) * (A(1) / 60);
  hue = hue < 0 ? hue + 6 : hue;
  hue = hue >= 6 ? hue - 6 : hue;
  if constexpr (kAsStock) {
    const A light = (high + low) / 2;
    const A saturation = range > 0 ? range / (light < 0.5f ? high + low : 2 - high - low) : 0;
    high = light <= 0.5f ? light * (1 + saturation) : light + saturation - light * saturation;
    low = 2 * light - high;
  }
  // A channel rises over one sixth of the turn, stays for two, and falls over the next.
  const auto level = [&](A up) MXOP_INLINE_LAMBDA {
    return 255 * (up >= 1 ? high : low + (high - low) * std::max<A>(up, 0));
  };
  pixel[0] = level(std::max(1 - (hue - 1), hue - 4));
  pixel[1] = level(std::min(hue, 1 - (hue - 3)));
  pixel[2] = level(std::min(hue - 2, 1 - (hue - 5)));
}

// `grey` is the picture's mean, which only the contrast needs.
template <bool kIsByte, class A>
void Adjust(const Adjustment& how, A grey, A* values, int64_t pixels, int64_t channels) {
  const A amount = how.amount[0];
  if (how.kind == Adjustment::kBrightness || how.kind == Adjustment::kContrast) {
    const A offset = how.kind == Adjustment::kContrast ? (1 - amount) * grey : A(-0.0);
    for (int64_t i = 0; i < pixels * channels; ++i) values[i] = values[i] * amount + offset;
    return;
  }
  const auto each = [&](auto change) MXOP_INLINE_LAMBDA {
    for (int64_t i = 0; i < pixels * (channels == 3); ++i) change(values + 3 * i);
  };
  if (how.kind == Adjustment::kLighting) {
    each([how](A* pixel) { Unrolled<3>([&](int c) { pixel[c] += how.amount[c]; }); });
  } else if (how.kind == Adjustment::kSaturation) {
    // In this form a grey pixel stays exactly as it is, and so does any at a factor of 1.
    each([=](A* pixel) MXOP_INLINE_LAMBDA {
      const A own = pixel[1] + kGrey[0] * (pixel[0] - pixel[1]) + kGrey[2] * (pixel[2] - pixel[1]);
      Unrolled<3>([&](int c) MXOP_INLINE_LAMBDA { pixel[c] += (1 - amount) * (own - pixel[c]); });
    });
  } else if (const A turn = std::fmod(amount, A(1)); std::abs(turn) > 0x1p-23f) {
    each([=](A* pixel) MXOP_INLINE_LAMBDA { TurnHue<kIsByte>(pixel, turn); });
  }
}

template <class T>
double MeanGrey(const T* x, int64_t pixels, int64_t channels) {
  constexpr int kWidth = 48;  // whole pixels and whole vectors
  using Sum = std::conditional_t<std::is_integral_v<T>, int64_t, double>;
  Sum sums[kWidth] = {};
  const int64_t size = pixels * channels, whole = size - size % kWidth;
  const auto add = [&](int64_t at, int count) MXOP_INLINE_LAMBDA {
    for (int i = 0; i < count; ++i) {
      if constexpr (kIs16Bit<T>)
        sums[i] += Convert<Sum>(x[at + i]);
      else
        sums[i] += x[at + i];
    }
  };
  for (int64_t at = 0; at < whole; at += kWidth) add(at, kWidth);
  add(whole, size - whole);
  double mean = 0;
  for (int i = 0; i < kWidth; ++i)
    mean += sums[i] * double(channels == 3 ? kGrey[i % 3] : 1) / pixels;
  if constexpr (std::is_same_v<T, uint8_t>) {
    // Stock's one sum in float32 gives its very pixels. It drifts on large or even pictures.
    if (pixels > 1 << 20) return mean;
    float sum = 0;
    for (int64_t i = 0; channels == 1 && i < size; ++i) sum += x[i];
    for (int64_t i = 0; channels == 3 && i < size; i += 3)
      sum = sum + x[i] * kGrey[0] + x[i + 1] * kGrey[1] + x[i + 2] * kGrey[2];
    if (std::abs(sum / pixels - mean) < 0.25) return sum / pixels;
  }
  return mean;
}

template <class T>
void Forward(const AdjustColours::Args& args, int threads) {
  using A = Compute<T>;
  constexpr bool kIsByte = std::is_same_v<T, uint8_t>;
  const T* x = static_cast<const T*>(args.x);
  T* const y = static_cast<T*>(args.out.data);
  const int64_t channels = args.channels;
  if (args.adjustments.empty() && x != y) std::copy_n(x, args.pixels * channels, y);
  for (const Adjustment& how : args.adjustments) {
    const A grey = how.kind == Adjustment::kContrast ? MeanGrey(x, args.pixels, channels) : 0;
    ParallelFor(args.pixels, threads, [&](int64_t at, int64_t end) {
      A values[3 * kBlock];
      for (; at < end; at += kBlock) {
        const int pixels = std::min<int64_t>(kBlock, end - at), count = pixels * channels;
        const T* const from = x + at * channels;
        T* const to = y + at * channels;
        for (int i = 0; i < count; ++i) values[i] = Convert<A>(from[i]);
        Adjust<kIsByte>(how, grey, values, pixels, channels);
        for (int i = 0; i < count; ++i) {
          if constexpr (kIsByte) {
            to[i] = int(std::min(std::max(0.f, values[i]), 255.f));
          } else {
            to[i] = Convert<T>(values[i]);
          }
        }
      }
    });
    x = y;
  }
}

// Few programs need it, so it is plain. Each adjustment is linear in a pixel but for the kinks of
// the hue, and so central differences give its exact slopes.
template <class T>
void Backward(const AdjustColours::Args& args) {
  const int64_t pixels = args.pixels, channels = args.channels, size = pixels * channels;
  const auto widened = [&](const void* array) {
    std::vector<double> values(size);
    std::transform(static_cast<const T*>(array), static_cast<const T*>(array) + size,
                   values.begin(), Convert<double, T>);
    return values;
  };
  std::vector<double> gradient = widened(args.dy);
  for (size_t last = args.adjustments.size(); last-- > 0;) {
    const Adjustment& how = args.adjustments[last];
    const bool is_hue = how.kind == Adjustment::kHue;
    std::vector<double> x = is_hue ? widened(args.x) : std::vector<double>(size);
    for (size_t k = 0; is_hue && k < last; ++k)
      Adjust<false>(args.adjustments[k], MeanGrey(x.data(), pixels, channels), x.data(), pixels,
                    channels);
    double through_mean = 0;
    for (int64_t i = 0; how.kind == Adjustment::kContrast && i < size; ++i)
      through_mean += (1. - how.amount[0]) * gradient[i] / pixels;
    for (int64_t at = 0; at < size; at += channels) {
      std::array<double, 3> own{}, dx{};
      std::copy_n(&x[at], channels, own.begin());
      const double step =
          is_hue ? 1e-7 * (std::abs(own[0]) + std::abs(own[1]) + std::abs(own[2])) + 1e-100 : 1;
      for (int c = 0; c < channels; ++c) {
        std::array above = own, below = own;
        above[c] += step, below[c] -= step;
        for (auto* each : {&above, &below}) Adjust<false>(how, 0., each->data(), 1, channels);
        for (int k = 0; k < channels; ++k)
          dx[c] += gradient[at + k] * (above[k] - below[k]) / (2 * step);
        dx[c] += through_mean * (channels == 3 ? kGrey[c] : 1);
      }
      std::copy_n(dx.begin(), channels, &gradient[at]);
    }
  }
  T* const dx = static_cast<T*>(args.out.data);
  for (int64_t i = 0; i < size; ++i)
    dx[i] = Convert<T>(gradient[i] + (args.out.adds() ? Convert<double>(dx[i]) : 0));
}

}  // namespace

void AdjustColours::Run(const Args& args, cpu::Context& context) {
  if (args.dy) return VisitFloat(args.dtype, [&](auto each) { Backward<decltype(each)>(args); });
  VisitNumber(args.dtype, [&](auto each) {
    Forward<decltype(each)>(args, ThreadsFor(args.pixels, context.threads));
  });
}

MXOP_CPU_KERNEL(AdjustColours);

}  // namespace mxop
