#include "mxnet/abi/late_seeding.h"

#include <atomic>
#include <cstring>
#include <map>
#include <mutex>

#include "mxnet/abi/engine.h"

namespace mxop::abi {
namespace {

using Job = EngineFunctions::Job;
using Variables = EngineFunctions::Variables;
using mxnet::FnProperty;

constexpr char kSeeding[] = "ResourceParallelRandomSetSeed";  // only a new thread's has this name

EngineFunctions stock;
std::recursive_mutex mutex;                                 // since a push makes an operator
auto& held = *new std::map<mxnet::engine::VarHandle, Job>;  // by the generators' variable
std::atomic<bool> holds_any = false;

// Every job that draws from the generators names their variable, and so does their deletion.
void Release(mxnet::Engine* engine, const Variables& written, FnProperty property) {
  if (!holds_any) return;
  const std::lock_guard lock(mutex);
  for (const auto variable : written) {
    auto seeding = held.extract(variable);
    if (!seeding || property == FnProperty::kDeleteVar) continue;
    stock.push(engine, std::move(seeding.mapped()), mxnet::Context::CPU(), {}, {variable},
               FnProperty::kNormal, 0, kSeeding, false);
  }
  holds_any = !held.empty();
}

void Edit(EngineFunctions& functions) {
  functions.new_operator = [](mxnet::Engine* engine, Job job, const Variables& read,
                              const Variables& written, FnProperty property, const char* name,
                              bool waits) {
    Release(engine, written, property);
    return stock.new_operator(engine, std::move(job), read, written, property, name, waits);
  };
  functions.push = [](mxnet::Engine* engine, Job job, mxnet::Context context, const Variables& read,
                      const Variables& written, FnProperty property, int priority, const char* name,
                      bool waits) {
    Release(engine, written, property);
    stock.push(engine, std::move(job), context, read, written, property, priority, name, waits);
  };
  functions.push_synchronous = [](mxnet::Engine* engine, mxnet::Engine::SyncFn job,
                                  mxnet::Context context, const Variables& read,
                                  const Variables& written, FnProperty property, int priority,
                                  const char* name) {
    if (!name || std::strcmp(name, kSeeding) || context != mxnet::Context::CPU())
      return stock.push_synchronous(engine, std::move(job), context, read, written, property,
                                    priority, name);
    const auto seed = [own = FromMxnet(job)](mxnet::RunContext on, auto finish) {
      own(on), finish();
    };
    const std::lock_guard lock(mutex);
    held.emplace(written[0], ForMxnetOnce<Job>(seed)), holds_any = true;
  };
}

}  // namespace

void SeedGeneratorsLate() {
  [[maybe_unused]] static const bool is_done = [] {
    EditEngine(stock, Edit);
    // A child process must not inherit the lock from a thread that it lacks.
    return pthread_atfork(nullptr, nullptr, [] { new (&mutex) std::recursive_mutex; });
  }();
}

}  // namespace mxop::abi
