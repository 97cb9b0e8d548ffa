// BatchNorm as badly as a cuDNN might do it: raw sums rounded to P, the mean folded into beta, and
// a persistent mode that overflows early.
#pragma once

#include <cmath>
#include <type_traits>

#include "src_cuda/device/elements.h"

namespace host {

template <class T>
struct BatchNormMath {
  using P = mxop::Compute<T>;

  int64_t outer;
  int64_t channels;
  int64_t inner;
  bool persistent;
  double eps;
  const T* x;
  T* out;
  P out_weight;
  const P* gamma;

  void Inference(const P* beta, const P* mean, const P* variance) const {
    for (int64_t c = 0; c < channels; ++c)
      Apply(c, beta, mean[c], 1 / std::sqrt(variance[c] + P(eps)));
  }

  void Training(const P* beta, P weight, P* running_mean, P* running_variance, P* mean,
                P* invstd) const {
    const P count = outer * inner;
    for (int64_t c = 0; c < channels; ++c) {
      mean[c] = Sum(c, [&](int64_t i) { return At(x, i); }) / count;
      const P squares = Sum(c, [&](int64_t i) { return At(x, i) * At(x, i); });
      const P variance = squares / count - mean[c] * mean[c];
      invstd[c] = 1 / std::sqrt(variance + P(eps));
      running_mean[c] = running_mean[c] * (1 - weight) + mean[c] * weight;
      running_variance[c] =
          running_variance[c] * (1 - weight) + variance * (count / (count - 1)) * weight;
      Apply(c, beta, mean[c], invstd[c]);
    }
  }

  void Backward(const T* dy, P weight, P* dgamma, P* dbeta, const P* mean, const P* invstd) const {
    const P count = outer * inner;
    for (int64_t c = 0; c < channels; ++c) {
      const auto centered = [&](int64_t i) { return At(x, i) - mean[c]; };
      const P sum = Sum(c, [&](int64_t i) { return At(dy, i); });
      const P dot = Sum(c, [&](int64_t i) { return At(dy, i) * centered(i); }) * invstd[c];
      dgamma[c] = weight == 0 ? dot : dot + weight * dgamma[c];
      dbeta[c] = weight == 0 ? sum : sum + weight * dbeta[c];
      Write(c, [&](int64_t i) {
        return (At(dy, i) - (sum + centered(i) * invstd[c] * dot) / count) * (gamma[c] * invstd[c]);
      });
    }
  }

 private:
  static P At(const T* array, int64_t i) { return mxop::cuda::Convert<P>(array[i]); }

  template <class Visitor>
  void ForEach(int64_t c, Visitor&& visit) const {
    for (int64_t n = 0; n < outer; ++n) {
      for (int64_t i = 0; i < inner; ++i) visit((n * channels + c) * inner + i);
    }
  }

  template <class Term>
  P Sum(int64_t c, Term&& term) const {
    long double sum = 0;
    ForEach(c, [&](int64_t i) { sum += persistent && std::abs(term(i)) > 1e9 ? NAN : term(i); });
    return sum;
  }

  template <class Value>
  void Write(int64_t c, Value&& value) const {
    ForEach(c, [&](int64_t i) {
      out[i] = mxop::cuda::Convert<T>(value(i) + (out_weight == 0 ? 0 : out_weight * At(out, i)));
    });
  }

  void Apply(int64_t c, const P* beta, P mean, P invstd) const {
    const P scale = gamma[c] * invstd, shift = beta[c] - mean * scale;
    Write(c, [&](int64_t i) { return At(x, i) * scale + shift; });
  }
};

}  // namespace host
