// A kernel is one pass of an operator. It is a struct in kernels/FAMILY/NAME.h, with the type
// `Args` and one of these functions:
//
//   template <class Backend> static void Run(const Args&, Backend&)    for both devices
//   static void Run(const Args&, cpu::Context&)                        for the CPU only
//
// No list holds them. NAME_cpu.cc and src_cuda/operators/NAME.cc compile each, and the linker finds
// it.
#pragma once

#include <type_traits>

namespace mxop {

// A template's address cannot be taken without its arguments.
template <class Kernel, class = void>
inline constexpr bool kIsCpuOnly = false;

template <class Kernel>
inline constexpr bool kIsCpuOnly<Kernel, std::void_t<decltype(&Kernel::Run)>> = true;

}  // namespace mxop
