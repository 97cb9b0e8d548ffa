#include "mxnet/binding/arguments.h"

#include <dmlc/strtonum.h>
#include <locale.h>

#include <algorithm>
#include <cerrno>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <map>

#include "core/dtype.h"

namespace mxop {

using nnvm::NodeAttrs;

namespace {

std::vector<double> ParseNumbers(const NodeAttrs& attrs, std::string_view name,
                                 const std::string& text) {
  static const locale_t c_locale = newlocale(LC_ALL_MASK, "C", nullptr);
  constexpr const char* kSuffixes = "fF";  // stock takes 0.5f
  constexpr const char* kPunctuation = "()[], \t\r\n";
  std::vector<double> numbers;
  for (const char* at = text.c_str(); *(at += std::strspn(at, kPunctuation));) {
    char* end = nullptr;
    numbers.push_back(strtod_l(at, &end, c_locale));
    errno = 0;  // or stock's parser would refuse the next "inf" that it meets
    const bool is_number = end != at;
    at = end + std::strspn(end, kSuffixes);
    if (!is_number || !std::strchr(kPunctuation, *at)) {
      Refuse(attrs, name, " must be made of numbers, but is ", text);
    }
  }
  if (numbers.empty()) Refuse(attrs, name, " must not be empty");
  return numbers;
}

// A program uses a few texts over and over. The result is valid until the thread's next call.
const std::vector<double>& Remembered(const NodeAttrs& attrs, std::string_view name,
                                      const std::string& text) {
  constexpr size_t kMostTexts = 64;
  thread_local std::map<std::string, std::vector<double>> known;
  if (const auto found = known.find(text); found != known.end()) return found->second;
  if (known.size() == kMostTexts) known.clear();
  return known.emplace(text, ParseNumbers(attrs, name, text)).first->second;
}

bool AllFinite(const std::vector<double>& numbers) {
  return std::all_of(numbers.begin(), numbers.end(), [](double x) { return std::isfinite(x); });
}

const std::vector<double>& FiniteNumbers(const NodeAttrs& attrs, std::string_view name,
                                         const std::string& text) {
  const std::vector<double>& numbers = Remembered(attrs, name, text);
  if (!AllFinite(numbers)) Refuse(attrs, name, " must be finite, but is ", text);
  return numbers;
}

}  // namespace

const std::string* FindArgument(const NodeAttrs& attrs, std::string_view name) {
  // There are few, and find() would have to allocate its key.
  for (const auto& [key, text] : attrs.dict) {
    if (key == name) return &text;
  }
  return nullptr;
}

std::string_view Text(const NodeAttrs& attrs, std::string_view name) {
  const std::string* text = FindArgument(attrs, name);
  return text ? *text : std::string_view();
}

bool IsGiven(const NodeAttrs& attrs, std::string_view name) {
  const std::string* text = FindArgument(attrs, name);
  return text && text->find("None") == std::string::npos;
}

std::vector<double> Numbers(const NodeAttrs& attrs, std::string_view name, double fallback) {
  const std::string* text = FindArgument(attrs, name);
  return text ? FiniteNumbers(attrs, name, *text) : std::vector{fallback};
}

double Number(const NodeAttrs& attrs, std::string_view name, double fallback) {
  const std::string* text = FindArgument(attrs, name);
  // Stock's parser has refused any longer list.
  return text ? FiniteNumbers(attrs, name, *text).front() : fallback;
}

double AnyNumber(const NodeAttrs& attrs, std::string_view name, double fallback) {
  const std::string* text = FindArgument(attrs, name);
  return text ? Remembered(attrs, name, *text).front() : fallback;
}

float Float(const NodeAttrs& attrs, std::string_view name, float fallback) {
  const std::string* text = FindArgument(attrs, name);
  // Not dmlc::stof, which refuses "inf" if an earlier call on this thread left ERANGE in errno.
  return text ? dmlc::strtof(text->c_str(), nullptr) : fallback;
}

std::vector<int64_t> Integers(const NodeAttrs& attrs, std::string_view name) {
  std::vector<int64_t> values;
  if (Text(attrs, name).empty() || Text(attrs, name) == "None") return values;
  for (const char* at = FindArgument(attrs, name)->c_str();
       (at = std::strpbrk(at, "-0123456789N"));) {
    char* end = const_cast<char*>(at) + 1;
    values.push_back(*at == 'N' ? kNone : std::strtoll(at, &end, 10));
    at = std::max<const char*>(end, at + 1);
  }
  return values;
}

bool IsFinite(const NodeAttrs& attrs, std::string_view name) {
  const std::string* text = FindArgument(attrs, name);
  return !text || AllFinite(Remembered(attrs, name, *text));
}

double Epsilon(const NodeAttrs& attrs, double fallback) {
  const double eps = Number(attrs, "eps", fallback);
  if (eps < 0) Refuse(attrs, "eps must not be negative, but is ", eps);
  return eps;
}

static int FromFront(const NodeAttrs& attrs, const mxnet::TShape& shape, int64_t axis,
                     const char* name) {
  if (axis < -shape.ndim() || axis >= shape.ndim()) {
    Refuse(attrs, name, " ", axis, " is out of range for data of shape ", shape);
  }
  return axis < 0 ? axis + shape.ndim() : axis;
}

int Axis(const NodeAttrs& attrs, const mxnet::TShape& shape, int fallback, const char* name) {
  return FromFront(attrs, shape, int(Number(attrs, name, fallback)), name);
}

std::vector<int64_t> Axes(const NodeAttrs& attrs, const mxnet::TShape& shape, const char* name) {
  std::vector<int64_t> axes = Integers(attrs, name);
  for (int64_t& axis : axes) axis = FromFront(attrs, shape, axis, name);
  return axes;
}

bool Flag(const NodeAttrs& attrs, std::string_view name, bool fallback) {
  // Stock's parser has refused all but true, false, 1 and 0, in any case.
  const std::string* text = FindArgument(attrs, name);
  return text ? text->find_first_of("tT1") != std::string::npos : fallback;
}

void AssignShape(const NodeAttrs& attrs, const char* what, mxnet::TShape* given,
                 const mxnet::TShape& expected) {
  if (!mxnet::ndim_is_known(*given)) {
    *given = expected;
    return;
  }
  bool agrees = given->ndim() == expected.ndim();
  for (int axis = 0; agrees && axis < expected.ndim(); ++axis) {
    if ((*given)[axis] == -1) (*given)[axis] = expected[axis];
    agrees = expected[axis] == -1 || (*given)[axis] == expected[axis];
  }
  if (!agrees) Refuse(attrs, what, " must have shape ", expected, ", but has shape ", *given);
}

void AssignFlatShape(const NodeAttrs& attrs, const char* what, mxnet::TShape* given,
                     int64_t length) {
  const mxnet::TShape flat(1, length);
  if (mxnet::shape_is_known(*given) && int64_t(given->Size()) == length) *given = flat;
  AssignShape(attrs, what, given, flat);
}

void AssignDType(const NodeAttrs& attrs, const char* what, int* given, int expected) {
  if (*given == -1) *given = expected;
  if (*given != expected) {
    Refuse(attrs, what, " must have dtype ", DTypeName(expected), ", but has dtype ",
           DTypeName(*given));
  }
}

int InferDataDType(const NodeAttrs& attrs, std::vector<int>* in, std::vector<int>* out,
                   bool allow_integers) {
  int& dtype = in->front();
  if (dtype == -1) dtype = out->front();
  if (dtype == -1) return -1;
  if (!IsFloat(DType(dtype)) && !(allow_integers && IsInteger(DType(dtype)))) {
    Refuse(attrs, "data must have a floating-point ", allow_integers ? "or integer " : "",
           "dtype, but has dtype ", DTypeName(dtype));
  }
  AssignDType(attrs, "out", &out->front(), dtype);
  return dtype;
}

}  // namespace mxop
