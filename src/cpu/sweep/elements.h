// Applies a step (core/steps.h) to one vector of its operands.
#pragma once

#include "cpu/simd.h"
#include "cpu/sweep/activation.h"
#include "cpu/sweep/gamma_beta.h"
#include "cpu/sweep/sweep.h"

namespace mxop::cpu {

// In elements. Hardware prefetching stops at each 4 KB page; this does not.
template <class T>
inline constexpr int64_t kPrefetchAhead = 2048 / sizeof(T);

// A prefetch never faults, so the index may lie past the end.
template <class T>
MXOP_INLINE void Prefetch(const T* base, int64_t index) {
  const uintptr_t address = reinterpret_cast<uintptr_t>(base) + index * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, 2);
}

// What is known of a vector's channels before they are summed.
template <class A, class Step>
struct Given {
  static constexpr int kScaleShifts = Step::kActivates == Activates::kNone ? 0 : kActivationValues;
  Vec<A> center;
  Vec<A> scale_shift[kScaleShifts + 1];  // one spare, since an array cannot be empty

  MXOP_INLINE Given(Vec<A> center) : center(center), scale_shift{} {}

  // load(row) gives the vector's part of a row of the coefficients.
  template <class Loader>
  static MXOP_INLINE Given From(const Coefficients<A>& coefficients, Loader&& load) {
    Given given(load(coefficients.centers));
    Unrolled<kScaleShifts>([&](int k) MXOP_INLINE_LAMBDA {
      given.scale_shift[k] = load(coefficients.scale_shifts[k]);
    });
    return given;
  }

  static MXOP_INLINE Given From(const WideSolution<A>& solution) {
    Given given(Broadcast(solution.center));
    Unrolled<kScaleShifts>([&](int k) MXOP_INLINE_LAMBDA {
      given.scale_shift[k] = Broadcast(solution.scale_shift[k]);
    });
    return given;
  }

  template <class Extent>
  MXOP_INLINE Given Within(Extent extent) const {
    Given given(ZeroBeyond(center, extent));
    Unrolled<kScaleShifts>([&](int k) MXOP_INLINE_LAMBDA {
      given.scale_shift[k] = ZeroBeyond(scale_shift[k], extent);
    });
    return given;
  }
};

// For a parameter that a center alone may be passed to.
template <class A, class Step>
using GivenOrCenter = std::common_type_t<Given<A, Step>>;

struct NoActivation {
  explicit NoActivation(const Activation*) {}
};

// T is the element type and A the type of the arithmetic.
template <class T, class A, class Step, class Weighting = Unweighted>
struct Elements {
  using V = Vec<A>;
  using Channels = Given<A, Step>;
  using Rule =
      std::conditional_t<Step::kActivates == Activates::kNone, NoActivation, ActivationRule<T, A>>;
  static constexpr int kLine = kCacheLine / sizeof(T);  // elements

  const T* x;
  const T* dy;
  T* out;
  bool adds;
  GammaBeta gamma_beta;
  Weighting weighting;
  Rule rule;

  static MXOP_INLINE Elements Of(const Operands& operands) {
    return {static_cast<const T*>(operands.x),
            static_cast<const T*>(operands.dy),
            static_cast<T*>(operands.out.data),
            operands.out.adds(),
            operands.gamma_beta,
            {},
            Rule(operands.activation)};
  }

  // The same, for the part of the array that a weighting of cpu/sweep/gamma_beta.h makes of
  // `where`.
  template <template <class, class> class Kind>
  MXOP_INLINE auto Weighted(int64_t where) const {
    if constexpr (Step::kWeighted) {
      return Elements<T, A, Step, Kind<T, A>>{x,   dy, out, adds, gamma_beta, {gamma_beta, where},
                                              rule};
    } else {
      return *this;
    }
  }

  template <class Extent>
  MXOP_INLINE V Centered(int64_t index, Extent extent, V center) const {
    const V value = Load<A>(x + index, extent);
    return Step::kCentered ? value - center : value;
  }

