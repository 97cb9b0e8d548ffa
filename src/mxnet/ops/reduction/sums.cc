// sum and mean over any axes, and the gradients of those, of prod and of broadcasting.
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"
#include "mxnet/ops/reduction/reduction.h"

namespace mxop {
namespace {

using mxnet::TShape;

// Forward it sums the input, and backward it spreads the input over the output.
void Define(bool is_mean, bool is_backward, Definition& definition) {
  const auto data_of = [=](const Call& call) {
    return is_backward ? call.Result(0) : call.Input(0);
  };
  const auto kept_by = [=](const Call& call) -> const TShape& {
    return call.PlanFrom<TShape>([&] { return KeptShape(call, data_of(call).shape); });
  };
  definition.supports = [=](const Call& call, int) {
    const Call::Array data = data_of(call), sums = is_backward ? call.Input(0) : call.Result(0);
    const TShape& kept = kept_by(call);
    const auto is_served = [](int dtype) {
      return dtype == mshadow::kFloat32 || dtype == mshadow::kFloat16;
    };
    if (!is_served(data.dtype) || !is_served(sums.dtype))
      return call.Decline("its data is not float32 or float16");
    if (IsGiven(call.attrs, "initial")) return call.Decline("it has an initial value");
    return IsMappable(call, data.shape) && kept.ndim() == data.shape.ndim() &&
           kept.Size() == sums.shape.Size();
  };
  definition.forward = [=](Call& call) {
    const TShape &shape = data_of(call).shape, &kept = kept_by(call);
    const int64_t count = is_mean ? shape.Size() / kept.Size() : 1;
    Map map(call, shape);
    if (is_backward) {
      const Value dy = map.Input(0, &kept);
      map.Output(0, count == 1 ? dy : dy / float(count));
    } else {
      map.Output(0, map.Input(0), &kept, count);
    }
    map.Run();
  };
  definition.on_gpus = false;
}

// From (dy, x, y). Stock's is dy * y / x, which is 0 / 0 at a zero. This multiplies the other
// factors.
template <class T>
void MultiplyOthers(Call& call) {
  const TShape &shape = call.Input(1).shape, kept = KeptShape(call, shape);
  const Output dx = call.Write(0);
  const T* const dy = static_cast<const T*>(call.Read(0, {}, Aliasing::kApart).data);
  const T* const x = static_cast<const T*>(call.Read(1, {}, Aliasing::kApart).data);
  const auto product_of = [&](int64_t index) {
    int64_t product = 0;
    for (int64_t axis = shape.ndim() - 1, stride = 1; axis >= 0;
         index /= shape[axis], stride *= kept[axis--]) {
      product += index % shape[axis] % kept[axis] * stride;
    }
    return product;
  };
  std::vector<long double> before(shape.Size()), running(kept.Size(), 1);
  for (size_t i = 0; i < shape.Size(); ++i) {
    long double& product = running[product_of(i)];
    before[i] = std::exchange(product, product * x[i]);
  }
  running.assign(dy, dy + kept.Size());
  for (int64_t i = shape.Size() - 1; i >= 0; --i) {
    long double& product = running[product_of(i)];
    dx.Put<T>(i, before[i] * std::exchange(product, product * x[i]));
  }
}

void DefineProductBackward(Definition& definition) {
  definition.supports = [](const Call& call, int) {
    const auto [shape, dtype] = call.Input(1);
    if (dtype != mshadow::kFloat32 && dtype != mshadow::kFloat64)
      return call.Decline("its data is not float32 or float64");
    return call.Input(0).dtype == dtype && IsMappable(call, shape) &&
           call.Input(0).shape.Size() == call.Input(2).shape.Size();
  };
  const StockKernels stock{
      abi::GetAttribute<mxnet::FCompute>(*nnvm::Op::Get("_backward_prod"), "FCompute<cpu>"),
      nullptr};
  definition.forward = [stock](Call& call) {
    const auto run = [&](auto element) {
      using T = decltype(element);
      const Tensor y = call.Read(2);
      const T* const products = static_cast<const T*>(y.data);
      if (std::count(products, products + y.shape.size(), T(0))) return MultiplyOthers<T>(call);
      call.Decline("no product is zero, so stock's is right");
      call.RunStock(stock, call.input_count);
    };
    call.Input(1).dtype == mshadow::kFloat32 ? run(float()) : run(double());
  };
  definition.on_gpus = false;
}

const Registrar kProductBackward({.name = "_backward_prod",
                                  .define = DefineProductBackward,
                                  .feature = "sums"});

[[maybe_unused]] const bool kListed = [] {
  const auto add = [](const char* name, bool is_mean, bool is_backward) {
    Registrar({.name = name,
               .define = [=](Definition& each) { Define(is_mean, is_backward, each); },
               .feature = "sums"});
  };
  for (const char* name : {"sum", "_np_sum", "_broadcast_backward"}) add(name, false, false);
  for (const char* name : {"mean", "_npi_mean"}) add(name, true, false);
  for (const char* name : {"_backward_sum", "_backward_np_sum"}) add(name, false, true);
  for (const char* name : {"_backward_mean", "_backward_np_mean"}) add(name, true, true);
  return true;
}();

}  // namespace
}  // namespace mxop
