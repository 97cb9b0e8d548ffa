// A self-test runs an operator's passes on the device and on the CPU, and compares every array.
#pragma once

#include <set>

#include "src_cuda/selftest/fixture.h"

namespace mxop::cuda {

inline constexpr char kPassed[] = "passed";

struct SelfTest {
  // `run` does the forward and the backward passes. Given the same answers by the fixture, it must
  // ask for the same arrays.
  SelfTest(const char* operators, void (*run)(Fixture&), bool needs_cudnn = false);
  SelfTest(const SelfTest&) = delete;

  // Making one is what lists it.
  static std::vector<const SelfTest*>& All();

  // Whether it passes on this device, in this dtype or else in all. Unless the cache knows, the
  // first call waits for a child process, and says on standard error if it fails. The answer then
  // never changes, so no step mixes our kernels with stock's.
  bool Passes(Gpu& gpu, std::optional<DType> dtype) const;

  // ---- For that child

  std::set<const Kernel*> Kernels(const Stream& stream, std::optional<DType> dtype) const;

  // kPassed, or what went wrong. Calls `progress` after each variant. Throws for a cause that may
  // pass, such as a lack of memory.
  std::string Outcome(const Stream& stream, std::optional<DType> dtype, void (*progress)()) const;

  const char* const operators;  // as messages name them
  void (*const run)(Fixture& fixture);
  const bool needs_cudnn;  // and if it fails, our own kernels serve
};

// What MXOP_SELF_TEST_TIMEOUT says. Throws std::runtime_error if it is not a positive number.
double SelfTestTimeout();

}  // namespace mxop::cuda
