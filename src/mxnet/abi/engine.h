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
  const void* after[16];
};

}  // namespace mxop::abi
