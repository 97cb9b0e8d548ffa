#include "kernels/training/updates.h"

#include <array>
#include <limits>

#include "cpu/many_tensors.h"
#include "cpu/sweep/elements.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using Rule = UpdateRule;

// T is the type of the weights and gradients, and S that of the states.
template <Rule kRule, class T, class S>
void UpdateSegment(const UpdateSettings& settings, const TensorUpdate& tensor, int64_t begin,
                   int64_t size) {
  using A = Compute<S>;
  using V = Vec<A>;
  constexpr bool kHasMaster = !std::is_same_v<T, S>;
  constexpr int kStates = StateCount(kRule);
  const A lr = tensor.lr, wd = tensor.wd, eta = tensor.eta, rescale = settings.rescale;
  const A beta1 = settings.beta1, beta2 = settings.beta2, epsilon = settings.epsilon;
  const V bound =
      Broadcast<A>(settings.clip >= 0 ? settings.clip : std::numeric_limits<A>::infinity());
  const auto* weight = static_cast<const S*>(kHasMaster ? tensor.master : tensor.weight);
  const auto* gradient = static_cast<const T*>(tensor.gradient);
  T* const out = static_cast<T*>(tensor.out);
  T* const scaled_gradient = static_cast<T*>(tensor.scaled_gradient);
  S* const first = static_cast<S*>(tensor.states[0]);
  S* const second = static_cast<S*>(tensor.states[1]);
  float* const master = tensor.master;
  const bool in_place = kHasMaster || tensor.weight == tensor.out;

  // The gradient's element is `own`, and a later step will need element `next` of the others.
  const auto update = [=](int64_t i, int64_t own, int64_t next, auto extent) MXOP_INLINE_LAMBDA {
    Prefetch(weight, next);
    Prefetch(gradient, own + kPrefetchAhead<S>);
    if (kStates > 0) Prefetch(first, next);
    if (kStates > 1) Prefetch(second, next);

    V w = Load<A>(weight + i, extent), g = rescale * Load<A>(gradient + own, extent);
    if (kRule == Rule::kAdam || kRule == Rule::kRmsProp || kRule == Rule::kAdamax) g += wd * w;
    if (kRule == Rule::kAdaDelta && scaled_gradient) Store<A>(scaled_gradient + i, g, extent);
    g = g > bound ? bound : g;  // NaN stays
    g = g < -bound ? -bound : g;
    if constexpr (kRule == Rule::kSgd) {
      // An infinite weight, as in a mask, stays infinite. Its own decay would make it NaN.
      w -= lr * (g + wd * (w - w == 0 ? w : V{}));
    } else if constexpr (kRule == Rule::kRmsProp) {
      const V v = beta1 * Load<A>(first + i, extent) + (1 - beta1) * (g * g);
      w -= lr * (g / SquareRoot(v + epsilon));
      Store<A>(first + i, v, extent);
    } else if constexpr (kRule == Rule::kAdaGrad) {
      const V v = Load<A>(first + i, extent) + g * g;
      w -= lr * (g / SquareRoot(v + epsilon) + wd * w);
      Store<A>(first + i, v, extent);
    } else if constexpr (kRule == Rule::kAdaDelta) {
      const V v = beta1 * Load<A>(first + i, extent) + beta2 * g * g,
              u = Load<A>(second + i, extent);
      const V step = SquareRoot(u + epsilon) / SquareRoot(v + epsilon) * g;
      w -= step + wd * w;
      Store<A>(first + i, v, extent);
      Store<A>(second + i, beta1 * u + beta2 * step * step, extent);
    } else if constexpr (kRule == Rule::kAdamax) {
      const V m = beta1 * Load<A>(first + i, extent) + (1 - beta1) * g;
      const V kept = beta2 * Load<A>(second + i, extent), size = g < 0 ? -g : g;
      const V v = kept != kept || kept > size ? kept : size;
      w -= lr * m / v;
      Store<A>(first + i, m, extent);
      Store<A>(second + i, v, extent);
    } else if constexpr (kStates == 1) {
      const V kept = beta1 * Load<A>(first + i, extent), step = lr * (g + wd * w);
      V m = kept - step;
      w += kRule == Rule::kMomentum ? m : beta1 * m - step;
      if (kRule == Rule::kNesterov && in_place) m = kept - lr * (g + wd * w);
      Store<A>(first + i, m, extent);
    } else {
      const V m = beta1 * Load<A>(first + i, extent) + (1 - beta1) * g;
      const V v = beta2 * Load<A>(second + i, extent) + (1 - beta2) * g * g;
      const V step = lr * m / (SquareRoot(v) + epsilon);
      w -= kRule == Rule::kAdam ? step : eta * (step + wd * w);
      Store<A>(first + i, m, extent);
      Store<A>(second + i, v, extent);
      if (kRule == Rule::kAdamW && scaled_gradient) Store<A>(scaled_gradient + i, g, extent);
    }
    if constexpr (kHasMaster) Store<A>(master + i, w, extent);
    Store<A>(out + i, w, extent);
  };
  constexpr int64_t kRowsAhead = 8;
  const int64_t width = tensor.width, end = begin + size;
  for (int64_t row = tensor.rows ? begin / width : 0; begin < end; ++row) {
    int64_t at = begin, ahead = kPrefetchAhead<S>, count = size;
    if (tensor.rows) {
      const int64_t later = (row + kRowsAhead) * width < end ? row + kRowsAhead : row;
      at += (tensor.rows[row] - row) * width, count = std::min(end, (row + 1) * width) - begin;
      ahead = (tensor.rows[later] - tensor.rows[row]) * width;
    }
    ForEachVector<A>(count, [=](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      update(at + i, begin + i, at + i + ahead, extent);
    });
    begin += count;
  }
}

