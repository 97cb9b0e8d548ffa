#include "mxnet/operands/places.h"

#include <numeric>

#include "cpu/simd.h"
#include "cpu/strided/strided.h"
#include "mxnet/binding/arguments.h"

namespace mxop {

bool HoldsNumbers(const Call& call) {
  const auto is_number = [](int dtype) {
    return IsFloat(NumberType(dtype)) || IsInteger(NumberType(dtype));
  };
  bool all = true;
  for (int k = 0; k < call.input_count; ++k) all &= is_number(call.Input(k).dtype);
  for (size_t k = 0; k < call.requests.size(); ++k) all &= is_number(call.Result(k).dtype);
  return all || call.Decline("its data is not numbers");
}

void Places::Find(Call& call, int input, int64_t length, Outside outside, int row,
                  const char* error) {
  if (count == 0) return;
  const Tensor given = call.Read(input);
  // Outside numpy mode, MXNet takes an empty array for one of unknown shape, and gives it one.
  if (!given.data || given.shape.size() < (row + 1) * count)
    Refuse(call.attrs, "index must have ", count, " elements, but is empty");
  const DType dtype = NumberType(int(given.dtype));
  const char* const indices = static_cast<char*>(given.data) + row * count * SizeOf(dtype);
  Find(call, indices, dtype, length, outside, row > 0, error);
}

void Places::Find(Call& call, const void* indices, DType dtype, int64_t length, Outside outside,
                  bool follows, const char* error) {
  int64_t refused;
  call.Run<FindPlaces>({indices, dtype, count, length, outside, follows, data, &refused});
  if (refused == kNowhere) return;
  std::ostringstream message;
  message.precision(16);
  message << error << call.attrs.op->name << ": index "
          << VisitNumber(dtype,
                         [&](auto element) {
                           return cpu::Convert<double>(
                               static_cast<const decltype(element)*>(indices)[refused]);
                         })
          << " is out of bounds for an axis of size " << length;
  throw dmlc::Error(message.str());
}

int64_t Places::BecomeRowsOf(const mxnet::NDArray& array) {
  // A bit for each row, and the count of those that are set before each word.
  std::vector<uint64_t> occurs(array.shape()[0] / 64 + 1);
  std::vector<int64_t> before(occurs.size() + 1);
  for (int64_t i = 0; i < count; ++i) occurs[data[i] / 64] |= uint64_t{1} << data[i] % 64;
  for (size_t k = 0; k < occurs.size(); ++k)
    before[k + 1] = before[k] + (occurs[k] ? __builtin_popcountll(occurs[k]) : 0);
  array.CheckAndAlloc({mxnet::TShape(1, before.back())});
  if (count == 0) return 0;
  int64_t* const rows = array.aux_data(mxnet::rowsparse::kIdx).dptr<int64_t>();
  if (before.back() == array.shape()[0]) {
    std::iota(rows, rows + before.back(), 0);
    return before.back();
  }
  for (int64_t* place = data; place < data + count; ++place) {
    const uint64_t row = *place, below = (uint64_t{1} << row % 64) - 1;
    *place = before[row / 64] + __builtin_popcountll(occurs[row / 64] & below);
    rows[*place] = row;
  }
  return before.back();
}

void Places::Flatten(int64_t outer, int64_t length, int64_t inner) {
  int64_t* place = data;
  for (int64_t slice = 0; slice < outer && count; ++slice) {
    for (const int64_t* const end = place + count / outer; place < end;) {
      for (int64_t i = 0; i < inner; ++i, ++place) {
        if (*place != kNowhere) *place = (slice * length + *place) * inner + i;
      }
    }
  }
}

Selection AlongAxis(const mxnet::TShape& table, int axis, const Places& places) {
  const int64_t outer = Product(table, 0, axis), inner = Product(table, axis + 1, table.ndim());
  if (inner == 1 && outer > 1) return {1, {outer}, places.Along(table[axis])};
  return {outer, places.Along(table[axis]), {inner}};
}

void GatherFrom(Call& call, int input, const Selection& selection, double fill) {
  if (!call.Wants(0) || selection.dense_size() == 0) return;
  Call::Array given = call.Input(input);
  AssignDType(call.attrs, "data", &given.dtype, call.Result(0).dtype);
  if (int64_t(given.shape.Size()) != selection.table_size())
    Refuse(call.attrs, "data must have ", selection.table_size(), " elements, but has shape ",
           given.shape);
  const Output out = call.Write(0);
  const void* table = given.shape.Size() ? call.Read(input, {}, Aliasing::kApart).data : nullptr;
  call.Run<Gather>({selection, NumberType(given.dtype), table, out, fill});
}

void ScatterGradient(Call& call, int output, const Selection& selection) {
  if (!call.Wants(output) || selection.table_size() == 0) return;
  const int64_t size = selection.dense_size();
  const int dtype = call.Result(output).dtype;
  if (size == 0) return void(Zeroed(call, output));
  const mxnet::TShape& given = call.Input(0).shape;
  call.CheckGradient(int64_t(given.Size()) == size ? given : mxnet::TShape(1, size), dtype);
  const Output out = call.Write(output);
  call.Run<Scatter>({selection, NumberType(dtype), call.Read(0, {}, Aliasing::kApart).data, out});
}

void Mark(Call& call, const Places& places, double on, double off) {
  const Tensor out = call.Write(0);
  Fill(call, out, off);
  VisitNumber(NumberType(int(out.dtype)), [&](auto element) {
    element = cpu::Convert<decltype(element)>(on);
    for (int64_t i = 0; i < places.count; ++i) {
      if (places.data[i] != kNowhere)
        static_cast<decltype(element)*>(out.data)[places.data[i]] = element;
    }
  });
}

void Fill(Call& call, const Tensor& out, double value) {
  if (!out.wanted() || out.shape.size() == 0) return;
  const DType dtype = NumberType(int(out.dtype));
  VisitNumber(dtype, [&](auto element) {
    element = cpu::Convert<decltype(element)>(value);
    call.Run<StridedCopy>({{1, {out.shape.size()}}, {{&element}, dtype, {0}}, {out, dtype, {1}}});
  });
}

Output Zeroed(Call& call, int output) {
  const Tensor out = call.Write(output);
  if (out.request != Request::kWrite) return out;
  Fill(call, out, 0);
  return {out.data, Request::kAdd};
}

}  // namespace mxop
