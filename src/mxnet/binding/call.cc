#include "mxnet/binding/call.h"

#include <mxnet/storage.h>

#include "mxnet/abi/memory_pool.h"
#include "mxnet/abi/spin_count.h"
#include "mxnet/binding/arguments.h"

namespace mxop {

using mxnet::TShape;

cpu::Context CpuContext() {
  const int threads = abi::ThreadCount();
  WatchLoad(threads);
  return cpu::Context(threads, [](size_t bytes) {
    const Overwriting workspace(bytes, true);
    mxnet::Storage* const storage = mxnet::Storage::Get();
    const mxnet::Storage::Handle block = storage->Alloc(bytes, mxnet::Context::CPU());
    return std::shared_ptr<void>(block.dptr, [=](void*) { storage->Free(block); });
  });
}

struct HandBack : dmlc::Error {
  explicit HandBack(const char* reason) : dmlc::Error(reason), reason(reason) {}
  const char* reason;
};

void Call::GiveUp(const char* reason) {
  has_given_up_ = true;
  throw HandBack(reason);
}

void RefuseLateLoad(const std::string& op) {
  throw dmlc::Error(op +
                    ": mxop was loaded between this forward pass and its backward pass. Load it "
                    "before the forward pass");
}

void Call::CheckGradient(const TShape& shape, int dtype) {
  Array given = Input(0);
  if (given.shape.Size() != shape.Size()) {
    Refuse(attrs, "the head gradient must have shape ", shape, ", but has shape ", given.shape);
  }
  AssignDType(attrs, "the head gradient", &given.dtype, dtype);
  if (given.shape != shape) ReshapeGradient(shape);
}

std::string_view Call::KeyOfPlan() const {
  Key key(attrs);
  const auto add_shape = [&](const TShape& shape) {
    key.Add(shape.begin(), std::max(shape.ndim(), 0) * sizeof *shape.begin());
  };
  const size_t head[] = {context.is_train, requests.size()};
  key.Add(head, sizeof head);
  for (size_t k = 0; k < requests.size(); ++k) add_shape(Result(k).shape);
  for (int k = 0; k < input_count; ++k) add_shape(Input(k).shape);
  return key.bytes();
}

bool Call::IsAllFloat32() const {
  bool all = true;
  for (int k = 0; k < input_count; ++k) all &= Input(k).dtype == mshadow::kFloat32;
  for (size_t k = 0; k < requests.size(); ++k) all &= Result(k).dtype == mshadow::kFloat32;
  return all || Decline("its data is not float32");
}

bool HasWideVectors() {
  static const bool is_pinned = !SettingWord("MXOP_CPU").empty();
  return cpu::ActiveInstructionSet() != cpu::InstructionSet::baseline || is_pinned;
}

void Call::Perform(const Pass& pass) {
  try {
    pass(*this);
  } catch (const dmlc::Error&) {
    throw;
  } catch (const std::exception& error) {
    Refuse(attrs, error.what());
  }
}

bool Service::Serve(Call& call, const Usage& usage) const {
  if (supports && !supports(call)) {
    usage.Count(call.stock_reason() ? call.stock_reason() : "mxop has no kernel for these shapes");
    return false;
  }
  call.Decline(nullptr);
  call.may_write_blocked = blocked_in_stock && blocked_in_stock(call);
  try {
    call.Perform(pass);
  } catch (const HandBack& back) {
    usage.Count(back.reason);
    return false;
  }
  usage.Count(call.stock_reason());
  return true;
}

}  // namespace mxop
