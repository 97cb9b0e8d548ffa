// Winograd's F(m x m, 3 x 3): a tile of m x m outputs takes (m + 2)^2 multiplications for each pair
// of channels, where the direct sum takes 9 m^2.
//
//   y = A' [(G w G') * (B' x B)] A           dw = G' [(A dy A') * (B' x B)] G
//
// Any other window is a sum of such terms, on shifted or interleaved inputs: see Piece.
//
// Below, Data is B', Weight is G, Output is A', Gradient is A and WeightGradient is G'.
#pragma once

#include "cpu/planes.h"

namespace mxop::winograd {

using cpu::Pixel;

inline constexpr int kTaps = 3, kWindow = kTaps * kTaps;

template <int kOutputs>
struct Transforms;

// These evaluate polynomials at 0, 1, -1 and infinity, and round about as little as a direct sum.
template <>
struct Transforms<2> {
  static MXOP_INLINE void Data(const Pixel (&x)[4], Pixel (&to)[4]) {
    to[0] = x[0] - x[2], to[1] = x[2] + x[1], to[2] = x[2] - x[1], to[3] = x[3] - x[1];
  }

  static MXOP_INLINE void Weight(const Pixel (&w)[3], Pixel (&to)[4]) {
    const Pixel even = 0.5f * (w[0] + w[2]);
    to[0] = w[0], to[1] = even + 0.5f * w[1], to[2] = even - 0.5f * w[1], to[3] = w[2];
  }

  static MXOP_INLINE void Output(const Pixel (&m)[4], Pixel (&to)[2]) {
    to[0] = m[1] + m[2] + m[0], to[1] = m[1] - m[2] + m[3];
  }

  static MXOP_INLINE void Gradient(const Pixel (&dy)[2], Pixel (&to)[4]) {
    to[0] = dy[0], to[1] = dy[0] + dy[1], to[2] = dy[0] - dy[1], to[3] = dy[1];
  }

  static MXOP_INLINE void WeightGradient(const Pixel (&m)[4], Pixel (&to)[3]) {
    const Pixel even = 0.5f * (m[1] + m[2]);
    to[0] = m[0] + even, to[1] = 0.5f * (m[1] - m[2]), to[2] = m[3] + even;
  }
};

// These evaluate them at 0, +-a, +-b and infinity. This a and b are exact in binary, and give under
// half the rounding error of the usual 1 and 2.
template <>
struct Transforms<4> {
  static constexpr float a = 0.625f, b = 1.5f, aa = a * a, bb = b * b;
  // What Lagrange's interpolation divides by at 0, +-a and +-b.
  static constexpr float kAt0 = 1 / (double(aa) * bb), kAtA = 1 / (2.0 * aa * (aa - bb)),
                         kAtB = 1 / (2.0 * bb * (bb - aa));

  static MXOP_INLINE void Data(const Pixel (&x)[6], Pixel (&to)[6]) {
    const Pixel even_a = x[4] - bb * x[2], odd_a = x[3] - bb * x[1];
    const Pixel even_b = x[4] - aa * x[2], odd_b = x[3] - aa * x[1];
    to[0] = even_a - aa * (x[2] - bb * x[0]);
    to[1] = even_a + a * odd_a, to[2] = even_a - a * odd_a;
    to[3] = even_b + b * odd_b, to[4] = even_b - b * odd_b;
    to[5] = (x[5] - bb * x[3]) - aa * odd_a;
  }

  static MXOP_INLINE void Weight(const Pixel (&w)[3], Pixel (&to)[6]) {
    const Pixel even_a = kAtA * w[0] + kAtA * aa * w[2], even_b = kAtB * w[0] + kAtB * bb * w[2];
    to[0] = kAt0 * w[0];
    to[1] = even_a + kAtA * a * w[1], to[2] = even_a - kAtA * a * w[1];
    to[3] = even_b + kAtB * b * w[1], to[4] = even_b - kAtB * b * w[1];
    to[5] = w[2];
  }

  static MXOP_INLINE void Output(const Pixel (&m)[6], Pixel (&to)[4]) {
    const Pixel even_a = m[1] + m[2], odd_a = m[1] - m[2];
    const Pixel even_b = m[3] + m[4], odd_b = m[3] - m[4];
    to[0] = m[0] + even_a + even_b;
    to[1] = a * odd_a + b * odd_b;
    to[2] = aa * even_a + bb * even_b;
    to[3] = m[5] + aa * a * odd_a + bb * b * odd_b;
  }

  static MXOP_INLINE void Gradient(const Pixel (&dy)[4], Pixel (&to)[6]) {
    const Pixel even_a = dy[0] + aa * dy[2], odd_a = dy[1] + aa * dy[3];
    const Pixel even_b = dy[0] + bb * dy[2], odd_b = dy[1] + bb * dy[3];
    to[0] = dy[0];
    to[1] = even_a + a * odd_a, to[2] = even_a - a * odd_a;
    to[3] = even_b + b * odd_b, to[4] = even_b - b * odd_b;
    to[5] = dy[3];
  }

  static MXOP_INLINE void WeightGradient(const Pixel (&m)[6], Pixel (&to)[3]) {
    const Pixel even_a = m[1] + m[2], even_b = m[3] + m[4];
    to[0] = kAt0 * m[0] + kAtA * even_a + kAtB * even_b;
    to[1] = kAtA * a * (m[1] - m[2]) + kAtB * b * (m[3] - m[4]);
    to[2] = m[5] + kAtA * aa * even_a + kAtB * bb * even_b;
  }
};

template <int kIn, int kOut>
constexpr std::pair<int, int> SidesOf(void (*)(const Pixel (&)[kIn], Pixel (&)[kOut])) {
  return {kIn, kOut};
}

// Applies one of those to the rows and then to the columns of a square. It takes the square's
// elements from read(row, column), and gives the results to write(row, column, value).
template <auto transform, class Read, class Write>
MXOP_INLINE void TransformSquare(Read&& read, Write&& write) {
  constexpr int kIn = SidesOf(transform).first, kOut = SidesOf(transform).second;
  Pixel half_done[kIn][kOut];
  cpu::Unrolled<kIn>([&](int row) MXOP_INLINE_LAMBDA {
    Pixel in[kIn];
    cpu::Unrolled<kIn>([&](int column) MXOP_INLINE_LAMBDA { in[column] = read(row, column); });
    transform(in, half_done[row]);
  });
  cpu::Unrolled<kOut>([&](int column) MXOP_INLINE_LAMBDA {
    Pixel in[kIn], out[kOut];
    cpu::Unrolled<kIn>([&](int row) MXOP_INLINE_LAMBDA { in[row] = half_done[row][column]; });
    transform(in, out);
    cpu::Unrolled<kOut>([&](int row) MXOP_INLINE_LAMBDA { write(row, column, out[row]); });
  });
}

}  // namespace mxop::winograd
