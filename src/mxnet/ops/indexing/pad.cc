// Pad, np.pad and np.roll, which gather rows and columns. Their gradient scatters them back.
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

using mxnet::TShape;

bool IsConstant(std::string_view mode) { return mode.empty() || mode == "constant"; }

int64_t PlaceOf(int64_t index, int64_t length, std::string_view mode) {
  if (index >= 0 && index < length) return index;
  if (length == 0 || IsConstant(mode)) return kNowhere;
  if (length == 1 || mode == "edge") return index < 0 ? 0 : length - 1;
  if (mode == "wrap") return (index % length + length) % length;
  // "symmetric" repeats the element at the edge, and "reflect" does not.
  const bool repeats = mode == "symmetric";
  const int64_t period = 2 * (length - !repeats), phase = (index % period + period) % period;
  return phase < length ? phase : period - repeats - phase;
}

// Those of the axes from `first` up to `end`, taken as one.
std::vector<int64_t> PlacesOf(std::string_view mode, const std::vector<int64_t>& widths,
                              const TShape& x, int first, int end) {
  std::vector<int64_t> places{0};
  for (int axis = first; axis < end; ++axis) {
    for (const int64_t outer : std::exchange(places, {})) {
      for (int64_t i = -widths[2 * axis]; i < x[axis] + widths[2 * axis + 1]; ++i) {
        const int64_t place = PlaceOf(i, x[axis], mode);
        places.push_back(std::min(outer, place) == kNowhere ? kNowhere : outer * x[axis] + place);
      }
    }
  }
  return places;
}

void PadWith(Call& call, std::string_view mode, std::vector<int64_t> widths, bool is_backward) {
  TShape x = is_backward ? call.Result(0).shape : call.Input(0).shape;
  const int rank = x.ndim();
  if (int(widths.size()) != 2 * rank)
    Refuse(call.attrs, "pad_width must have two numbers for each axis of the shape ", x);
  // The gradient of a constant border only takes the border off again, and so needs no sums.
  const bool cuts = is_backward && IsConstant(mode);
  for (int k = 0; cuts && k < 2 * rank; ++k) x[k / 2] += widths[k], widths[k] *= -1;
  const auto is_padded = [&](int axis) { return widths[2 * axis] || widths[2 * axis + 1]; };
  int first = 0, end = rank;
  while (first < rank && !is_padded(first)) ++first;
  while (end > first && !is_padded(end - 1)) --end;
  // The last axes that have no padding make whole rows.
  const bool has_columns = end == rank && first < rank;
  const int split = end - has_columns;
  const std::vector<int64_t> rows = PlacesOf(mode, widths, x, first, split),
                             columns = PlacesOf(mode, widths, x, split, end);
  Selection selection{Product(x, 0, first),
                      {Product(x, first, split), int64_t(rows.size()), rows.data()},
                      {Product(x, split, rank)}};
  if (has_columns) selection.columns = {x[split], int64_t(columns.size()), columns.data()};
  if (is_backward && !cuts) return ScatterGradient(call, 0, selection);
  GatherFrom(call, 0, selection, cuts ? 0 : AnyNumber(call.attrs, "constant_value", 0));
}

void Pad(Call& call, bool is_backward) {
  PadWith(call, Text(call.attrs, "mode"), Integers(call.attrs, "pad_width"), is_backward);
}

// Adds at the front of each axis what it cuts off at the back. Its gradient is another roll.
void Roll(Call& call) {
  const TShape& shape = call.Input(0).shape;
  const std::vector<int64_t> axes = Axes(call.attrs, shape), shifts = Integers(call.attrs, "shift");
  std::vector<int64_t> widths(2 * shape.ndim());
  for (size_t k = 0; k < axes.size(); ++k) {
    const int axis = axes[k];
    widths[2 * axis] = shifts.at(shifts.size() > 1 ? k : 0);
    widths[2 * axis + 1] = -widths[2 * axis];
  }
  PadWith(call, "wrap", widths, false);
}

void DefineRoll(Definition& definition) {
  definition.forward = Roll;
  definition.supports = [](const Call& call, int) {
    if (!IsGiven(call.attrs, "axis")) return call.Decline("stock's is as fast without an axis");
    return HoldsNumbers(call);
  };
  definition.on_gpus = false;
}

void DefineClassic(Definition& definition) {
  definition.make_state = ForNumbersOnCpus;
  definition.forward = [](Call& call) { Pad(call, false); };
  definition.backward = [](Call& call) { Pad(call, true); };
}

void DefineNumpy(Definition& definition) {
  definition.forward = [](Call& call) { Pad(call, false); };
  definition.backward = [](Call& call) { Pad(call, true); };
  definition.supports = [](const Call& call, int) {
    const std::string_view mode = Text(call.attrs, "mode");
    if (mode == "maximum" || mode == "minimum") return call.Decline("it pads with a statistic");
    return HoldsNumbers(call);
  };
  definition.on_gpus = false;
}

const Registrar kPad(
    {.name = "Pad", .backward = "_backward_Pad", .define = DefineClassic, .feature = "gathers"});
const Registrar kRoll({.name = "_np_roll", .define = DefineRoll, .feature = "gathers"});
const Registrar kNumpyPad({.name = "_npi_pad",
                           .backward = "_backward_npi_pad",
                           .define = DefineNumpy,
                           .feature = "gathers"});

}  // namespace
}  // namespace mxop
