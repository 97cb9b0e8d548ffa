// A test case runs part of a self-test on the device and on the CPU, and compares every array.
#pragma once

#include "src_cuda/selftest/fixture.h"

namespace mxop::cuda {

// Any other outcome says what went wrong.
inline constexpr char kPassed[] = "passed", kUnsupported[] = "was turned down by cuDNN";

// All the variants of a self-test that launch the same kernels, and so cost no more to compile.
class TestCase {
 public:
  // Finds them by dry runs, which launch nothing.
  static std::vector<TestCase> AllOf(const SelfTest& test, const Stream& stream);

  const Launches& launches() const { return launches_; }
  std::string Names() const;  // of those, each after a line break

  // Uses the stream's workspace, and waits. Throws for a cause that may pass, such as a lack of
  // memory.
  std::string Outcome(const Stream& stream) const;

 private:
  TestCase(const SelfTest& test, const Launches& launches) : test_(&test), launches_(launches) {}

  std::string OutcomeOf(const Variant& variant, const Stream& stream) const;

  const SelfTest* test_;
  Launches launches_;
  std::vector<Variant> variants_;
};

}  // namespace mxop::cuda
