// Brings together one pass of the same layer from several CPU contexts. None of them holds a thread
// while it waits, since the others may need that thread's work to get there.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "mxnet/binding/cpu_call.h"

namespace mxop {

// What MXOP_SYNC_TIMEOUT says, in seconds. Throws std::runtime_error if its value is no such
// number.
int SyncTimeout();

struct Peer {
  const void* replica;  // the same in each pass of one copy of the layer
  const nnvm::NodeAttrs* attrs;
  mxnet::OpContext context;
  CpuArrays arrays;
  std::function<void(const dmlc::Error* or_null)> finish;
  mxnet::OpStatePtr state;  // whose variable the waiting operation writes
};

// Call this just before the running operations that write these variables fail with the error, if
// they may do so at the same time. That would corrupt the engine's list of errors, which has no
// lock.
void AnnounceFailure(const std::vector<mxnet::engine::VarHandle>& written,
                     const dmlc::Error& error);

// The last of `count` to arrive under a key runs `work`, with all in the order of their contexts.
// Each is then finished, with an error if that threw or if the others did not come in time.
void Arrive(const std::string& key, size_t count, Peer peer,
            const std::function<void(const std::vector<Peer>&)>& work);

}  // namespace mxop
