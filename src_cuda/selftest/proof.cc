#include "src_cuda/selftest/proof.h"

#include <cstdio>
#include <stdexcept>

namespace mxop::cuda {

Proof& Proof::Of(const Gpu& gpu, const Script& script) {
  static std::mutex mutex;
  static auto& proofs = *new std::map<std::pair<const Gpu*, const Script*>, Proof*>;
  const std::lock_guard lock(mutex);
  Proof*& proof = proofs[{&gpu, &script}];
  if (!proof) proof = new Proof(script);
  return *proof;
}

bool Proof::Admits(const Launches& launches, const Stream& stream) {
  const std::lock_guard lock(mutex_);
  if (failed_) return false;
  try {
    for (const Launched& launch : launches) {
      if (turned_down_.Has(launch)) return false;
    }
    for (const Launched& launch : launches) {
      if (!admitted_.Has(launch) && !Examine(launch, launches, stream)) return false;
    }
    return true;
  } catch (const std::exception& error) {
    Fail(stream.gpu, error.what());
    return false;
  }
}

void Proof::Fail(const Gpu& gpu, const std::string& cause) {
  if (failed_.exchange(true)) return;
  std::fprintf(stderr, "mxop: on gpu(%d), stock MXNet's kernels stay in use for %s, since %s\n",
               gpu.ordinal, script_.operators, cause.c_str());
}

bool Proof::Examine(const Launched& launch, const Launches& company, const Stream& stream) {
  if (trials_.empty()) trials_ = Trial::AllOf(script_, stream);
  const Trial* closest = nullptr;
  int most_shared = 0;
  for (const Trial& trial : trials_) {
    int shared = 0;
    for (const Launched& other : company) shared += trial.launches().Has(other);
    if (shared > most_shared && trial.launches().Has(launch))
      closest = &trial, most_shared = shared;
  }
  if (closest && Passes(*closest, stream)) {
    for (const Launched& passed : closest->launches()) admitted_.Add(passed);
    return true;
  }
  bool has_another_way = false;
  for (const Launched& other : company) {
    if (!other.kernel) turned_down_.Add(other), has_another_way = true;
  }
  if (has_another_way) return false;
  throw std::runtime_error("no trial reaches " + launch.Name());
}

// False if cuDNN turns the trial down.
bool Proof::Passes(const Trial& trial, const Stream& stream) const {
  Gpu& gpu = stream.gpu;
  const auto passed = [&](const std::string& outcome, const std::string& when) {
    if (outcome == kPassed || outcome == kUnsupported) return outcome == kPassed;
    throw std::runtime_error("a trial " + outcome + when + ". It ran:" + trial.Names());
  };
  const std::string key = gpu.identity() + script_.operators + trial.Names();
  const std::optional<std::string> kept = gpu.cache.Read(key);
  if (kept &&
      !passed(*kept, ", in an earlier process (to try again, delete " + gpu.cache.path() + ")")) {
    return false;
  }
  // Even after a pass that was kept: a kernel that cannot be had must not stop an operator midway.
  for (const Launched& launch : trial.launches()) {
    if (launch.kernel) gpu.Function(*launch.kernel);
  }
  if (kept) return true;
  const std::string outcome = trial.Outcome(stream);
  gpu.cache.Write(key, outcome);
  return passed(outcome, "");
}

}  // namespace mxop::cuda
