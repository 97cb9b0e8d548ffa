// How a view is cut into pieces of work.
//
// A panel is a set of neighbouring channels, finished before the next is begun so that its second
// pass finds it in cache. A slab is a range of a panel's rows, summed by one thread. Neither
// depends on the thread count, and so neither do the results. Nor does a chunk: the panels that one
// thread takes in order. It is one panel, unless sums run across panels, as for gamma and beta.
#pragma once

#include <algorithm>
#include <cstdint>

#include "core/view.h"
#include "cpu/parallel.h"

namespace mxop::cpu {

// The most channels in a panel, and the most elements in a line.
inline constexpr int kMaxWidth = 1024;

inline constexpr int kCacheLine = 64;  // bytes

struct Panel {
  int64_t first_channel;
  int64_t offset;  // of its first element
  int planes;
  int lanes;
  int64_t chunk;

  int channels() const { return planes * lanes; }
};

struct Slab {
  int64_t outer;  // this and inner locate the first row
  int64_t inner;
  int64_t rows;
};

// A line has the shape (planes, repeats, lanes), and a channel is a plane and a lane.
struct Line {
  int planes;
  int repeats;
  int lanes;

  int width() const { return planes * repeats * lanes; }
};

class Plan {
 public:
  // The view must not be empty.
  Plan(const Operands& operands, int vector_lanes, bool has_sums, bool sums_by_parameter = false);

  // Whether each plane is read by itself, with its sums in registers (runs.h). Otherwise the panel
  // is read a line at a time, with a sum for each position in the line (columns.h).
  bool by_runs() const { return by_runs_; }

  // For columns: how often a line holds each channel, and how many rows make up a line.
  int repeats() const { return repeats_; }
  int rows_per_line() const { return rows_per_line_; }
  Line LineOf(const Panel& panel) const { return {panel.planes, repeats_, panel.lanes}; }

  // Whether the output bypasses the cache.
  bool streaming() const { return streaming_; }

  // Memory would be idle while a panel is mapped from the cache, so a small one fetches the next
  // meanwhile. This is the distance to it in elements, or else 0.
  int64_t next_panel() const { return next_panel_; }

  // Whether the threads work on one panel together. Otherwise each takes whole chunks.
  bool SharesSlabs(int threads) const;

  bool has_sums() const { return has_sums_; }
  const View& view() const { return view_; }
  int64_t plane_stride() const { return view_.inner * view_.lanes; }
  int64_t outer_stride() const { return view_.planes * plane_stride(); }
  int64_t row_stride() const { return row_stride_; }
  int64_t panels() const { return panels_; }
  int64_t slabs() const { return slabs_; }
  int64_t chunks() const { return DivideUp(panels_, chunk_panels_); }
  int64_t FirstPanelOf(int64_t chunk) const { return std::min(chunk * chunk_panels_, panels_); }

  Panel PanelAt(int64_t index) const {
    const int64_t plane = index / strips_ * panel_planes_, lane = index % strips_ * panel_lanes_;
    return {plane * view_.lanes + lane, plane * plane_stride() + lane,
            int(std::min(panel_planes_, view_.planes - plane)),
            int(std::min(panel_lanes_, view_.lanes - lane)),
            chunk_panels_ == 1 ? index : index / chunk_panels_};
  }

  Slab SlabAt(int64_t index) const {
    const int64_t first = index * slab_rows_;
    return {first / stretch_rows_, first % stretch_rows_, std::min(slab_rows_, rows_ - first)};
  }

  // Calls visit(offset, rows) for each stretch of evenly spaced rows in the slab.
  template <class Visitor>
  __attribute__((always_inline)) void ForEachStretch(Slab slab, Visitor&& visit) const {
    for (; slab.rows > 0; ++slab.outer, slab.inner = 0) {
      const int64_t rows = std::min(slab.rows, stretch_rows_ - slab.inner);
      visit(slab.outer * outer_stride() + slab.inner * row_stride_, rows);
      slab.rows -= rows;
    }
  }

 private:
  void ChooseLines(int vector_lanes, int64_t element_bytes, bool may_join);
  bool ShouldStream(const Operands& operands) const;

  View view_;
  bool has_sums_;
  bool by_runs_ = false;
  bool streaming_;
  int repeats_ = 1;
  int rows_per_line_ = 1;
  int64_t panel_planes_ = 1;
  int64_t panel_lanes_;
  int64_t strips_ = 1;   // panels side by side within one plane
  int64_t panel_bytes_;  // in each array
  int64_t panels_;
  int64_t chunk_panels_ = 1;
  int64_t next_panel_ = 0;
  int64_t rows_;
  int64_t stretch_rows_;
  int64_t row_stride_;
  int64_t slab_rows_;
  int64_t slabs_;
};

}  // namespace mxop::cpu
