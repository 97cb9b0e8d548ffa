// Cast, its gradient, which casts back, and the copies that astype and copyto make.
#include "kernels/elementwise/cast.h"

#include "mxnet/binding/cpu_call.h"
#include "mxnet/binding/jobs.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

void Forward(Call& call) {
  if (!call.Wants(0)) return;
  const Tensor to = call.Write(0);
  const bool is_alike = call.Input(0).dtype == call.Result(0).dtype;
  const Tensor from = call.Read(0, {}, is_alike ? Aliasing::kInPlace : Aliasing::kApart);
  if (from.data == to.data) return;
  call.Run<Cast>({from.data, NumberType(call.Input(0).dtype), to.data, to.dtype, to.shape.size()});
}

bool Casts(int from, int to) { return from <= mshadow::kBool && to < mshadow::kBool; }

bool Supports(const Call& call, int) {
  if (!Casts(call.Input(0).dtype, call.Result(0).dtype))
    return call.Decline("it has bfloat16, or gives booleans");
  if (call.requests[0] == mxnet::kAddTo) return call.Decline("it adds to its output");
  const size_t size = call.Result(0).shape.Size();
  return size ? call.Input(0).shape.Size() == size : call.Decline("it is empty");
}

void Define(Definition& definition) {
  definition.forward = Forward;
  definition.supports = Supports;
  definition.on_gpus = false;
}

// Stock's kernel runs on the caller's thread, and only queues the copy. So does this one.
void DefineCopy(Definition& definition) {
  definition.adjust = [](nnvm::Op& op, nnvm::Op&) {
    const auto stock = abi::GetAttribute<mxnet::FComputeEx>(op, "FComputeEx<cpu>");
    const nnvm::ObjectPtr node = abi::MakeNode(op, "", {});
    abi::SetAttribute<mxnet::FComputeEx>(
        op, "FComputeEx<cpu>",
        [=, usage = Usage("Cast")](const auto& attrs, const auto& context, const auto& in,
                                   const auto& requests, const auto& out) {
          const auto is_served = [](const mxnet::NDArray& array) {
            return array.storage_type() == mxnet::kDefaultStorage &&
                   array.ctx().dev_type == mxnet::Context::kCPU && array.shape().Size() > 0;
          };
          const mxnet::NDArray &from = in[0], &to = out[0];
          // It fails on a blocked destination of three or five axes, as a weight may be.
          const bool stock_may_fail =
              to.dtype() == mshadow::kFloat32 && (to.shape().ndim() == 3 || to.shape().ndim() == 5);
          if ((from.dtype() == to.dtype() && !stock_may_fail) || !Casts(from.dtype(), to.dtype()) ||
              !is_served(from) || !is_served(to) || from.shape() != to.shape() ||
              from.var() == to.var())
            return stock(attrs, context, in, requests, out);
          PushJob("Cast", to.ctx(), {from.var()}, {to.var()}, [=](mxnet::RunContext on) {
            PerformOnCpu(Forward, node->attrs, {false, false, on, {}, {}},
                         {{from}, {mxnet::kWriteTo}, {to}});
            usage.Count(nullptr);
          });
        });
  };
}

const Registrar kCopy(
    {.name = "_copyto", .define = DefineCopy, .origin = Origin::kInternal, .feature = "Cast"});
const Registrar kCast({.name = "Cast", .define = Define, .feature = "elementwise"});
const Registrar kBackward({.name = "_backward_cast", .define = Define, .feature = "elementwise"});

}  // namespace
}  // namespace mxop
