#include "cpu/backend.h"
#include "kernels/cpu_only.h"

namespace mxop {

template <class Kernel>
void OnCpu<Kernel>::Run(const Args& args, int threads) {
  cpu::Backend backend(threads);
  Kernel::Run(args, backend);
}

template struct OnCpu<SoftmaxForward>;
template struct OnCpu<SoftmaxBackward>;
template struct OnCpu<Norm>;
template struct OnCpu<MeanAndVariance>;

}  // namespace mxop
