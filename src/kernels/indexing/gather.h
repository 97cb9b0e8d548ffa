// Gathers and scatters: copies between a table and a dense array of some of its rows and columns.
#pragma once

#include "core/view.h"
#include "cpu/context.h"

namespace mxop {

// A place is an index that has been checked. It lies inside its axis, or is this.
inline constexpr int64_t kNowhere = -1;

// What becomes of an index outside its axis. A fraction is first cut towards zero.
enum class Outside {
  kClip,
  kWrap,
  kSkip,
  kRefuse,
  kAsInPython,  // a negative one counts from the end, and the others are refused
};

// Turns indices of any dtype into places. For another axis of the same table, run it again with
// `follows`: each place p then becomes p * length + its own.
struct FindPlaces {
  struct Args {
    const void* indices;
    DType dtype;
    int64_t count, length;
    Outside outside;
    bool follows;
    int64_t* places;
    int64_t* refused;  // gets the position of the first such index, or kNowhere
  };

  static void Run(const Args& args, cpu::Context& context);
};

// The table is (outer, rows.length, columns.length), and the dense array is
// (outer, rows.count, columns.count).
struct Selection {
  struct Axis {
    int64_t length, count = length;
    const int64_t* places = nullptr;  // or else all, in order
  };

  int64_t outer;
  Axis rows, columns;

  int64_t table_size() const { return outer * rows.length * columns.length; }
  int64_t dense_size() const { return outer * rows.count * columns.count; }
};

// In both kernels the arrays do not overlap.
struct Gather {
  struct Args {
    Selection selection;
    DType dtype;
    const void* table;
    Output dense;
    double fill = 0;  // for kNowhere
  };

  static void Run(const Args& args, cpu::Context& context);
};

// A table that is written starts as zeros. Repeated places are served in order, so the last value
// stays, and sums do not depend on the threads. Those of 16-bit floats are kept in float32.
struct Scatter {
  struct Args {
    Selection selection;
    DType dtype;
    const void* dense;
    Output table;
    bool sums = true;  // or else it assigns
  };

  static void Run(const Args& args, cpu::Context& context);
};

}  // namespace mxop
