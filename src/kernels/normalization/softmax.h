// With d = (x - max(x)) / temperature along one axis:
//
//   softmax       y = exp(d) / sum(exp(d))      dx = y * (dy - sum(dy * y)) / temperature
//   log_softmax   y = d - log(sum(exp(d)))      dx = (dy - exp(y) * sum(dy)) / temperature
#pragma once

#include "core/backend.h"
#include "core/rows.h"

namespace mxop {

struct SoftmaxArgs {
  RowOperands operands;  // going backward, x is the forward pass's output
  double temperature;
  bool is_log;
  Output dlengths;  // backward only: zeros
};

template <class A, bool kIsLog>
struct SoftmaxFormula {
  using Number = A;
  static constexpr int kInputs = 1;
  static constexpr bool kHasPeak = true, kMapsTerms = !kIsLog;

  // Their product is 1 / temperature. The first is exact. It has the sign, and halves x if a
  // difference that overflows could still matter.
  A before;
  A after;

  explicit SoftmaxFormula(double temperature)
      : before((temperature < 0 ? -1 : 1) * (temperature * temperature > 1 ? 0.5 : 1)),
        after(1 / (temperature * before)) {}

  A Padding() const { return -before / A(0); }

  template <class V>
  V Key(V x) const {
    return x * before;
  }

  template <class Math, class V>
  V Term(V x, V, V peak) const {
    return Math::Exp((Key(x) - peak) * after);
  }

  template <class Math, class V>
  V Factor(V sum) const {
    if constexpr (kIsLog) return Math::Log(sum);
    return 1 / sum;
  }

  template <class Math, class V>
  V Of(V x_or_term, V, V peak, V factor) const {
    return kIsLog ? (Key(x_or_term) - peak) * after - factor : x_or_term * factor;
  }
};

template <class A, bool kIsLog>
struct SoftmaxGradientFormula {
  using Number = A;
  static constexpr int kInputs = 2;
  static constexpr bool kHasPeak = false, kMapsTerms = false;
  A scale;

  explicit SoftmaxGradientFormula(double temperature) : scale(1 / temperature) {}

  A Padding() const { return 0; }

  template <class Math, class V>
  V Term(V y, V dy, V) const {
    return kIsLog ? dy : dy * y;
  }

  template <class Math, class V>
  V Factor(V sum) const {
    return sum;
  }

  template <class Math, class V>
  V Of(V y, V dy, V, V sum) const {
    if constexpr (kIsLog) return (dy - Math::Exp(y) * sum) * scale;
    return (y * dy - y * sum) * scale;  // dy - sum could overflow
  }
};

template <template <class, bool> class Formula, class Backend>
void RunSoftmax(const SoftmaxArgs& args, Backend& backend) {
  const RowOperands& operands = args.operands;
  if (!operands.arrays.out.wanted() || operands.arrays.view.size() == 0) return;
  const auto run = [&](auto number) {
    using A = decltype(number);
    args.is_log ? backend.Rows(operands, Formula<A, true>(args.temperature))
                : backend.Rows(operands, Formula<A, false>(args.temperature));
  };
  const double square = args.temperature * args.temperature;
  const bool is_wide = operands.arrays.dtype == DType::kFloat64 ||
                       operands.out_dtype == DType::kFloat64 || square < 1e-60 || square > 1e60;
  is_wide ? run(double()) : run(float());
}

struct SoftmaxForward {
  using Args = SoftmaxArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    RunSoftmax<SoftmaxFormula>(args, backend);
  }
};

struct ZeroWords {
  int32_t* words;

  void operator()(int64_t index) const { words[index] = 0; }
};

struct SoftmaxBackward {
  using Args = SoftmaxArgs;

  template <class Backend>
  static void Run(const Args& args, Backend& backend) {
    RunSoftmax<SoftmaxGradientFormula>(args, backend);
    // Last, since MXNet may give this gradient the memory of the lengths.
    if (args.dlengths.request != Request::kWrite) return;
    const int words = args.operands.lengths.dtype == DType::kInt64 ? 2 : 1;
    backend.ForEach(args.operands.arrays.view.channels() * words,
                    ZeroWords{static_cast<int32_t*>(args.dlengths.data)});
  }
};

}  // namespace mxop
