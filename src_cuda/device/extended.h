// A float64 whose exponent never runs out. It does for a GPU what long double does for the CPU.
#pragma once

#include <cmath>
#include <limits>

#include "src_cuda/device/builtins.h"

namespace mxop::cuda {

class Extended {
 public:
  Extended() = default;
  MXOP_DEVICE Extended(double value) : Extended(Scaled(value, 0)) {}
  MXOP_DEVICE explicit operator double() const { return ToDouble(*this); }

  // value * 2^exponent
  static MXOP_OUT_OF_LINE Extended Scaled(double value, int exponent) {
    Extended result;
    result.fraction_ = value;
    // These make zero the smallest term of any sum, and infinity and NaN the largest.
    result.exponent_ = value == 0 ? -kFar : kFar;
    if (value != 0 && std::isfinite(value)) {
      result.fraction_ = std::frexp(value, &result.exponent_);
      result.exponent_ += exponent;
    }
    return result;
  }

  friend MXOP_OUT_OF_LINE Extended operator+(Extended a, Extended b) {
    const int top = a.exponent_ > b.exponent_ ? a.exponent_ : b.exponent_;
    return Scaled(
        std::ldexp(a.fraction_, a.exponent_ - top) + std::ldexp(b.fraction_, b.exponent_ - top),
        top);
  }
  friend MXOP_DEVICE Extended operator-(Extended a, Extended b) {
    b.fraction_ = -b.fraction_;
    return a + b;
  }
  friend MXOP_DEVICE Extended operator*(Extended a, Extended b) {
    return Scaled(a.fraction_ * b.fraction_, a.exponent_ + b.exponent_);
  }
  friend MXOP_OUT_OF_LINE Extended operator/(Extended a, Extended b) {
    return Scaled(a.fraction_ / b.fraction_, a.exponent_ - b.exponent_);
  }
  friend MXOP_OUT_OF_LINE Extended sqrt(Extended a) {
    const int odd = a.exponent_ & 1;
    return Scaled(std::sqrt(a.fraction_ * (1 + odd)), (a.exponent_ - odd) / 2);
  }
  friend MXOP_DEVICE Extended abs(Extended a) {
    a.fraction_ = std::abs(a.fraction_);
    return a;
  }
  MXOP_DEVICE Extended& operator+=(Extended b) { return *this = *this + b; }

  friend MXOP_DEVICE bool operator==(Extended a, Extended b) {
    return a.fraction_ == b.fraction_ && a.exponent_ == b.exponent_;
  }
  friend MXOP_DEVICE bool operator<(Extended a, Extended b) { return (a - b).fraction_ < 0; }
  friend MXOP_DEVICE bool operator>(Extended a, Extended b) { return b < a; }
  friend MXOP_DEVICE bool operator<=(Extended a, Extended b) { return a < b || a == b; }
  friend MXOP_DEVICE bool operator>=(Extended a, Extended b) { return b <= a; }

 private:
  static constexpr int kFar = 1 << 24;

  static MXOP_OUT_OF_LINE double ToDouble(Extended a) {
    return std::ldexp(a.fraction_, a.exponent_);
  }

  double fraction_;
  int exponent_;
};

}  // namespace mxop::cuda

namespace std {

// Far beyond anything that a formula can make of float64 data.
template <>
struct numeric_limits<mxop::cuda::Extended> {
  static mxop::cuda::Extended min() { return mxop::cuda::Extended::Scaled(1, -(1 << 20)); }
  static mxop::cuda::Extended max() { return mxop::cuda::Extended::Scaled(1, 1 << 20); }
};

}  // namespace std
