#include "kernels/indexing/select.h"

#include <algorithm>
#include <limits>

#include "cpu/huge_pages.h"
#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;
using Best = FindBest::Best;

constexpr int64_t kColumns = 512;  // of lines that lie side by side, and are walked together

// Gives each element an integer of its size, which is larger the better the element is. So one
// loop serves every dtype and order, and the compiler vectorizes it.
template <class T, bool kIsTruth = false>
struct Ranking {
  using Key =
      std::conditional_t<sizeof(T) == 8, int64_t,
                         std::conditional_t<sizeof(T) == 4, int32_t,
                                            std::conditional_t<sizeof(T) == 2, int16_t, int8_t>>>;
  static constexpr Key kMost = std::numeric_limits<Key>::max();
  static constexpr Key kLeast = std::numeric_limits<Key>::min();
  static constexpr Key kInfinity = sizeof(T) == 8            ? Key(0x7ffLL << 52)
                                   : sizeof(T) == 4          ? Key(0xff << 23)
                                   : std::is_same_v<T, Half> ? Key(0x7c00)
                                                             : Key(0x7f80);

  Ranking(bool prefers_less, bool prefers_nan)
      : flip(-prefers_less), of_nan(prefers_nan ? kMost : kLeast) {}

  MXOP_INLINE Key operator()(const T& element) const {
    const Key bits = BitCast<Key>(element);
    const Key size = std::is_integral_v<T> ? bits : bits & kMost;
    if constexpr (kIsTruth) {
      return (size != 0 ? kMost : kLeast) ^ flip;
    } else if constexpr (std::is_integral_v<T>) {
      return (std::is_signed_v<T> ? bits : bits ^ kLeast) ^ flip;
    } else {
      return size > kInfinity ? of_nan : Key((bits < 0 ? Key(-size) : size) ^ flip);
    }
  }

  MXOP_INLINE Key BestOf(const T* elements, int count) const {
    Key best = kLeast;
    for (int i = 0; i < count; ++i) best = std::max(best, (*this)(elements[i]));
    return best;
  }

  const Key flip, of_nan;
};

template <class Rank, class T>
int32_t BestInRow(const Rank rank, const T* row, int64_t length) {
  using Key = typename Rank::Key;
  constexpr int64_t kBlock = 1024 / sizeof(T);
  Key best = Rank::kLeast;
  int64_t first = 0;
  for (int64_t at = 0; at < length && best != Rank::kMost; at += kBlock) {
    const Key own =
        at + kBlock <= length ? rank.BestOf(row + at, kBlock) : rank.BestOf(row + at, length - at);
    if (own > best) best = own, first = at;
  }
  int32_t found = kBlock;
  for (int32_t i = 0, end = std::min(kBlock, length - first); i < end; ++i)
    found = std::min(found, rank(row[first + i]) == best ? i : int32_t(kBlock));
  return first + found;
}

template <class Rank, class T>
void BestInColumns(const Rank rank, const T* row, int32_t length, int64_t pitch, int width,
                   int32_t* found) {
  typename Rank::Key best[kColumns];
  int32_t at[kColumns];
  std::fill_n(best, width, Rank::kLeast), std::fill_n(at, width, 0);
  for (int32_t k = 0; k < length; ++k, row += pitch) {
    for (int i = 0; i < width; ++i) {
      const auto key = rank(row[i]), before = best[i];
      const int32_t earlier = at[i];
      at[i] = key > before ? k : earlier, best[i] = key > before ? key : before;
    }
  }
  std::copy_n(at, width, found);
}

// The indices lie `from_step` int32s apart, and are put `step` elements apart.
void PutIndices(const Chosen& chosen, int64_t first, int64_t step, const int32_t* from,
                int64_t from_step, int64_t count) {
  if (!chosen.indices) return;
  VisitNumber(chosen.index_dtype, [&](auto element) {
    using I = decltype(element);
    I* const to = static_cast<I*>(chosen.indices) + first;
    for (int64_t i = 0; i < count; ++i) to[i * step] = Convert<I>(from[i * from_step]);
  });
}

