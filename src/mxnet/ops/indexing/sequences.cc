// SequenceMask, SequenceReverse and SequenceLast. Their data is (time, batch, ...), or with axis 1
// (batch, time, ...). Both passes may have the lengths as their second input.
#include "cpu/simd.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"
#include "mxnet/operands/places.h"

namespace mxop {
namespace {

struct Sequences {
  // A mask may be longer than the data, and then hides nothing.
  Sequences(Call& call, const mxnet::TShape& shape, bool takes_longer = false)
      : axis(Number(call.attrs, "axis", 0)),
        steps(shape[axis]),
        batch(shape[1 - axis]),
        width(Product(shape, 2, shape.ndim())),
        lengths(batch, steps) {
    if (call.input_count < 2 || batch == 0) return;
    const Tensor given = call.Read(1);
    VisitNumber(NumberType(int(given.dtype)), [&](auto element) {
      for (int64_t i = 0; i < batch; ++i) {
        const double length = cpu::Convert<double>(static_cast<decltype(element)*>(given.data)[i]);
        if (!(length > -1 && (takes_longer || length < steps + 1))) {
          Refuse(call.attrs, "sequence_length must be from 0 to ", steps, ", but element ", i,
                 " is ", length);
        }
        lengths[i] = std::min<double>(length, steps);
      }
    });
  }

  int64_t RowOf(int64_t step, int64_t sample) const {
    return step == kNowhere ? kNowhere : axis ? sample * steps + step : step * batch + sample;
  }

  Selection Rows(const Places& places) const { return {1, places.Along(steps * batch), {width}}; }

  // Each step of the output is the step source(step, length) of the input.
  template <class Source>
  void Rearrange(Call& call, double fill, Source source) const {
    Places places(steps * batch);
    for (int64_t step = 0; step < steps; ++step) {
      for (int64_t i = 0; i < batch; ++i)
        places.data[RowOf(step, i)] = RowOf(source(step, lengths[i]), i);
    }
    GatherFrom(call, 0, Rows(places), fill);
  }

  const int axis;
  const int64_t steps, batch, width;
  std::vector<int64_t> lengths;
};

void Mask(Call& call, bool is_backward) {
  Sequences(call, call.Result(0).shape, true)
      .Rearrange(call, is_backward ? 0 : Float(call.attrs, "value"),
                 [](int64_t step, int64_t length) { return step < length ? step : kNowhere; });
}

void Reverse(Call& call, bool) {
  Sequences(call, call.Result(0).shape).Rearrange(call, 0, [](int64_t step, int64_t length) {
    return step < length ? length - 1 - step : step;
  });
}

void Last(Call& call, bool is_backward) {
  const Sequences all(call, is_backward ? call.Result(0).shape : call.Input(0).shape);
  Places places(all.batch);
  for (int64_t i = 0; i < all.batch; ++i)
    places.data[i] = all.RowOf(all.lengths[i] ? all.lengths[i] - 1 : kNowhere, i);
  is_backward ? ScatterGradient(call, 0, all.Rows(places)) : GatherFrom(call, 0, all.Rows(places));
}

template <void kRun(Call&, bool)>
void Define(Definition& definition) {
  definition.make_state = ForNumbersOnCpus;
  definition.works_in_place = false;
  definition.forward = [](Call& call) { kRun(call, false); };
  definition.backward = [](Call& call) {
    kRun(call, true);
    if (call.requests.size() > 1) Zeroed(call, 1);
  };
}

const Registrar kMask({.name = "SequenceMask",
                       .backward = "_backward_SequenceMask",
                       .define = Define<Mask>,
                       .feature = "gathers"});
const Registrar kReverse({.name = "SequenceReverse",
                          .backward = "_backward_SequenceReverse",
                          .define = Define<Reverse>,
                          .feature = "gathers"});
const Registrar kLast({.name = "SequenceLast",
                       .backward = "_backward_SequenceLast",
                       .define = Define<Last>,
                       .feature = "gathers"});

}  // namespace
}  // namespace mxop
