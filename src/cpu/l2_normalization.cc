#include "cpu/kernels.h"
#include "cpu/sweep.h"

namespace mxop::cpu {

void L2NormalizationForward(const L2NormalizationArgs& args, int threads) {
  VisitFloat(args.operands.dtype, [&](auto element) {
    using T = decltype(element);
    T* norms = static_cast<T*>(args.norm);
    const auto store_norm = [norms](int64_t channel, const auto* results) {
      norms[channel] = Convert<T>(results[0]);
    };
    Sweep<T>(args.operands, L2ForwardFormula{args.eps}, threads, store_norm);
  });
}

void L2NormalizationBackward(const L2NormalizationArgs& args, int threads) {
  if (!args.operands.out.wanted()) return;
  VisitFloat(args.operands.dtype, [&](auto element) {
    Sweep<decltype(element)>(args.operands, L2BackwardFormula{args.eps}, threads);
  });
}

}  // namespace mxop::cpu
