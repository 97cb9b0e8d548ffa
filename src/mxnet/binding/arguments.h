// Reads an operator's arguments, and words its errors.
//
// Arguments are read from their text. NodeAttrs::parsed keeps stock's own struct, which
// quantization, operator fusion and stock's GPU kernels rely on. Tuples take long to read, which
// Call::PlanFrom can spare.
#pragma once

#include <mxnet/base.h>
#include <mxnet/tuple.h>
#include <nnvm/node.h>

#include <limits>
#include <sstream>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor.h"

namespace mxop {

template <class... Parts>
[[noreturn]] void Refuse(const nnvm::NodeAttrs& attrs, const Parts&... cause) {
  std::ostringstream message;
  message << attrs.op->name << ": ";
  (message << ... << cause);
  throw dmlc::Error(message.str());
}

const std::string* FindArgument(const nnvm::NodeAttrs& attrs, std::string_view name);

// Empty if the argument is not there.
std::string_view Text(const nnvm::NodeAttrs& attrs, std::string_view name);

// Whether an optional argument is there, and is not None.
bool IsGiven(const nnvm::NodeAttrs& attrs, std::string_view name);

// One finite number, or several in the way that Python prints a tuple, a list or a numpy array.
std::vector<double> Numbers(const nnvm::NodeAttrs& attrs, std::string_view name, double fallback);

double Number(const nnvm::NodeAttrs& attrs, std::string_view name, double fallback);

// These two take infinity and NaN too. The second has stock's parser for floats, to the last bit.
double AnyNumber(const nnvm::NodeAttrs& attrs, std::string_view name, double fallback);
float Float(const nnvm::NodeAttrs& attrs, std::string_view name, float fallback = 0);

// Of a tuple that stock's parser has accepted. It is empty if the argument is None or is not there,
// and an element that is None becomes kNone.
inline constexpr int64_t kNone = std::numeric_limits<int64_t>::min();
std::vector<int64_t> Integers(const nnvm::NodeAttrs& attrs, std::string_view name);

// Whether Numbers would take it. They refuse infinity and NaN.
bool IsFinite(const nnvm::NodeAttrs& attrs, std::string_view name);

// "eps", which must not be negative.
double Epsilon(const nnvm::NodeAttrs& attrs, double fallback);

// "axis", counted from the front.
int Axis(const nnvm::NodeAttrs& attrs, const mxnet::TShape& shape, int fallback,
         const char* name = "axis");

// The same for a list of them.
std::vector<int64_t> Axes(const nnvm::NodeAttrs& attrs, const mxnet::TShape& shape,
                          const char* name = "axis");

bool Flag(const nnvm::NodeAttrs& attrs, std::string_view name, bool fallback);

// Inference: fills in what is unknown of `*given`, and refuses what disagrees with `expected`.
void AssignShape(const nnvm::NodeAttrs& attrs, const char* what, mxnet::TShape* given,
                 const mxnet::TShape& expected);
// The same for one value per channel. As in stock, a shape such as (1, C, 1, 1) counts as flat.
void AssignFlatShape(const nnvm::NodeAttrs& attrs, const char* what, mxnet::TShape* given,
                     int64_t length);
void AssignDType(const nnvm::NodeAttrs& attrs, const char* what, int* given, int expected);

// Infers the dtype that the data and the first output share, and returns it, or -1 if unknown.
int InferDataDType(const nnvm::NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out,
                   bool allow_integers = false);

}  // namespace mxop
