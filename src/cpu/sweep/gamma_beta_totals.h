// The gradients of gamma and beta: sums of dy * u and of dy that run across channels.
#pragma once

#include <cmath>
#include <cstring>
#include <vector>

#include "cpu/sweep/plan.h"

namespace mxop::cpu {

// Totals for each chunk, so that no two threads share one and the order of additions is fixed.
class GammaBetaTotals {
 public:
  enum Kind { kDgamma, kDbeta, kKinds };

  // One chunk's, from some parameter on.
  struct Cursor {
    double* sums;
    double* lost;
    int64_t stride;

    // Takes a double or a vector of them. For float64 data the totals are no wider than their
    // terms, so what each addition rounds away is kept beside them.
    template <bool kCompensated, class Value>
    __attribute__((always_inline)) void Add(int kind, int64_t parameter, Value term) const {
      const int64_t at = kind * stride + parameter;
      Value before, error;
      std::memcpy(&before, sums + at, sizeof before);
      const Value after = before + term, taken = after - before;
      std::memcpy(sums + at, &after, sizeof after);
      if (!kCompensated) return;
      std::memcpy(&error, lost + at, sizeof error);
      error += (before - (after - taken)) + (term - taken);
      std::memcpy(lost + at, &error, sizeof error);
    }
  };

  GammaBetaTotals() = default;
  GammaBetaTotals(int64_t chunks, int64_t parameters, DType dtype)
      : chunks_(chunks),
        stride_(RoundUp(parameters, kPadding)),
        totals_(chunks * kKinds * stride_),
        lost_(dtype == DType::kFloat64 ? totals_.size() : 0) {}

  Cursor From(int64_t chunk, int64_t parameter) {
    const int64_t at = Index(chunk, kDgamma) + parameter;
    return {&totals_[at], lost_.empty() ? nullptr : &lost_[at], stride_};
  }

  // Adds the chunks by halves. Afterwards, Sum gives the totals.
  void Finish() {
    for (size_t i = 0; i < lost_.size(); ++i) totals_[i] += std::isfinite(lost_[i]) ? lost_[i] : 0;
    for (; chunks_ > 1; chunks_ = DivideUp(chunks_, 2)) {
      const int64_t count = Index(chunks_ / 2, kDgamma);
      const int64_t upper = Index(DivideUp(chunks_, 2), kDgamma);
      for (int64_t i = 0; i < count; ++i) totals_[i] += totals_[upper + i];
    }
  }

  double Sum(Kind kind, int64_t parameter) const { return totals_[Index(0, kind) + parameter]; }

 private:
  static constexpr int kPadding = 16;  // whole vectors are added

  int64_t Index(int64_t chunk, Kind kind) const { return (chunk * kKinds + kind) * stride_; }

  int64_t chunks_ = 0;
  int64_t stride_ = 0;
  std::vector<double> totals_;
  std::vector<double> lost_;
};

}  // namespace mxop::cpu
