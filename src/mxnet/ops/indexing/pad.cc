// Pad and np.pad, which gather rows and columns. Their gradient scatters them back.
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
  // "symmetric" repeats the element at the edge, and "reflect" does not.
  const bool repeats = mode == "symmetric";
  const int64_t period = 2 * (length - !repeats), phase = (index % period + period) % period;
  return phase < length ? phase : period - repeats - phase;
}

// Those of the axes from `first` up to `end`, taken as one.
std::vector<int64_t> PlacesOf(const Call& call, const std::vector<int64_t>& widths, const TShape& x,
                              int first, int end) {
  const std::string_view mode = Text(call.attrs, "mode");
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

void Pad(Call& call, bool is_backward) {
  TShape x = is_backward ? call.Result(0).shape : call.Input(0).shape;
  std::vector<int64_t> widths = Integers(call.attrs, "pad_width");
  const int rank = x.ndim();
  if (int(widths.size()) != 2 * rank)
    Refuse(call.attrs, "pad_width must have two numbers for each axis of the shape ", x);
  // The gradient of a constant border only takes the border off again, and so needs no sums.
  const bool cuts = is_backward && IsConstant(Text(call.attrs, "mode"));
  for (int k = 0; cuts && k < 2 * rank; ++k) x[k / 2] += widths[k], widths[k] *= -1;
  const auto is_padded = [&](int axis) { return widths[2 * axis] || widths[2 * axis + 1]; };
  int first = 0, end = rank;
  while (first < rank && !is_padded(first)) ++first;
  while (end > first && !is_padded(end - 1)) --end;
  // The last axes that have no padding make whole rows.
  const bool has_columns = end == rank && first < rank;
  const int split = end - has_columns;
  const std::vector<int64_t> rows = PlacesOf(call, widths, x, first, split),
                             columns = PlacesOf(call, widths, x, split, end);
  Selection selection{Product(x, 0, first),
                      {Product(x, first, split), int64_t(rows.size()), rows.data()},
                      {Product(x, split, rank)}};
  if (has_columns) selection.columns = {x[split], int64_t(columns.size()), columns.data()};
  if (is_backward && !cuts) return ScatterGradient(call, 0, selection);
  GatherFrom(call, 0, selection, cuts ? 0 : AnyNumber(call.attrs, "constant_value", 0));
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
const Registrar kNumpyPad({.name = "_npi_pad",
                           .backward = "_backward_npi_pad",
                           .define = DefineNumpy,
                           .feature = "gathers"});

}  // namespace
}  // namespace mxop