template <class T, bool kIsTruth>
void FindBestAs(const FindBest::Args& args, cpu::Context& context) {
  const Lines lines = args.lines;
  const T* const data = static_cast<const T*>(lines.data);
  const Ranking<T, kIsTruth> rank(args.best == Best::kLeast || args.best == Best::kZero, true);
  const int threads = ThreadsFor(lines.size(), context.threads);
  const int64_t across = DivideUp(lines.inner, kColumns), tiles = lines.outer * across;
  const auto put = [&](int64_t slice, int64_t column, const int32_t* found, int64_t count) {
    const int64_t first = slice * lines.inner + column;
    PutIndices(args.chosen, first, 1, found, 1, count);
    const T* const own = data + slice * lines.length * lines.inner + column;
    for (int64_t i = 0; args.chosen.values && i < count; ++i) {
      const T& value = own[found[i] * lines.inner + i];
      if constexpr (kIsTruth) {
        static_cast<uint8_t*>(args.chosen.values)[first + i] = (rank(value) ^ rank.flip) > 0;
      } else {
        static_cast<T*>(args.chosen.values)[first + i] = value;
      }
    }
  };
  const auto search = [&](int64_t slice, int64_t column, Range part, int32_t* found) {
    const T* const own = data + (slice * lines.length + part.begin) * lines.inner + column;
    const int width = std::min(kColumns, lines.inner - column);
    lines.inner == 1 ? void(*found = BestInRow(rank, own, part.size()))
                     : BestInColumns(rank, own, part.size(), lines.inner, width, found);
    return width;
  };
  if (tiles > 1 || threads == 1 || lines.length < threads) {
    return ParallelFor(tiles, threads, [&](int64_t tile, int64_t end) {
      int32_t found[kColumns];
      for (; tile < end; ++tile) {
        const int64_t slice = across == 1 ? tile : tile / across;
        const int64_t column = (tile - slice * across) * kColumns;
        put(slice, column, found, search(slice, column, {0, lines.length}, found));
      }
    });
  }
  // The threads share the length of the only tile.
  int32_t* const found = context.Allocate<int32_t>(threads * kColumns);
  ForEachTask(threads, threads, [&](int64_t part, int) {
    search(0, 0, Range::Part(lines.length, threads, part), found + part * kColumns);
  });
  for (int part = 1; part < threads; ++part) {
    for (int64_t i = 0; i < lines.inner; ++i) {
      const int64_t own =
          Range::Part(lines.length, threads, part).begin + found[part * kColumns + i];
      if (rank(data[own * lines.inner + i]) > rank(data[found[i] * lines.inner + i]))
        found[i] = own;
    }
  }
  put(0, 0, found, lines.inner);
}

// Narrow keys are widened, so that two copies of the sort serve all dtypes.
template <class Key>
struct Ranked {
  Key key;
  int32_t index;

  bool operator<(const Ranked& other) const { return key > other.key; }
};

// What std::partial_sort does, but it skips the blocks in which nothing would enter the heap.
template <class Rank, class T, class E>
void SortBest(const Rank rank, const T* line, int32_t length, int32_t k, E* heap) {
  constexpr int kBlock = 32;
  for (int32_t i = 0; i < k; ++i) heap[i] = {rank(line[i]), i};
  std::make_heap(heap, heap + k);
  for (int64_t at = k; at < length; at += kBlock) {
    if (at + kBlock <= length && rank.BestOf(line + at, kBlock) <= heap->key) continue;
    for (int32_t i = at, end = std::min<int64_t>(at + kBlock, length); i < end; ++i) {
      if (heap[k] = {rank(line[i]), i}; heap[k] < *heap) std::pop_heap(heap, heap + k + 1);
    }
  }
  std::sort_heap(heap, heap + k);
}

// In any order among ties.
template <class E>
void SortTogether(E* entries, int64_t count, int threads) {
  int parts = 1;
  const auto start = [&](int64_t part, int of) { return entries + count * part / of; };
  for (; parts < threads; parts *= 2) {
    ForEachTask(parts, threads, [&](int64_t part, int) {
      std::nth_element(start(part, parts), start(2 * part + 1, 2 * parts), start(part + 1, parts));
    });
  }
  ForEachTask(parts, threads,
              [&](int64_t part, int) { std::sort(start(part, parts), start(part + 1, parts)); });
}

