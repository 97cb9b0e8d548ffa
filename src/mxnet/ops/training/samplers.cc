// Uniform and normal samples in float32, whose parameters are numbers.
#include "kernels/training/random.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

struct Sampler {
  const char* name;
  bool is_normal, is_numpys;

  // The least value or the mean, and the width or the deviation.
  std::pair<float, float> ParametersOf(const nnvm::NodeAttrs& attrs) const {
    const float first = Float(attrs, is_normal ? "loc" : "low", 0);
    return {first, is_normal ? Float(attrs, "scale", 1) : Float(attrs, "high", 1) - first};
  }
};

constexpr Sampler kSamplers[] = {
    {"_random_uniform", false, false},      {"_random_normal", true, false},
    {"_random_uniform_like", false, false}, {"_random_normal_like", true, false},
    {"_npi_uniform", false, true},          {"_npi_normal", true, true},
};

void Define(const Sampler& sampler, Definition& definition) {
  definition.supports = [&](const Call& call, int) {
    if (sampler.is_numpys && call.input_count) return call.Decline("its parameters are arrays");
    if (call.Result(0).shape.Size() == 0) return call.Decline("it is empty");
    if (call.requests[0] == mxnet::kNullOp) return call.Decline("nothing reads it");
    if (call.Result(0).dtype != mshadow::kFloat32) return call.Decline("it is not float32");
    return sampler.ParametersOf(call.attrs).second > 0 || call.Decline("it has no spread");
  };
  definition.forward = [&](Call& call) {
    const mxnet::Resource& resource = call.context.requested.at(0);
    void* const generators =
        sampler.is_numpys ? &abi::GeneratorOf(resource) : abi::GeneratorsOf(resource);
    const auto [shift, scale] = sampler.ParametersOf(call.attrs);
    // np.random.normal's hidden output serves only the gradients of arrays of parameters.
    const Tensor out = call.WriteHidden(0);
    call.Run<DrawSamples>({static_cast<Twister*>(generators), sampler.is_numpys, sampler.is_normal,
                           static_cast<float*>(out.data), out.shape.size(), shift, scale});
  };
  definition.on_gpus = false;
}

[[maybe_unused]] const bool kListed = [] {
  for (const Sampler& sampler : kSamplers) {
    Registrar({.name = sampler.name,
               .define = [&](Definition& each) { Define(sampler, each); },
               .feature = "samplers"});
  }
  return true;
}();

}  // namespace
}  // namespace mxop