template <Rule kRule>
auto LoopOf(const TensorUpdate& tensor) {
  if (tensor.master) return UpdateSegment<kRule, Half, float>;
  if (tensor.dtype == DType::kFloat64) return UpdateSegment<kRule, double, double>;
  if constexpr (kRule != Rule::kAdamW) {
    if (tensor.dtype == DType::kFloat16) return UpdateSegment<kRule, Half, Half>;
  }
  return UpdateSegment<kRule, float, float>;
}

void UpdateAtOnce(const UpdateSettings& settings, const TensorUpdate* tensors, int64_t count,
                  int threads) {
  static constexpr std::array kLoops = {
      LoopOf<Rule::kSgd>,     LoopOf<Rule::kMomentum>, LoopOf<Rule::kNesterov>,
      LoopOf<Rule::kAdam>,    LoopOf<Rule::kAdamW>,    LoopOf<Rule::kRmsProp>,
      LoopOf<Rule::kAdaGrad>, LoopOf<Rule::kAdaDelta>, LoopOf<Rule::kAdamax>};
  const auto loop_of = kLoops[int(settings.rule)];
  // The rows of a sparse gradient lie far apart, and each misses the cache.
  ManyTensors(tensors, count, count && tensors->rows ? 8 : 1)
      .ForEach(threads, ManyTensors::Order::kForwards, [&](const ManyTensors::Segment& segment) {
        const TensorUpdate& tensor = tensors[segment.tensor];
        loop_of(tensor)(settings, tensor, segment.begin, segment.size);
      });
}

bool ShareMemory(const TensorUpdate* tensors, int64_t count) {
  std::vector<std::pair<uintptr_t, uintptr_t>> ranges;
  for (const TensorUpdate* tensor = tensors; tensor < tensors + count; ++tensor) {
    const auto add = [&](const void* data, DType dtype) {
      const auto start = reinterpret_cast<uintptr_t>(data);
      if (data && tensor->size) ranges.emplace_back(start, start + tensor->size * SizeOf(dtype));
    };
    add(tensor->out, tensor->dtype);
    add(tensor->gradient, tensor->dtype);
    if (tensor->weight != tensor->out) add(tensor->weight, tensor->dtype);
    add(tensor->master, DType::kFloat32);
    for (void* state : tensor->states) add(state, tensor->master ? DType::kFloat32 : tensor->dtype);
  }
  std::sort(ranges.begin(), ranges.end());
  const auto overlap = [](const auto& a, const auto& b) { return b.first < a.second; };
  return std::adjacent_find(ranges.begin(), ranges.end(), overlap) != ranges.end();
}

}  // namespace

void UpdateWeights::Run(const Args& args, cpu::Context& context) {
  const int64_t together = args.count > 1 && ShareMemory(args.tensors, args.count) ? 1 : args.count;
  for (int64_t done = 0; done < args.count; done += together) {
    UpdateAtOnce(args.settings, args.tensors + done, together, context.threads);
  }
}

MXOP_CPU_KERNEL(UpdateWeights);

}  // namespace mxop
