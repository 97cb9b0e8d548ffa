#pragma once

#include <mxnet/engine.h>

#include <mutex>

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
  const void* delete_variable;
  void (*wait_for_variable)(mxnet::Engine*, mxnet::engine::VarHandle);
  void (*wait_for_all)(mxnet::Engine*);
  const void* throw_and_destructors[3];
  // It may keep the job, to push it with the next ones as one.
  void (*push_synchronous)(mxnet::Engine*, mxnet::Engine::SyncFn, mxnet::Context, const Variables&,
                           const Variables&, mxnet::FnProperty, int priority, const char* name);
  const void* after[9];
};

// The edit lasts, and is made once. `stock` is static, and gets the functions as they were, for the
// edited ones to call. It starts the engine, which a program may first want to choose.
inline void EditEngine(EngineFunctions& stock, void (*edit)(EngineFunctions&)) {
  static std::mutex mutex;
  const std::lock_guard lock(mutex);
  if (stock.push) return;  // or the edited functions would call themselves
  const auto keep_and_edit = [&](EngineFunctions& functions) {
    stock = functions, edit(functions);
  };
  (new VirtualTable<EngineFunctions>(mxnet::Engine::Get(), keep_and_edit))
      ->GiveTo(mxnet::Engine::Get());
}

}  // namespace mxop::abi
