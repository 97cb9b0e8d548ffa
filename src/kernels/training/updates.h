// The optimizers' steps, on many tensors at once. With g = clip(rescale * gradient):
//
//   SGD        w -= lr * (g + wd * w)
//   momentum   m = beta1 * m - lr * (g + wd * w);  w += m
//   Nesterov   m = beta1 * m - lr * (g + wd * w);  w += beta1 * m - lr * (g + wd * w)
//              In place, the m that is stored decays by the new w, as stock's does.
//   Adam       g = clip(rescale * gradient + wd * w)
//              m = beta1 * m + (1 - beta1) * g;  v = beta2 * v + (1 - beta2) * g^2
//              w -= lr * m / (sqrt(v) + epsilon)
//   AdamW      m and v as in Adam, from the plain g
//              w -= eta * (lr * m / (sqrt(v) + epsilon) + wd * w)
//   RMSProp    g as in Adam;  v = beta1 * v + (1 - beta1) * g^2;  w -= lr * g / sqrt(v + epsilon)
//   AdaGrad    v += g^2;  w -= lr * (g / sqrt(v + epsilon) + wd * w)
//   AdaDelta   v = beta1 * v + beta2 * g^2;  d = sqrt(u + epsilon) / sqrt(v + epsilon) * g
//              u = beta1 * u + beta2 * d^2;  w -= d + wd * w
//   Adamax     g and m as in Adam;  v = max(beta2 * v, |g|);  w -= lr * m / v
//   centered   RMSProp's g and v;  m = beta1 * m + (1 - beta1) * g
//              d = beta2 * d - lr * g / sqrt(v - m^2 + epsilon);  w += d
//   FTRL       z += g - (sqrt(n + g^2) - sqrt(n)) * w / lr;  n += g^2
//              w = (clip(z, beta1) - z) / ((epsilon + sqrt(n)) / lr + wd)
//   FTML       g and v as in Adam;  e = (1 - beta1^t) / lr * (sqrt(v / (1 - beta2^t)) + epsilon)
//              z = beta1 * z + (1 - beta1) * g - (e - beta1 * d) * w;  d = e;  w = -z / d
//   LAMB       m and v as in AdamW
//              u = m / (1 - beta1^t) / (sqrt(v / (1 - beta2^t)) + epsilon) + wd * w
//              w -= lr * u * |w| / |u|, with the norms of the whole tensor
#pragma once

#include <cmath>
#include <cstdint>

#include "core/dtype.h"
#include "cpu/context.h"

namespace mxop {

enum class UpdateRule {
  kSgd,
  kMomentum,
  kNesterov,
  kAdam,
  kAdamW,
  kRmsProp,
  kAdaGrad,
  kAdaDelta,
  kAdamax,
  kCentered,
  kFtrl,
  kFtml,
  kLamb
};

constexpr int StateCount(UpdateRule rule) {
  constexpr int kCounts[] = {0, 1, 1, 2, 2, 1, 1, 2, 2, 3, 2, 3, 2};
  return kCounts[int(rule)];
}

// Whether float16 weights need float32 states, and master weights.
constexpr bool NeedsMaster(UpdateRule rule) {
  return rule == UpdateRule::kAdamW || rule == UpdateRule::kLamb;
}

// What all tensors of a step share. As in stock, these are float32 for every dtype.
struct UpdateSettings {
  UpdateRule rule;
  float rescale;
  float clip;   // none if negative
  float beta1;  // or the momentum
  float beta2;
  float epsilon;
};

// A loss scaler tells AdamW of an overflow by a scale that is zero or not finite.
inline bool SkipsStep(const UpdateSettings& settings) {
  return settings.rule == UpdateRule::kAdamW &&
         (settings.rescale == 0 || !std::isfinite(settings.rescale));
}

struct TensorUpdate {
  DType dtype;
  int64_t size;
  float lr;
  float wd;
  double eta;
  double step = INFINITY;  // t, for FTML and LAMB
  const void* weight = {};
  const void* gradient = {};
  void* out = {};
  void* states[3] = {};        // as listed: float32 if there is a master, or else of the dtype
  float* master = {};          // null, or the float32 weights that float16 ones are rounded from
  void* scaled_gradient = {};  // null, or where AdamW leaves g, and AdaDelta g before clipping

  // For a lazy update. The gradient then has only these rows, `size` elements in all.
  const int64_t* rows = {};
  int64_t width = {};
};

struct UpdateWeights {
  // Tensors that share memory are updated in order.
  struct Args {
    UpdateSettings settings;
    const TensorUpdate* tensors;
    int64_t count;
    float least_norm = -1, most_norm = -1;  // LAMB's bounds on |w|. None if negative
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
