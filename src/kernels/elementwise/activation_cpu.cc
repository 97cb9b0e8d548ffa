#include "kernels/elementwise/activation.h"

#include "cpu/sweep/loops.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace cpu {
namespace {

// Maps each element to itself, so that only the activation is left.
template <class SumStep, class MapStep>
struct Identity {
  using Sums = SumStep;
  using Map = MapStep;
  static constexpr int kResults = 0;
  static constexpr Centering kCentering = Centering::kGiven;

  static double Center(int64_t) { return 0; }

  template <class A>
  static SolveStatus Solve(int64_t, Solution<A, Identity>& s) {
    s.factors[0] = 1;
    if constexpr (Map::kActivates == Activates::kForward) {
      s.factors[1] = 1;
      s.factors[2] = -0.0;
    } else {
      s.factors[1] = s.factors[2] = 0;
      s.factors[3] = 1;
    }
    return SolveStatus::kReady;
  }
};

using Forward = MapOnly<Identity<NoSums, MapActivated>>;
using Backward = MapOnly<Identity<SumActivationGradient, MapActivationGradient>>;

template <class A, class Pass>
Loops<A> LoopsFor(DType dtype) {
  if constexpr (std::is_same_v<A, double>)
    return LoopsOf<double, Pass>();
  else if (dtype == DType::kFloat16)
    return LoopsOf<Half, Pass>();
  else if (dtype == DType::kBfloat16)
    return LoopsOf<Bfloat16, Pass>();
  else
    return LoopsOf<float, Pass>();
}

template <class Pass>
void RunAlone(const Operands& operands, int threads) {
  const auto sweep = [&](auto loops) {
    if (!operands.activation->slope_gradients) loops.sums = 0;
    const Pass pass{};
    Sweep(operands, loops, &pass, {}, threads);
  };
  if (operands.dtype == DType::kFloat64) return sweep(LoopsFor<double, Pass>(operands.dtype));
  sweep(LoopsFor<float, Pass>(operands.dtype));
}

}  // namespace

template <class A>
Loops<A> WithActivation(Loops<A> loops, DType dtype) {
  const Loops<A> general =
      loops.reads_dy ? LoopsFor<A, Backward>(dtype) : LoopsFor<A, Forward>(dtype);
  if (loops.sums > 0 && general.sums > 0) {
    loops.sums = general.sums;
    std::copy_n(general.sum, 2, loops.sum);
    loops.repair.sum = general.repair.sum;
  }
  loops.factors = general.factors;
  loops.reads_dy = general.reads_dy;
  loops.activates = general.activates;
  std::copy_n(general.map, 2, loops.map);
  loops.repair.map = general.repair.map;
  return loops;
}

template Loops<float> WithActivation(Loops<float>, DType);
template Loops<double> WithActivation(Loops<double>, DType);

}  // namespace cpu

void ActivationForward::Run(const Args& operands, cpu::Context& context) {
  cpu::RunAlone<cpu::Forward>(operands, context.threads);
}

void ActivationBackward::Run(const Args& operands, cpu::Context& context) {
  cpu::RunAlone<cpu::Backward>(operands, context.threads);
}

MXOP_CPU_KERNEL(ActivationForward);
MXOP_CPU_KERNEL(ActivationBackward);

}  // namespace mxop
