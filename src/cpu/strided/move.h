// Moves a tile from one array to another, whatever their strides.
#pragma once

#include "cpu/simd.h"
#include "cpu/strided/tiles.h"

namespace mxop::cpu {

template <int kFirst>
constexpr int InTurn(int lane) {
  return (kFirst + lane) / 2 + lane % 2 * kLanes<float>;
}

constexpr int LanesOf(Whole) { return kLanes<float>; }
constexpr int LanesOf(Part part) { return part.count; }

constexpr int Even(int lane) { return 2 * lane; }
constexpr int Mirrored(int lane) { return kLanes<float> - 1 - lane; }

template <class T>
Patch PatchOf(const T* data, int64_t row_step, int64_t step) {
  return {reinterpret_cast<char*>(const_cast<T*>(data)), row_step, step};
}

// To and From are the same unsigned integer for a copy of bits, or else either is floating-point.
template <class To, class From, bool kAdds = false>
void Move(Patch target, Patch source, int64_t height, int64_t width) {
  constexpr bool kHasVectors = (std::is_same_v<To, float> || kIs16Bit<To>) &&
                               (std::is_same_v<From, float> || kIs16Bit<From>);
  constexpr int kCount = kLanes<float>;
  const auto turn = [&] {
    std::swap(height, width), std::swap(target.row_step, target.step);
    std::swap(source.row_step, source.step);
  };
  // A flipped row of colour pixels. Each step also writes a byte of the next pixel.
  if constexpr (sizeof(To) == 1) {
    using Bytes = VectorOf<uint8_t, 16>::type;
    if (width == 3 && target.row_step == 3 && source.row_step == -3 && target.step == 1 &&
        source.step == 1) {
      for (; height > 5; height -= 5, target.data += 15, source.data -= 15) {
        const Bytes order = {13, 14, 15, 10, 11, 12, 7, 8, 9, 4, 5, 6, 1, 2, 3, 0};
        Write(target.data, __builtin_shuffle(Read<Bytes>(source.data - 13, Whole()), order),
              Whole());
      }
    }
  }
  // Short rows are better walked down their columns.
  if (width < 4 && height > width) turn();
  To* to = reinterpret_cast<To*>(target.data);
  const From* from = reinterpret_cast<const From*>(source.data);
  if constexpr (kHasVectors) {
    const auto put = [](To* at, Vec<float> value, auto extent) MXOP_INLINE_LAMBDA {
      Store<float>(at, kAdds ? Load<float>(at, extent) + value : value, extent);
    };
    if (target.step == 1 && (source.step == 1 || source.step == 0)) {
      for (; height--; to += target.row_step, from += source.row_step) {
        const Vec<float> same = Broadcast(Convert<float>(*from));
        if (source.step == 0) {
          int64_t i = 0;
#pragma GCC unroll 4  // or the loop's jump takes longer than its store
          for (; i + kCount <= width; i += kCount) put(to + i, same, Whole());
          if (i < width) put(to + i, same, Part{int(width - i)});
        } else {
          ForEachVector<float>(width, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
            put(to + i, Load<float>(from + i, extent), extent);
          });
        }
      }
      return;
    }
    if (target.step == 1 && source.step == -1 && width >= kCount && !kAdds) {
      for (; height--; to += target.row_step, from += source.row_step) {
        for (int64_t next = 0; next < width; next += kCount) {
          const int64_t i = std::min(next, width - kCount);
          const Vec<float> values = Load<float>(from - i - (kCount - 1));
          put(to + i, Shuffle<Mirrored>(values, values), Whole());
        }
      }
      return;
    }
    if (target.step == 1 && source.step == 2 && width > kCount && !kAdds) {
      for (; height--; to += target.row_step, from += source.row_step) {
        // The last element comes by itself, since the one after it may lie beyond the array.
        for (int64_t next = 0; next < width - 1; next += kCount) {
          const int64_t i = std::min(next, width - 1 - kCount);
          put(to + i, Shuffle<Even>(Load<float>(from + 2 * i), Load<float>(from + 2 * i + kCount)),
              Whole());
        }
        put(to + width - 1, Load<float>(from + 2 * (width - 1), Part{1}), Part{1});
      }
      return;
    }
    // Two rows take turns, as in depth_to_space. In upsampling they are the same row.
    if (height == 2 && target.row_step == 1 && target.step == 2 && source.step == 1) {
      for (; width >= kCount; width -= kCount, from += kCount, to += 2 * kCount) {
        const Vec<float> even = Load<float>(from), odd = Load<float>(from + source.row_step);
        put(to, Shuffle<InTurn<0>>(even, odd), Whole());
        put(to + kCount, Shuffle<InTurn<kCount>>(even, odd), Whole());
      }
    }
    const bool has_squares =
        std::max(width, height) >= kCount && std::min(width, height) > kCount / 8 && !kAdds;
    if (has_squares && source.step == 1 && target.row_step == 1) turn();
    if (has_squares && target.step == 1 && source.row_step == 1) {
      // The last square along each side overlaps the one before it, unless the side is shorter.
      const auto transpose = [&](auto rows, auto columns) MXOP_INLINE_LAMBDA {
        for (int64_t next_row = 0; next_row < height; next_row += kCount) {
          for (int64_t next_column = 0; next_column < width; next_column += kCount) {
            const int64_t row = std::min(next_row, height - LanesOf(rows)),
                          column = std::min(next_column, width - LanesOf(columns));
            Vec<float> square[kCount];
            Unrolled<kCount>([&](int i) MXOP_INLINE_LAMBDA {
              const From* const line = from + (column + i) * source.step + row;
              square[i] = i < LanesOf(columns) ? Load<float>(line, rows) : Vec<float>{};
            });
            TransposeSquare(square);
            Unrolled<kCount>([&](int i) MXOP_INLINE_LAMBDA {
              if (i < LanesOf(rows))
                put(to + (row + i) * target.row_step + column, square[i], columns);
            });
          }
        }
      };
      height < kCount  ? transpose(Part{int(height)}, Whole())
      : width < kCount ? transpose(Whole(), Part{int(width)})
                       : transpose(Whole(), Whole());
      return;
    }
  }
  for (; height--; to += target.row_step, from += source.row_step) {
    if constexpr (std::is_same_v<To, From> && !kAdds) {
      if (target.step == 1 && (source.step == 1 || source.step == 0)) {
        source.step ? void(std::copy_n(from, width, to)) : void(std::fill_n(to, width, *from));
        continue;
      }
    }
    if constexpr (sizeof(To) != sizeof(From) && !kIs16Bit<To> && !kIs16Bit<From> && !kAdds) {
      if (target.step == 1 && source.step == 1) {  // between booleans and numbers
        for (int64_t i = 0; i < width; ++i) to[i] = To(from[i]);
        continue;
      }
    }
#pragma GCC unroll 4
    for (int64_t i = 0; i < width; ++i) {
      To& slot = to[i * target.step];
      if constexpr (std::is_same_v<To, From> && !kAdds) {
        slot = from[i * source.step];
      } else {
        using Wide = std::conditional_t<std::is_same_v<To, double>, double, float>;
        const Wide value = Convert<Wide>(from[i * source.step]);
        slot = Convert<To>(kAdds ? Convert<Wide>(slot) + value : value);
      }
    }
  }
}

}  // namespace mxop::cpu
