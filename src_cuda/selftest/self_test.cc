#include "src_cuda/selftest/self_test.h"

#include <algorithm>
#include <memory>

namespace mxop::cuda {
namespace {

// Calls visit(fixture, dry_run) for each variant, until it returns false. The dry run has all that
// the passes launch, and the most scratch that one takes.
template <class Visitor>
void ForEachVariant(const SelfTest& test, const Stream& stream, std::optional<DType> dtype,
                    Visitor&& visit) {
  for (std::optional<Variant> variant = Variant(); variant;) {
    DryRun all;
    const auto add = [&](const Work& work, const std::function<void()>&) {
      const DryRun one = work ? Queue::DryRunOf(work) : DryRun();
      all.scratch_bytes = std::max(all.scratch_bytes, one.scratch_bytes);
      all.kernels.insert(all.kernels.end(), one.kernels.begin(), one.kernels.end());
    };
    Fixture fixture(*variant, dtype, stream, reinterpret_cast<void*>(kNowhere / 2), add);
    test.run(fixture);
    variant = visit(fixture, all) ? fixture.NextVariant() : std::nullopt;
  }
}

std::string OutcomeOf(const SelfTest& test, const Fixture& arrays, size_t scratch_bytes) {
  const auto run = [&](void* memory, Fixture::Runner runner) {
    Fixture fixture = arrays.Again(memory, std::move(runner));
    test.run(fixture);
  };
  const Stream& stream = arrays.stream;
  const Driver& driver = stream.gpu.driver;
  const size_t bytes = arrays.bytes() + scratch_bytes;
  std::string of_cpu(bytes, '\xff'), of_gpu(arrays.bytes(), 0);  // what nothing writes is NaN
  arrays.Fill(of_cpu.data());

  void* memory = nullptr;
  driver.Check(driver.cuMemAlloc_v2(&memory, bytes), "allocate memory");
  const std::unique_ptr<void, int (*)(void*)> owner(memory, driver.cuMemFree_v2);
  driver.Check(driver.cuMemcpyHtoD_v2(memory, of_cpu.data(), bytes), "copy a self-test's input");
  bool is_supported = true;
  run(memory, [&](const Work& work, const std::function<void()>&) {
    // After a fault, a launch would only echo it.
    if (!is_supported || driver.cuStreamSynchronize(stream.handle)) return;
    is_supported = work && Queue::Run(work, stream, static_cast<char*>(memory) + arrays.bytes());
  });
  if (const int status = driver.cuStreamSynchronize(stream.handle)) {
    return "ended with CUDA error " + std::to_string(status);
  }
  if (!is_supported) return "was turned down by cuDNN";
  driver.Check(driver.cuMemcpyDtoH_v2(of_gpu.data(), memory, of_gpu.size()), "copy its results");
  run(of_cpu.data(), [](const Work&, const std::function<void()>& on_cpu) { on_cpu(); });
  return arrays.Difference(of_gpu.data(), of_cpu.data()).value_or(kPassed);
}

}  // namespace

SelfTest::SelfTest(const char* operators, void (*run)(Fixture&), bool needs_cudnn)
    : operators(operators), run(run), needs_cudnn(needs_cudnn) {
  All().push_back(this);
}

std::vector<const SelfTest*>& SelfTest::All() {
  static auto& all = *new std::vector<const SelfTest*>;  // engine threads outlive static objects
  return all;
}

std::set<const Kernel*> SelfTest::Kernels(const Stream& stream, std::optional<DType> dtype) const {
  std::set<const Kernel*> kernels;
  ForEachVariant(*this, stream, dtype, [&](const Fixture&, const DryRun& dry_run) {
    return kernels.insert(dry_run.kernels.begin(), dry_run.kernels.end()), true;
  });
  return kernels;
}

std::string SelfTest::Outcome(const Stream& stream, std::optional<DType> dtype,
                              void (*progress)()) const {
  std::string outcome = kPassed;
  ForEachVariant(*this, stream, dtype, [&](const Fixture& arrays, const DryRun& dry_run) {
    if (arrays.bytes()) outcome = OutcomeOf(*this, arrays, dry_run.scratch_bytes);
    progress();
    if (outcome == kPassed) return true;
    outcome += ". It ran:";
    for (const Kernel* kernel : dry_run.kernels) outcome += "\n  " + kernel->Name();
    return false;
  });
  return outcome;
}

}  // namespace mxop::cuda
