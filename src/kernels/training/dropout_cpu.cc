#include "kernels/training/dropout.h"

#include <algorithm>

#include "cpu/parallel.h"
#include "cpu/simd.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kGenerators = 1024, kLeastRun = 64;

constexpr int kWords = Twister::kWords, kCount = kLanes<float>;

MXOP_INLINE Bits32 WordsAt(const uint32_t* from) {
  Bits32 words;
  std::memcpy(&words, from, sizeof words);
  return words;
}

// Replaces all the words, as the C++ standard defines it for mt19937. The first few are repeated
// after the last, so that no vector has to wrap round.
void Twist(uint32_t (&words)[kWords + kCount]) {
  constexpr int kShift = 397;
  for (int i = 0; i < kWords; i += kCount) {
    const Bits32 joined = (WordsAt(words + i) & 0x80000000) | (WordsAt(words + i + 1) & 0x7fffffff);
    const Bits32 far = WordsAt(words + i + kShift - (i + kShift < kWords ? 0 : kWords));
    const Bits32 next = far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
    std::memcpy(words + i, &next, sizeof next);
    if (i == 0) std::memcpy(words + kWords, &next, sizeof next);
  }
}

MXOP_INLINE Bits32 Tempered(Bits32 word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
}

// A generator keeps each word in 64 bits, so the work is done on a copy of half the size.
void Draw(Twister& generator, uint32_t limit, float kept, float* mask, int64_t size) {
  uint32_t words[kWords + kCount];
  int64_t position = generator.position;
  const bool twists = position + size > kWords;
  const int64_t first = twists ? 0 : position, last = twists ? kWords : position + size;
  std::copy(generator.words + first, generator.words + last, words + first);
  std::fill_n(words + last, kCount, 0);
  while (size) {
    if (position >= kWords) Twist(words), position = 0;
    const int64_t count = std::min(size, kWords - position);
    ForEachVector<float>(count, [&](int64_t i, auto extent) MXOP_INLINE_LAMBDA {
      const auto is_kept = Tempered(WordsAt(words + position + i)) < limit;
      Store<float>(mask + i, is_kept ? Broadcast(kept) : Vec<float>{}, extent);
    });
    mask += count, size -= count, position += count;
  }
  if (twists) std::copy_n(words, kWords, generator.words);
  generator.position = position;
}

// How many of the 2^32 numbers keep an element. Stock rounds each to a float32 first.
uint64_t KeepingNumbers(float keep, bool keeps_equal) {
  uint64_t count = 0;
  for (uint64_t step = uint64_t{1} << 31; step; step /= 2) {
    const float uniform = float(count + step - 1) * 0x1p-32f;
    if (uniform < keep || (keeps_equal && uniform == keep)) count += step;
  }
  return count;
}

}  // namespace

void DrawMask::Run(const Args& args, cpu::Context& context) {
  const int64_t generators = std::min(DivideUp(args.size, kLeastRun), kGenerators);
  const int64_t run = DivideUp(args.size, generators);
  const uint32_t limit = KeepingNumbers(args.keep, args.keeps_equal);
  const float kept = 1 / args.keep;
  const int threads = ThreadsFor(2 * args.size, context.threads);
  ParallelFor(DivideUp(args.size, run), threads, [&](int64_t index, int64_t end) {
    for (; index < end; ++index) {
      Draw(args.generators[index], limit, kept, args.mask + index * run,
           std::min(run, args.size - index * run));
    }
  });
}

MXOP_CPU_KERNEL(DrawMask);

}  // namespace mxop
