#pragma once

#include <mxnet/engine.h>

#include "mxnet/abi/abi.h"

namespace mxop::abi {

// The virtual functions of an engine, with room for those of its subclasses. See VirtualTable.
struct EngineFunctions {
  using Job = mxnet::Engine::AsyncFn;
  using Variables = std::vector<mxnet::engine::VarHandle>;

  const void* before[4];
  mxnet::Engine::OprHandle (*new_operator)(mxnet::Engine*, Job, const Variables&, const Variables&,
                                           mxnet::FnProperty, const char* name, bool waits);
  const void* between[2];
  void (*push)(mxnet::Engine*, Job, mxnet::Context, const Variables&, const Variables&,
               mxnet::FnProperty, int priority, const char* name, bool waits);
  const void* waits_and_destructors[6];
  // It may keep the job, to push it with the next ones as one.
  void (*push_synchronous)(mxnet::Engine*, mxnet::Engine::SyncFn, mxnet::Context, const Variables&,
                           const Variables&, mxnet::FnProperty, int priority, const char* name);
  const void* after[9];
};

}  // namespace mxop::abi
