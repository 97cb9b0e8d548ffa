// box_nms on a CPU. Its hidden second output says which row of the input each row came from.
#include "kernels/image/detection.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

constexpr int kSources = 3;  // among the inputs of the backward pass

bool HasCentres(const Call& call, const char* format) {
  return Text(call.attrs, format) == "center";
}

// For the rows that were kept, between corners and a centre with a size. Along one axis, the two
// numbers (a, b) become (a m0 + b m1, a m2 + b m3), and their gradients take the transposed map.
template <class T>
void ChangeFormat(const Call& call, T* rows, int64_t width, const Places& places,
                  bool is_backward) {
  const bool to_centres = HasCentres(call, "out_format");
  if (HasCentres(call, "in_format") == to_centres) return;
  std::array<T, 4> m =
      to_centres ? std::array<T, 4>{0.5, 0.5, -1, 1} : std::array<T, 4>{1, -0.5, 1, 0.5};
  if (is_backward) std::swap(m[1], m[2]);
  rows += int64_t(Number(call.attrs, "coord_start", 2));
  for (int64_t i = 0; i < places.count; ++i, rows += width) {
    for (T* at = rows; places.data[i] != kNowhere && at < rows + 2; ++at)
      std::tie(at[0], at[2]) = std::pair(at[0] * m[0] + at[2] * m[1], at[0] * m[2] + at[2] * m[3]);
  }
}

template <class T>
void Forward(Call& call) {
  const mxnet::TShape& shape = call.Input(0).shape;
  const int64_t width = shape[shape.ndim() - 1], count = shape[shape.ndim() - 2];
  const auto integer = [&](const char* name, int fallback) -> int64_t {
    return Number(call.attrs, name, fallback);
  };
  const Tensor out = call.Write(0), sources = call.Write(1),
               boxes = call.Read(0, {}, Aliasing::kApart);
  Places kept(shape.Size() / width);
  call.Run<SuppressBoxes>(
      {boxes.dtype, boxes.data, kept.count / count, count, width, integer("score_index", 1),
       integer("coord_start", 2), integer("id_index", -1), HasCentres(call, "in_format"),
       Flag(call.attrs, "force_suppress", false), float(integer("background_id", -1)),
       Float(call.attrs, "valid_thresh"), Float(call.attrs, "overlap_thresh", 0.5),
       integer("topk", -1) < 0 ? count : integer("topk", -1), kept.data});
  if (sources.wanted()) std::copy_n(kept.data, kept.count, static_cast<T*>(sources.data));
  call.Run<Gather>({{1, kept.Along(kept.count), {width}}, boxes.dtype, boxes.data, out, -1});
  if (out.wanted()) ChangeFormat(call, static_cast<T*>(out.data), width, kept, false);
}

template <class T>
void Backward(Call& call) {
  const auto [shape, dtype] = call.Result(0);
  call.CheckGradient(shape, dtype);
  const int64_t width = shape[shape.ndim() - 1];
  Places kept(shape.Size() / width);
  kept.Find(call, kSources, kept.count, Outside::kSkip);
  const T* const given = static_cast<const T*>(call.Read(0).data);
  std::vector<T> dy(given, given + shape.Size());
  ChangeFormat(call, dy.data(), width, kept, true);
  call.Run<Scatter>({{1, kept.Along(kept.count), {width}}, DType(dtype), dy.data(), call.Write(0)});
}

void Define(Definition& definition) {
  const auto is_single = [](const Call& call) { return call.Result(0).dtype == mshadow::kFloat32; };
  definition.forward = [=](Call& call) {
    is_single(call) ? Forward<float>(call) : Forward<double>(call);
  };
  definition.backward = [=](Call& call) {
    is_single(call) ? Backward<float>(call) : Backward<double>(call);
  };
  definition.supports = [=](const Call& call, int) {
    if (!is_single(call) && call.Result(0).dtype != mshadow::kFloat64)
      return call.Decline("its data is not float32 or float64");
    return (call.Result(0).shape.Size() > 0 && Number(call.attrs, "topk", -1) != 0) ||
           call.Decline("it looks at no box");
  };
  definition.on_gpus = false;
}

const Registrar kBoxNms({.name = "_contrib_box_nms",
                         .backward = "_backward_contrib_box_nms",
                         .define = Define});

}  // namespace
}  // namespace mxop
