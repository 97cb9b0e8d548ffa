// Winograd's F(4 x 4, 3 x 3): a tile of 4 x 4 outputs takes 36 multiplications for each pair of
// channels, where the direct sum takes 144.
//
//   y  = A' [(G w G') * (B' x B)] A           dw = G' [(A dy A') * (B' x B)] G
//
// The matrices evaluate polynomials at 0, +-a, +-b and infinity. These a and b are exact in binary,
// and give under half the rounding error of the usual 1 and 2.
#pragma once

#include "cpu/planes.h"

namespace mxop::winograd {

using cpu::Pixel;

inline constexpr int kOutputs = 4, kTaps = 3, kInputs = 6;  // along one side
inline constexpr int kPoints = kInputs * kInputs;

inline constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
// What Lagrange's interpolation divides by at 0, +-a and +-b.
inline constexpr float kAt0 = 1 / (double(aa) * bb), kAtA = 1 / (2.0 * aa * (aa - bb)),
                       kAtB = 1 / (2.0 * bb * (bb - aa));

// B'
struct DataTransform {
  static constexpr int kIn = kInputs, kOut = kInputs;

  static MXOP_INLINE void Apply(const Pixel* x, Pixel* to) {
    const Pixel even_a = x[4] - bb * x[2], odd_a = x[3] - bb * x[1];
    const Pixel even_b = x[4] - aa * x[2], odd_b = x[3] - aa * x[1];
    to[0] = even_a - aa * (x[2] - bb * x[0]);
    to[1] = even_a + a * odd_a, to[2] = even_a - a * odd_a;
    to[3] = even_b + b * odd_b, to[4] = even_b - b * odd_b;
    to[5] = (x[5] - bb * x[3]) - aa * odd_a;
  }
};

// G
struct WeightTransform {
  static constexpr int kIn = kTaps, kOut = kInputs;

  static MXOP_INLINE void Apply(const Pixel* w, Pixel* to) {
    const Pixel even_a = kAtA * w[0] + kAtA * aa * w[2], even_b = kAtB * w[0] + kAtB * bb * w[2];
    to[0] = kAt0 * w[0];
    to[1] = even_a + kAtA * a * w[1], to[2] = even_a - kAtA * a * w[1];
    to[3] = even_b + kAtB * b * w[1], to[4] = even_b - kAtB * b * w[1];
    to[5] = w[2];
  }
};

// A'
struct OutputTransform {
  static constexpr int kIn = kInputs, kOut = kOutputs;

  static MXOP_INLINE void Apply(const Pixel* m, Pixel* to) {
    const Pixel even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Pixel even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = a * odd_a + b * odd_b;
    to[2] = aa * even_a + bb * even_b;
    to[3] = m[5] + aa * a * odd_a + bb * b * odd_b;
  }
};

// A
struct GradientTransform {
  static constexpr int kIn = kOutputs, kOut = kInputs;

  static MXOP_INLINE void Apply(const Pixel* dy, Pixel* to) {
    const Pixel even_a = dy[0] + aa * dy[2], odd_a = dy[1] + aa * dy[3];
    const Pixel even_b = dy[0] + bb * dy[2], odd_b = dy[1] + bb * dy[3];
    to[0] = dy[0];
    to[1] = even_a + a * odd_a, to[2] = even_a - a * odd_a;
    to[3] = even_b + b * odd_b, to[4] = even_b - b * odd_b;
    to[5] = dy[3];
  }
};

// G'
struct WeightGradientTransform {
  static constexpr int kIn = kInputs, kOut = kTaps;

  static MXOP_INLINE void Apply(const Pixel* m, Pixel* to) {
    const Pixel even_a = m[1] + m[2], even_b = m[3] + m[4];
    to[0] = kAt0 * m[0] + kAtA * even_a + kAtB * even_b;
    to[1] = kAtA * a * (m[1] - m[2]) + kAtB * b * (m[3] - m[4]);
    to[2] = m[5] + kAtA * aa * even_a + kAtB * bb * even_b;
  }
};

// Applies the transform to the rows and then to the columns of a square. It takes the square's
// elements from read(row, column), and gives the results to write(row, column, value).
template <class Transform, class Read, class Write>
MXOP_INLINE void TransformSquare(Read&& read, Write&& write) {
  constexpr int kIn = Transform::kIn, kOut = Transform::kOut;
  Pixel half_done[kIn][kOut];
  cpu::Unrolled<kIn>([&](int row) MXOP_INLINE_LAMBDA {
    Pixel in[kIn];
    cpu::Unrolled<kIn>([&](int column) MXOP_INLINE_LAMBDA { in[column] = read(row, column); });
    Transform::Apply(in, half_done[row]);
  });
  cpu::Unrolled<kOut>([&](int column) MXOP_INLINE_LAMBDA {
    Pixel in[kIn], out[kOut];
    cpu::Unrolled<kIn>([&](int row) MXOP_INLINE_LAMBDA { in[row] = half_done[row][column]; });
    Transform::Apply(in, out);
    cpu::Unrolled<kOut>([&](int row) MXOP_INLINE_LAMBDA { write(row, column, out[row]); });
  });
}

}  // namespace mxop::winograd
