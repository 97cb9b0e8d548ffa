#include "mxnet/binding/weight_layouts.h"

#include <mxnet/c_api.h>

#include "mxnet/binding/array_notes.h"

namespace mxop {
namespace {

enum class Order { kMayBeStocks, kPlain };

auto& notes = *new ArrayNotes<Order>;  // never freed, since the engine outlives static objects

// Notes the order of the array's whole memory, unless that is to stay plain. Returns the old note.
std::optional<Order> NoteOrder(const mxnet::NDArray& array, Order order) {
  static std::mutex mutex;
  abi::Memory memory = abi::MemoryOf(array);
  memory.address = static_cast<const char*>(memory.address) - array.byte_offset();
  const std::lock_guard lock(mutex);
  const std::optional<Order> old = notes.Read(memory.address);
  if (old != order && old != Order::kPlain) notes.Write(memory, order);
  return old;
}

bool IsDenseOnCpu(const mxnet::NDArray& array) {
  return !array.is_none() && array.storage_type() == mxnet::kDefaultStorage &&
         array.ctx().dev_type == mxnet::Context::kCPU;
}

}  // namespace

// MXNet cannot copy into a blocked array from a GPU.
bool MayBeReordered(const mxnet::NDArray& weight) {
  static const bool may_have_gpus = abi::HasFeature("CUDA");
  const abi::Memory memory = abi::MemoryOf(weight);
  return !may_have_gpus && !weight.IsView() && memory.owner &&
         weight.ctx().dev_type == mxnet::Context::kCPU &&
         notes.Read(memory.address) != Order::kPlain;
}

bool AllowReordering(const mxnet::NDArray& weight) {
  return MayBeReordered(weight) && NoteOrder(weight, Order::kMayBeStocks) != Order::kPlain;
}

void KeepPlain(const mxnet::NDArray& weight) {
  NoteOrder(weight, Order::kPlain);
  weight.Reorder2DefaultAsync();
}

}  // namespace mxop

// These are for mxop/_patches/layouts.py.
extern "C" void mxop_make_plain(mxnet::NDArray* array) {
  if (mxop::IsDenseOnCpu(*array)) array->Reorder2DefaultAsync();
}

// Just before other code gets the array's address.
extern "C" void mxop_keep_plain(mxnet::NDArray* array) {
  using namespace mxop;
  if (!IsDenseOnCpu(*array)) return;
  array->CheckAndAlloc();  // as the export would
  if (NoteOrder(*array, Order::kPlain) != Order::kMayBeStocks) return;
  MXNDArrayWaitToWrite(array);  // a prediction may be about to reorder it
  array->Reorder2DefaultAsync();
  MXNDArrayWaitToRead(array);
}
