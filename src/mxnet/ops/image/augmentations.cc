// The flips and the changes of colour in mx.nd.image. They draw the numbers that stock's draw.
#include <random>

#include "kernels/image/colour.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/ops/indexing/views.h"

namespace mxop {
namespace {

// What a forward pass chose to do.
struct Drawn : State {
  std::vector<int64_t> flipped;  // axes
  std::vector<Adjustment> adjustments;
};

using Drawer = void (*)(const Call&, Drawn&);

std::mt19937& GeneratorOf(const Call& call) {
  return abi::GeneratorOf(call.context.requested.at(0));
}

float Uniform(const Call& call, float least, float most) {
  return std::uniform_real_distribution<float>(least, most)(GeneratorOf(call));
}

template <int kAxis, bool kIsRandom>
void Flip(const Call& call, Drawn& drawn) {
  if (!kIsRandom || !std::bernoulli_distribution()(GeneratorOf(call))) drawn.flipped = {kAxis};
}

template <Adjustment::Kind kKind>
void Enhance(const Call& call, Drawn& drawn) {
  const float amount =
      Uniform(call, Float(call.attrs, "min_factor"), Float(call.attrs, "max_factor"));
  drawn.adjustments = {{kKind, {amount}}};
}

void Jitter(const Call& call, Drawn& drawn) {
  // Today's std::shuffle uses its generator in another way than the one that stock was built with.
  int order[] = {0, 1, 2, 3};
  for (int count = 2; count <= 4; ++count) {
    const uint32_t share = UINT32_MAX / count;
    uint32_t other;
    do other = GeneratorOf(call)() / share;
    while (other >= uint32_t(count));
    std::swap(order[count - 1], order[other]);
  }
  constexpr const char* kNames[] = {"brightness", "contrast", "saturation", "hue"};
  for (const int kind : order) {
    const float most = Float(call.attrs, kNames[kind]), centre = kind != Adjustment::kHue;
    if (most > 0)
      drawn.adjustments.push_back({Adjustment::Kind(kind), {centre + Uniform(call, -most, most)}});
  }
}

// Along the principal components of ImageNet's colours, each times its eigenvalue.
template <bool kIsRandom>
void Light(const Call& call, Drawn& drawn) {
  constexpr double kValues[] = {55.46, 4.794, 1.148};
  constexpr double kVectors[3][3] = {
      {-0.5675, 0.7192, 0.4009}, {-0.5808, -0.0045, -0.8140}, {-0.5836, -0.6948, 0.4203}};
  std::vector<double> alpha = Numbers(call.attrs, "alpha", 0);
  if constexpr (kIsRandom) {
    std::normal_distribution<float> normal(0, Float(call.attrs, "alpha_std", 0.05f));
    alpha = {normal(GeneratorOf(call)), normal(GeneratorOf(call)), normal(GeneratorOf(call))};
  }
  if (alpha.size() < 3) Refuse(call.attrs, "alpha must have three numbers, but has ", alpha.size());
  Adjustment lighting{Adjustment::kLighting, {}};
  for (int channel = 0; channel < 3; ++channel) {
    for (int k = 0; k < 3; ++k)
      lighting.amount[channel] += float(kValues[k] * kVectors[channel][k]) * float(alpha[k]);
  }
  drawn.adjustments = {lighting};
}

// The backward pass has the inputs (dy, x).
void Apply(Call& call, const Drawn& drawn, bool is_backward) {
  const auto [shape, dtype] = call.Result(0);
  if (!call.Wants(0) || shape.Size() == 0) return;
  if (is_backward) call.CheckGradient(shape, dtype);
  if (drawn.adjustments.empty()) return CopyView(call, Reversed(shape, drawn.flipped), false);
  const Output out = call.Write(0);
  const void* const first = call.Read(0, {}, Aliasing::kInPlace).data;
  call.Run<AdjustColours>({drawn.adjustments, DType(dtype), shape[0] * shape[1], shape[2],
                           is_backward ? call.Read(1).data : first, out,
                           is_backward ? first : nullptr});
}

void Define(Drawer draw, Definition& definition) {
  definition.make_state = [](const nnvm::NodeAttrs& attrs, mxnet::Context,
                             const mxnet::ShapeVector&, const std::vector<int>& dtypes) {
    std::vector<int> in = dtypes, out{-1};
    InferDataDType(attrs, &in, &out, true);
    return StateChoice{std::make_shared<Drawn>()};
  };
  definition.forward = [=](Call& call) {
    Drawn& drawn = StateIn<Drawn>(*call.state) = {};
    draw(call, drawn);
    Apply(call, drawn, false);
  };
  definition.backward = [](Call& call) { Apply(call, StateIn<Drawn>(*call.state), true); };
  definition.works_in_place = false;
  // Stock's is a plain copy of dy.
  definition.gradient = [stock = definition.gradient](const nnvm::ObjectPtr& node, const auto& dy) {
    const std::vector<nnvm::NodeEntry> gradients = stock(node, dy);
    abi::LinksOf(*gradients[0].node).inputs.push_back(abi::LinksOf(*node).inputs[0]);
    return gradients;
  };
  definition.adjust = [](nnvm::Op& forward, nnvm::Op& backward) {
    abi::SetAttribute<mxnet::FCompute>(forward, "FCompute<cpu>", nullptr);  // which has no state
    backward.num_inputs = 2;
    abi::SetAttribute(backward, "TIsLayerOpBackward", true);
  };
}

[[maybe_unused]] const bool kListed = [] {
  const auto add = [](const char* name, Drawer draw) {
    Registrar({.name = name,
               .backward = (new std::string(std::string("_backward") + name))->c_str(),
               .define = [=](Definition& each) { Define(draw, each); },
               .feature = "images"});
  };
  add("_image_flip_left_right", Flip<1, false>);
  add("_image_flip_top_bottom", Flip<0, false>);
  add("_image_random_flip_left_right", Flip<1, true>);
  add("_image_random_flip_top_bottom", Flip<0, true>);
  add("_image_random_brightness", Enhance<Adjustment::kBrightness>);
  add("_image_random_contrast", Enhance<Adjustment::kContrast>);
  add("_image_random_saturation", Enhance<Adjustment::kSaturation>);
  add("_image_random_hue", Enhance<Adjustment::kHue>);
  add("_image_random_color_jitter", Jitter);
  add("_image_adjust_lighting", Light<false>);
  add("_image_random_lighting", Light<true>);
  return true;
}();

}  // namespace
}  // namespace mxop