  // What is given must be zero beyond the extent.
  template <class Extent>
  MXOP_INLINE void Accumulate(int64_t index, Extent extent, const Channels& given, V* sums) const {
    Step::Add(sums, Centered(index, extent, given.center), Gradient(index, extent, given));
    if constexpr (Step::kActivates == Activates::kBackward) {
      const V z = Rule::Input(Load<A>(x + index, extent), given.scale_shift);
      sums[kSlopeSum] += Rule::SlopeGradient(z, Load<A>(dy + index, extent));
    }
  }

  // What the output must hold afterwards.
  template <class Extent>
  MXOP_INLINE V Result(int64_t index, Extent extent, const Channels& given,
                       const V* factors) const {
    const V value = Mapped(index, extent, given, factors);
    return __builtin_expect(adds, false) ? value + Load<A>(out + index, extent) : value;
  }

  // Maps `count` adjacent elements. coefficients(i, extent, factors) fills in the factors of the
  // vector at `index + i`, and returns what is given of it. Inputs are prefetched `ahead` elements
  // on.
  template <class Coefficients>
  MXOP_INLINE void MapPiece(int64_t index, int64_t count, int64_t ahead, bool streaming,
                            Coefficients&& coefficients) const {
    const auto put = [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      V factors[Step::kFactors];
      const Channels given = coefficients(i, extent, factors);
      Store<A>(out + index + i, Result(index + i, extent, given, factors), extent);
    };
    // Only whole cache lines are streamed.
    const uintptr_t to_next_line = -reinterpret_cast<uintptr_t>(out + index) % kCacheLine;
    const int64_t head = streaming ? std::min<int64_t>(to_next_line / sizeof(T), count) : 0;
    const int64_t tail = kIsWide<A> ? head : head + (count - head) / kLine * kLine;
    if constexpr (!kIsWide<A>) {
      for (int64_t i = head; streaming && i < tail; i += kLanes<A>) {
        V factors[Step::kFactors];
        const Channels given = coefficients(i, Whole(), factors);
        PrefetchInputs(index + i + ahead);
        StoreNontemporal<A>(out + index + i, Mapped(index + i, Whole(), given, factors));
      }
      for (int64_t i = 0; !streaming && i < tail; i += kLine) {
        PrefetchInputs(index + i + ahead);
        Prefetch(out, index + i + ahead);
        for (int part = 0; part < kLine; part += kLanes<A>) put(i + part, Whole());
      }
    }
    // The head and then the tail, in one loop so that they share their code.
    for (int64_t begin = head > 0 ? 0 : tail; begin < count;) {
      const int64_t end = begin < head ? head : count;
      PrefetchInputs(index + begin + ahead);
      ForEachVector<A>(end - begin,
                       [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA { put(begin + i, extent); });
      begin = std::max(end, tail);
    }
  }

  MXOP_INLINE void PrefetchInputs(int64_t index) const {
    Prefetch(x, index);
    if constexpr (Step::kInputs == 2) Prefetch(dy, index);
  }

 private:
  template <class Extent>
  MXOP_INLINE V Mapped(int64_t index, Extent extent, const Channels& given,
                       const V* factors) const {
    const V second = Gradient(index, extent, given);
    const V value = Step::Of(factors, Centered(index, extent, given.center), second);
    if constexpr (Step::kActivates == Activates::kForward)
      return rule.Apply(value, second, given.scale_shift);
    return Step::kInputs == 1 ? weighting.ScaleAndShift(value, index, extent) : value;
  }

  template <class Extent>
  MXOP_INLINE V Gradient(int64_t index, Extent extent, const Channels& given) const {
    const V value = Load<A>(dy + index, extent);
    if constexpr (Step::kActivates == Activates::kBackward) {
      return rule.Gradient(Rule::Input(Load<A>(x + index, extent), given.scale_shift), value,
                           given.scale_shift);
    }
    return weighting.Scale(value, index, extent);
  }
};

}  // namespace mxop::cpu
