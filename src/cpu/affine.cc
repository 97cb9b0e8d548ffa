#include "cpu/affine.h"

#include "cpu/sweep.h"

namespace mxop::cpu {

void Affine(const Operands& operands, const std::vector<AffineChannel>& channels, int threads) {
  if (!operands.out.wanted()) return;
  VisitFloat(operands.dtype, [&](auto element) {
    Sweep<decltype(element)>(operands, AffineFormula<const AffineChannel*>{channels.data()},
                             threads);
  });
}

}  // namespace mxop::cpu
