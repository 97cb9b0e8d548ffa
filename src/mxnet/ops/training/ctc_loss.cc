// CTCLoss. Its hidden second output is the gradient, which the backward pass only scales.
#include <cmath>

#include "cpu/simd.h"
#include "kernels/training/ctc.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/maps.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

enum Input { kScores, kLabels, kLengths };
constexpr int kGradient = 1, kSavedGradient = 3;  // among the outputs, and the backward's inputs

// Rounded, as stock rounds them.
std::vector<double> WholeNumbers(Call& call, int input) {
  const Tensor array = call.Read(input);
  std::vector<double> numbers(array.shape.size());
  VisitNumber(array.dtype, [&](auto element) {
    for (size_t i = 0; i < numbers.size(); ++i)
      numbers[i] = std::round(cpu::Convert<double>(static_cast<decltype(element)*>(array.data)[i]));
  });
  return numbers;
}

void Forward(Call& call) {
  const mxnet::TShape& shape = call.Input(kScores).shape;
  const int64_t steps = shape[0], batch = shape[1], symbols = shape[2];
  const int64_t width = call.Input(kLabels).shape[1];
  const bool is_blank_last = Text(call.attrs, "blank_label") == "last";
  const bool has_steps = Flag(call.attrs, "use_data_lengths", false),
             has_lengths = Flag(call.attrs, "use_label_lengths", false);
  const std::vector<double> labels = WholeNumbers(call, kLabels);
  const auto own_steps = has_steps ? WholeNumbers(call, kLengths) : std::vector(batch, 1. * steps);
  const auto lengths =
      has_lengths ? WholeNumbers(call, kLengths + has_steps) : std::vector(batch, 1. * width);
  const auto checked = [&](const char* name, const std::vector<double>& all, int64_t i,
                           int64_t most) {
    if (!(all[i] >= 0 && all[i] <= most))
      Refuse(call.attrs, name, " must be from 0 to ", most, ", but element ", i, " is ", all[i]);
    return int64_t(all[i]);
  };
  std::vector<CtcLoss::Sequence> sequences(batch);
  for (int64_t k = 0; k < batch; ++k) {
    sequences[k].steps = checked("data_lengths", own_steps, k, steps);
    const int64_t end = k * width + checked("label_lengths", lengths, k, width);
    for (int64_t i = k * width; i < end && (has_lengths || labels[i] != -is_blank_last); ++i)
      sequences[k].label.push_back(checked("label", labels, i, symbols - 1));
  }
  const Output losses = call.Write(0);
  std::vector<float> own(batch);
  void* const gradient = call.IsRecorded(kGradient) ? call.WriteHidden(kGradient).data : nullptr;
  call.Run<CtcLoss>({call.ReadFloats(kScores), steps, symbols,
                     int32_t(is_blank_last ? symbols - 1 : 0), sequences, own.data(),
                     static_cast<float*>(gradient)});
  for (int64_t k = 0; k < batch; ++k) losses.Put(k, own[k]);
}

void Backward(Call& call) {
  const mxnet::TShape &shape = call.Result(0).shape, of_losses{shape[1], 1};
  call.CheckGradient(of_losses, mshadow::kFloat32);
  Map map(call, shape);
  map.Output(0, map.Input(0) * map.Input(kSavedGradient));
  map.Run();
  for (size_t k = kLabels; k < call.requests.size(); ++k) Zeroed(call, k);
}

void Define(Definition& definition) {
  definition.forward = Forward;
  definition.backward = Backward;
  definition.backward_data = kSavedGradient;
  definition.supports = [](const Call& call, int data) {
    if (call.Input(data).dtype != mshadow::kFloat32) return call.Decline("its data is not float32");
    return IsMappable(call, call.Input(data).shape);
  };
  definition.on_gpus = false;
}

const Registrar kCtcLoss({.name = "CTCLoss", .backward = "_backward_ctc_loss", .define = Define});

}  // namespace
}  // namespace mxop
