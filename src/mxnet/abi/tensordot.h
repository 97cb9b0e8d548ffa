// np.tensordot reaches its operator with no arguments as text, unless it is recorded. So they are
// read from stock's structs, whose names and layouts these are.
#pragma once

#include <mxnet/tuple.h>

namespace mxnet::op {

struct TensordotParam {
  Tuple<int> of_a, of_b;  // the axes that are summed
};

struct TensordotIntAxesParam {
  int count;  // of the last axes of a, and the first of b
};

}  // namespace mxnet::op
