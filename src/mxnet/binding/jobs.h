// Work that goes to MXNet's engine without an operator, and the C entry points that queue it.
#pragma once

#include <mxnet/c_api.h>
#include <mxnet/engine.h>

#include <string>
#include <vector>

#include "dispatch/cpu.h"
#include "mxnet/abi/abi.h"

namespace mxop {

// Queues work(run_context). No variable may be listed twice. The profiler and errors show `name`.
template <class Work>
void PushJob(const char* name, mxnet::Context context, std::vector<mxnet::engine::VarHandle> read,
             std::vector<mxnet::engine::VarHandle> written, Work work,
             mxnet::FnProperty property = mxnet::FnProperty::kNormal) {
  struct Job {
    const char* name;
    Work work;
  };
  const auto run = [](void* run_context, void* pointer) {
    const Job& job = *static_cast<Job*>(pointer);
    try {
      job.work(*static_cast<mxnet::RunContext*>(run_context));
    } catch (const dmlc::Error&) {
      throw;
    } catch (const std::exception& error) {
      throw dmlc::Error(job.name + std::string(": ") + error.what());
    }
  };
  const auto destroy = [](void* pointer) { delete static_cast<Job*>(pointer); };
  if (MXEnginePushSync(run, new Job{name, std::move(work)}, destroy, &context, read.data(),
                       read.size(), written.data(), written.size(), &property, 0, name) != 0) {
    throw std::runtime_error(MXGetLastError());
  }
}

// Runs the body of an entry point, which needs no load. Returns null, or the text of an error.
template <class Body>
const char* ErrorOf(Body body) {
  thread_local std::string message;
  try {
    abi::CheckBuild();
    cpu::ActiveInstructionSet();
    body();
    return nullptr;
  } catch (const std::exception& error) {
    message = error.what();
    return message.c_str();
  }
}

}  // namespace mxop
