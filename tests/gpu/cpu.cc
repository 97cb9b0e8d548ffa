// Stands in for the parts of the CPU's side that self-tests do not need.
#include "dispatch/cpu.h"

#include <stdexcept>

#include "cpu/sweep/activation.h"

namespace mxop::cpu {

InstructionSet ActiveInstructionSet() { return InstructionSet::baseline; }

// Its loops would take seconds to compile.
template <class A>
Loops<A> WithActivation(Loops<A>, DType) {
  throw std::logic_error("a self-test has an activation, which no GPU kernel applies");
}

template Loops<float> WithActivation(Loops<float>, DType);
template Loops<double> WithActivation(Loops<double>, DType);

}  // namespace mxop::cpu
