#include "mxnet/binding/call.h"

#include "mxnet/binding/arguments.h"

namespace mxop {

using mxnet::TShape;

void Call::CheckGradient(const TShape& shape, int dtype) {
  Array given = Input(0);
  if (given.shape.Size() != shape.Size()) {
    Refuse(attrs, "the head gradient must have shape ", shape, ", but has shape ", given.shape);
  }
  AssignDType(attrs, "the head gradient", &given.dtype, dtype);
  if (given.shape != shape) ReshapeGradient(shape);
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
    usage.Count(call.stock_reason() ? call.stock_reason() : refusal.c_str());
    return false;
  }
  call.Decline(nullptr);
  call.Perform(pass);
  usage.Count(call.stock_reason());
  return true;
}

}  // namespace mxop
