// The CPU kernels that trials compare with: those of ops/all.h, for any processor.
#include <stdexcept>

#include "cpu/backend.h"
#include "cpu/clip.h"
#include "dispatch/kernels.h"

namespace mxop::cpu {
namespace {

template <class... Kernels>
void Run(KernelList<Kernels...>, int index, const void* args, int threads) {
  Backend backend(threads);
  ((index-- ? void() : Kernels::Run(*static_cast<const typename Kernels::Args*>(args), backend)),
   ...);
}

}  // namespace

// Its loops would take seconds to compile.
template <class A>
Loops<A> WithActivation(Loops<A>, DType) {
  throw std::logic_error("a trial has an activation, which no GPU kernel applies");
}

const Kernels& ActiveKernels() {
  static const Kernels kernels = [] {
    Kernels table{};
    table.run = [](int index, const void* args, int threads) {
      Run(AllKernels(), index, args, threads);
    };
    table.clip_global_norm = ClipGlobalNorm;
    return table;
  }();
  return kernels;
}

}  // namespace mxop::cpu