template <class T>
void SortAs(const SortLines::Args& args, cpu::Context& context) {
  constexpr int64_t kCostOfSorting = 32;  // an element, against copying it
  using E = Ranked<std::conditional_t<sizeof(T) == 8, int64_t, int32_t>>;
  const Lines lines = args.lines;
  const Ranking<T> rank(args.ascends, !args.ascends);
  const bool is_full = 8 * args.k > lines.length;
  const int all =
      ThreadsFor(lines.size() + kCostOfSorting * args.k * lines.count(), context.threads);
  const bool shares_lines = is_full && !args.chosen.indices && lines.count() < all;
  const int threads = shares_lines || lines.count() == 1 ? 1 : all;
  const int64_t each = RoundUp(is_full ? lines.length : args.k + 1, 8),
                users = std::min<int64_t>(threads, lines.count());
  E* const entries = context.Allocate<E>(users * each);
  T* const copies = context.Allocate<T>(lines.inner == 1 ? 0 : users * lines.length);
  ParallelFor(users, threads, [&](int64_t user, int64_t) {
    E* const own = entries + user * each;
    const Range share = Range::Part(lines.count(), users, user);
    for (int64_t at = share.begin; at < share.end; ++at) {
      const int64_t slice = at / lines.inner, column = at % lines.inner;
      const T* line =
          static_cast<const T*>(lines.data) + slice * lines.length * lines.inner + column;
      if (lines.inner > 1) {
        T* const copy = copies + user * lines.length;
        for (int64_t i = 0; i < lines.length; ++i) copy[i] = line[i * lines.inner];
        line = copy;
      }
      if (is_full) {
        for (int32_t i = 0; i < lines.length; ++i) own[i] = {rank(line[i]), i};
        shares_lines ? SortTogether(own, lines.length, all) : std::sort(own, own + lines.length);
      } else {
        SortBest(rank, line, lines.length, args.k, own);
      }
      const int64_t first = slice * args.k * lines.inner + column;
      PutIndices(args.chosen, first, lines.inner, &own->index, sizeof(E) / sizeof(int32_t), args.k);
      for (int64_t i = 0; args.chosen.values && i < args.k; ++i)
        static_cast<T*>(args.chosen.values)[first + i * lines.inner] = line[own[i].index];
    }
  });
}

template <class T>
void SumAs(const RunningSums::Args& args, int threads) {
  using Sum = std::conditional_t<std::is_integral_v<T>, uint64_t, double>;
  constexpr int64_t kRows = 4;  // which are summed together, as each sum waits for the one before
  const Lines lines = args.lines;
  const int64_t step = args.from_the_end ? -lines.inner : lines.inner;
  const int64_t across = DivideUp(lines.inner, kColumns), slice = lines.length * lines.inner;
  const auto value = [](T element) MXOP_INLINE_LAMBDA {
    if constexpr (kIs16Bit<T>)
      return Convert<Sum>(element);
    else
      return Sum(element);
  };
  const auto element = [](Sum sum) MXOP_INLINE_LAMBDA {
    if constexpr (kIs16Bit<T>)
      return Convert<T>(sum);
    else
      return T(sum);
  };
  const auto walk = [&](int64_t at, auto count, int64_t apart) MXOP_INLINE_LAMBDA {
    const T* const from = static_cast<const T*>(lines.data);
    T* const to = static_cast<T*>(args.sums.data);
    const bool adds = args.sums.adds();
    Sum sums[kColumns];
    std::fill_n(sums, int64_t(count), Sum(-0.0));
    if (args.from_the_end) at += slice - lines.inner;
    for (int64_t k = 0; k < lines.length; ++k, at += step) {
      for (int64_t i = 0; i < count; ++i) {
        sums[i] += value(from[at + i * apart]);
        to[at + i * apart] = element(adds ? value(to[at + i * apart]) + sums[i] : sums[i]);
      }
    }
  };
  ParallelFor(lines.outer * across, threads, [&](int64_t tile, int64_t end) {
    for (; lines.inner == 1 && tile + kRows <= end; tile += kRows)
      walk(tile * slice, std::integral_constant<int64_t, kRows>(), slice);
    for (; lines.inner == 1 && tile < end; ++tile)
      walk(tile * slice, std::integral_constant<int64_t, 1>(), 0);
    for (; tile < end; ++tile) {
      const int64_t column = tile % across * kColumns;
      walk(tile / across * slice + column, std::min(kColumns, lines.inner - column), 1);
    }
  });
}

}  // namespace

void FindBest::Run(const Args& args, cpu::Context& context) {
  const bool is_truth = args.best == Best::kNonzero || args.best == Best::kZero;
  VisitNumber(args.lines.dtype, [&](auto element) {
    using T = decltype(element);
    is_truth ? FindBestAs<T, true>(args, context) : FindBestAs<T, false>(args, context);
  });
}

void SortLines::Run(const Args& args, cpu::Context& context) {
  VisitNumber(args.lines.dtype, [&](auto element) { SortAs<decltype(element)>(args, context); });
}

void RunningSums::Run(const Args& args, cpu::Context& context) {
  AdviseHugePages(args.sums, args.lines.size() * SizeOf(args.lines.dtype));
  VisitNumber(args.lines.dtype, [&](auto element) {
    SumAs<decltype(element)>(args, ThreadsFor(args.lines.size(), context.threads));
  });
}

MXOP_CPU_KERNEL(FindBest);
MXOP_CPU_KERNEL(SortLines);
MXOP_CPU_KERNEL(RunningSums);

}  // namespace mxop
