// A trial plays a script on the card and on the CPU, and compares every array.
#pragma once

#include "src_cuda/selftest/fixture.h"

namespace mxop::cuda {

// Any other outcome says what went wrong.
inline constexpr char kPassed[] = "passed", kUnsupported[] = "was turned down by cuDNN";

// All the variants of a script that launch the same kernels, and so cost no more to compile.
class Trial {
 public:
  // Only rehearses.
  static std::vector<Trial> AllOf(const Script& script, const Stream& stream);

  const Launches& launches() const { return launches_; }
  std::string Names() const;  // of those, each after a line break

  // Uses the stream's workspace, and waits. Throws for a cause that may pass, such as a lack of
  // memory.
  std::string Outcome(const Stream& stream) const;

 private:
  Trial(const Script& script, const Launches& launches) : script_(&script), launches_(launches) {}

  std::string OutcomeOf(const Variant& variant, const Stream& stream) const;

  const Script* script_;
  Launches launches_;
  std::vector<Variant> variants_;
};

}  // namespace mxop::cuda
