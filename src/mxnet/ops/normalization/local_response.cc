// LRN, on the strided engine: y = x * s^-beta, where s = knorm + alpha * the mean of x^2 over a
// window of channels. Like MKLDNN's, it leaves its hidden output unwritten and works s out again.
#include "cpu/strided/strided.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

constexpr int kMostWindow = kMostArrays / 2 - 1;

// A map over the channels whose windows the edges cut alike. Each neighbour is an input of its own.
class Channels {
 public:
  Channels(const mxnet::TShape& shape, int64_t first, int64_t reach)
      : first_(first),
        pixels_(shape[2] * shape[3]),
        strides_{shape[1] * pixels_, pixels_, 1},
        below_(std::min(first, reach)),
        above_(std::min(shape[1] - 1 - first, reach)),
        count(below_ == reach && above_ == reach ? shape[1] - 2 * reach : 1) {
    args_.space = {3, {shape[0], count, pixels_}};
  }

  Value Input(const float* data, int64_t shift = 0) {
    const StridedArray input = At({const_cast<float*>(data)}, shift);
    int k = 0;
    while (k < args_.input_count && args_.inputs[k].data != input.data) ++k;
    args_.inputs[k] = input, args_.input_count = std::max(args_.input_count, k + 1);
    return program_.Input(k);
  }

  Value Sum(const float* data, bool of_squares) {
    std::optional<Value> sum;
    for (int64_t shift = -below_; shift <= above_; ++shift) {
      const Value input = Input(data, shift), term = of_squares ? input * input : input;
      sum = sum ? *sum + term : term;
    }
    return *sum;
  }

  void Put(const Output& out, Value value) {
    args_.results[args_.result_count++] = {At(out, 0), value};
  }

  void Run(Call& call) const { call.Run<StridedMap>(args_); }

 private:
  StridedArray At(Output array, int64_t shift) const {
    array.data = static_cast<float*>(array.data) + (first_ + shift) * pixels_;
    return {array, DType::kFloat32, strides_};
  }

  const int64_t first_, pixels_;
  const Strides strides_;
  const int64_t below_, above_;
  Program program_;
  StridedMap::Args args_{program_};

 public:
  const int64_t count;
};

// Going backward the inputs are dy and x, and
// dx = dy s^-beta - 2 beta alpha / nsize * x * the window's sum of dy x s^(-beta - 1).
void Normalize(Call& call, bool is_backward) {
  const mxnet::TShape& shape = call.Result(0).shape;
  if (is_backward) call.CheckGradient(shape, mshadow::kFloat32);
  const Output out = call.Write(0);
  if (!out.wanted()) return;
  const float *const x = call.ReadFloats(is_backward), *const dy =
                                                           is_backward ? call.ReadFloats(0) : x;
  const int window = Number(call.attrs, "nsize", 1);
  const float alpha = Float(call.attrs, "alpha", 1e-4f) / window;
  const float beta = Float(call.attrs, "beta", 0.75f), knorm = Float(call.attrs, "knorm", 2);
  const auto for_all = [&](auto write) {
    for (int64_t first = 0; first < shape[1];) {
      Channels map(shape, first, window / 2);
      write(map), map.Run(call);
      first += map.count;
    }
  };
  cpu::Context memory = CpuContext();
  float* const terms = memory.Allocate<float>(is_backward * shape.Size());
  for_all([&](Channels& map) {
    const Value s = map.Sum(x, true) * alpha + knorm;
    const Value scaled = map.Input(dy) * elementwise::Power(s, Like(s, -beta));
    map.Put(out, scaled);
    if (is_backward) map.Put({terms, Request::kWrite}, scaled * map.Input(x) / s);
  });
  if (!is_backward) return;
  for_all([&](Channels& map) {
    map.Put({out.data, Request::kAdd}, map.Sum(terms, false) * map.Input(x) * (-2 * beta * alpha));
  });
}

bool Supports(const Call& call, int data) {
  const mxnet::TShape& shape = call.Input(data).shape;
  const int window = Number(call.attrs, "nsize", 1);
  if (call.Input(data).dtype != mshadow::kFloat32) return call.Decline("its data is not float32");
  if (shape.ndim() != 4 || shape.Size() == 0) return call.Decline("its data is not images");
  if (window % 2 == 0 || window > kMostWindow) return call.Decline("its nsize is even, or over 9");
  const bool is_usual = window == 5 && Float(call.attrs, "beta", 0.75f) == 0.75f;
  return data || !is_usual || !call.IsBlocked(0) ||
         call.Decline("stock's kernel is as fast on a convolution's output");
}

void Define(Definition& definition) {
  definition.forward = [](Call& call) { Normalize(call, false); };
  definition.backward = [](Call& call) { Normalize(call, true); };
  definition.backward_data = 1;
  definition.supports = Supports;
  definition.on_gpus = false;
}

const Registrar kLocalResponse({.name = "LRN", .backward = "_backward_LRN", .define = Define});

}  // namespace
}  // namespace mxop
