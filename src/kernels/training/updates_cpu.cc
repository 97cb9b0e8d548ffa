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

constexpr bool DecaysGradient(Rule rule) {
  return rule == Rule::kAdam || rule == Rule::kRmsProp || rule == Rule::kAdamax ||
         rule == Rule::kCentered || rule == Rule::kFtml;
}

// LAMB takes two passes. The first changes only the states, and sums the squares of w and of u. The
// second has |w| / |u| as its eta.
struct Squares {
  double of_weights, of_update;
};

// T is the type of the weights and gradients, and S that of the states.
template <Rule kRule, bool kMeasures, class T, class S>
Squares UpdateSegment(const UpdateSettings& settings, const TensorUpdate& tensor, int64_t begin,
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
  S* const third = static_cast<S*>(tensor.states[2]);
  float* const master = tensor.master;
  const auto debiasing = [&](double beta) -> A {
    return kRule < Rule::kFtml || std::isinf(tensor.step) ? 1
                                                          : 1 / (1 - std::pow(beta, tensor.step));
  };
  const A debiasing1 = debiasing(beta1), debiasing2 = debiasing(beta2);
  V of_weights{}, of_update{};
  const bool in_place = kHasMaster || tensor.weight == tensor.out;

  // The gradient's element is `own`, and a later step will need element `next` of the others.
  const auto update = [=, &of_weights, &of_update](int64_t i, int64_t own, int64_t next,
                                                   auto extent) MXOP_INLINE_LAMBDA {
    Prefetch(weight, next);
    if (kRule != Rule::kLamb || kMeasures) Prefetch(gradient, own + kPrefetchAhead<S>);
    if (kStates > 0) Prefetch(first, next);
    if (kStates > 1) Prefetch(second, next);
    if (kStates > 2) Prefetch(third, next);

    V w = Load<A>(weight + i, extent), g = rescale * Load<A>(gradient + own, extent);
    if (DecaysGradient(kRule)) g += wd * w;
    if (kRule == Rule::kAdaDelta && scaled_gradient) Store<A>(scaled_gradient + i, g, extent);
    g = Clip(g, -bound, bound);
    // An infinite weight, as in a mask, stays infinite. Its own decay would make it NaN.
    const V finite = w - w == 0 ? w : V{};
    if constexpr (kRule == Rule::kSgd) {
      w -= lr * (g + wd * finite);
    } else if constexpr (kRule == Rule::kRmsProp) {
      const V v = beta1 * Load<A>(first + i, extent) + (1 - beta1) * (g * g);
      w -= lr * (g / SquareRoot(v + epsilon));
      Store<A>(first + i, v, extent);
    } else if constexpr (kRule == Rule::kAdaGrad) {
      const V v = Load<A>(first + i, extent) + g * g;
      w -= lr * (g / SquareRoot(v + epsilon) + wd * finite);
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
    } else if constexpr (kRule == Rule::kCentered) {
      const V v = beta1 * Load<A>(first + i, extent) + (1 - beta1) * g * g;
      const V m = beta1 * Load<A>(second + i, extent) + (1 - beta1) * g;
      const V variance = v - m * m;  // which rounding can take below zero
      const V d = beta2 * Load<A>(third + i, extent) -
                  lr * g / SquareRoot((variance < 0 ? V{} : variance) + epsilon);
      w += d;
      Store<A>(first + i, v, extent), Store<A>(second + i, m, extent);
      Store<A>(third + i, d, extent);
    } else if constexpr (kRule == Rule::kFtrl) {
      const V old = Load<A>(second + i, extent), n = old + g * g, root = SquareRoot(n);
      const V z = Load<A>(first + i, extent) + (g - (root - SquareRoot(old)) * w / lr);
      w = (Clip(z, Broadcast(-beta1), Broadcast(beta1)) - z) / ((epsilon + root) / lr + wd);
      Store<A>(first + i, z, extent), Store<A>(second + i, n, extent);
    } else if constexpr (kRule == Rule::kFtml) {
      const V v = beta2 * Load<A>(second + i, extent) + (1 - beta2) * g * g;
      const V d = (SquareRoot(v * debiasing2) + epsilon) * (1 / (debiasing1 * lr));
      const V z = beta1 * Load<A>(third + i, extent) + (1 - beta1) * g -
                  (d - beta1 * Load<A>(first + i, extent)) * w;
      w = -z / d;
      Store<A>(first + i, d, extent), Store<A>(second + i, v, extent);
      Store<A>(third + i, z, extent);
    } else if constexpr (kRule == Rule::kLamb) {
      V m = Load<A>(first + i, extent), v = Load<A>(second + i, extent);
      if (kMeasures) m = beta1 * m + (1 - beta1) * g, v = beta2 * v + (1 - beta2) * g * g;
      // Spare lanes hold zeros, of which an epsilon of 0 would make NaN.
      const V root = SquareRoot(v * debiasing2) + epsilon;
      const V u = m * debiasing1 / (m == 0 && root == 0 ? root + 1 : root) + wd * w;
      if (kMeasures) {
        if (kHasMaster) w = Load<A>(static_cast<const T*>(tensor.weight) + i, extent);  // as stock
        of_weights += w * w, of_update += u * u;
        return Store<A>(first + i, m, extent), Store<A>(second + i, v, extent);
      }
      w -= lr * eta * u;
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
  return {double(SumLanes(of_weights)), double(SumLanes(of_update))};
}

template <Rule kRule, bool kMeasures = false>
auto LoopOf(const TensorUpdate& tensor) {
  if (tensor.master) return UpdateSegment<kRule, kMeasures, Half, float>;
  if (tensor.dtype == DType::kFloat64) return UpdateSegment<kRule, kMeasures, double, double>;
  if constexpr (!NeedsMaster(kRule)) {
    if (tensor.dtype == DType::kFloat16) return UpdateSegment<kRule, kMeasures, Half, Half>;
  }
  return UpdateSegment<kRule, kMeasures, float, float>;
}

// LAMB's first pass. Returns the tensors for the second.
std::vector<TensorUpdate> WithTrustRatios(const UpdateWeights::Args& args, const ManyTensors& all,
                                          int threads) {
  std::vector<std::pair<int64_t, Squares>> parts(all.segment_count());
  // Backwards, so that the second pass starts with what is in the cache.
  all.ForEach(threads, ManyTensors::Order::kBackwards, [&](const ManyTensors::Segment& segment) {
    const TensorUpdate& tensor = args.tensors[segment.tensor];
    parts[segment.index] = {
        segment.tensor,
        LoopOf<Rule::kLamb, true>(tensor)(args.settings, tensor, segment.begin, segment.size)};
  });
  std::vector<Squares> totals(args.count);
  for (const auto& [k, part] : parts)
    totals[k].of_weights += part.of_weights, totals[k].of_update += part.of_update;
  std::vector<TensorUpdate> tensors(args.tensors, args.tensors + args.count);
  for (int64_t k = 0; k < args.count; ++k) {
    double norm = std::max<double>(std::sqrt(totals[k].of_weights), args.least_norm);
    if (args.most_norm >= 0) norm = std::min<double>(norm, args.most_norm);
    tensors[k].eta = norm && totals[k].of_update ? norm / std::sqrt(totals[k].of_update) : 1;
  }
  return tensors;
}

void UpdateAtOnce(UpdateWeights::Args args, int threads) {
  static constexpr std::array kLoops = {
      LoopOf<Rule::kSgd>,      LoopOf<Rule::kMomentum>, LoopOf<Rule::kNesterov>,
      LoopOf<Rule::kAdam>,     LoopOf<Rule::kAdamW>,    LoopOf<Rule::kRmsProp>,
      LoopOf<Rule::kAdaGrad>,  LoopOf<Rule::kAdaDelta>, LoopOf<Rule::kAdamax>,
      LoopOf<Rule::kCentered>, LoopOf<Rule::kFtrl>,     LoopOf<Rule::kFtml>,
      LoopOf<Rule::kLamb>};
  const auto loop_of = kLoops[int(args.settings.rule)];
  // The rows of a sparse gradient lie far apart, and each misses the cache.
  const ManyTensors all(args.tensors, args.count, args.count && args.tensors->rows ? 8 : 1);
  std::vector<TensorUpdate> measured;
  if (args.settings.rule == Rule::kLamb)
    measured = WithTrustRatios(args, all, threads), args.tensors = measured.data();
  all.ForEach(threads, ManyTensors::Order::kForwards, [&](const ManyTensors::Segment& segment) {
    const TensorUpdate& tensor = args.tensors[segment.tensor];
    loop_of(tensor)(args.settings, tensor, segment.begin, segment.size);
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
  Args some = args;
  for (some.count = together; some.tensors < args.tensors + args.count; some.tensors += together)
    UpdateAtOnce(some, context.threads);
}

MXOP_CPU_KERNEL(UpdateWeights);

}  // namespace mxop
