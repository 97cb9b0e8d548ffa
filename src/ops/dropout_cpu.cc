// The loops here are written so that the compiler makes vectors of them.
#include "ops/dropout.h"

#include <algorithm>

#include "cpu/parallel.h"
#include "dispatch/cpu_kernel.h"

namespace mxop {
namespace {

using namespace cpu;

constexpr int64_t kGenerators = 1024, kLeastRun = 64;

// Replaces all the words, as the C++ standard defines it for mt19937.
void Twist(uint64_t* words) {
  constexpr int kWords = Twister::kWords, kShift = 397;
  const auto next = [](uint64_t own, uint64_t following, uint64_t far) {
    const uint64_t joined = (own & 0x80000000) | (following & 0x7fffffff);
    return far ^ joined >> 1 ^ (-(joined & 1) & 0x9908b0df);
  };
  for (int i = 0; i < kWords - kShift; ++i)
    words[i] = next(words[i], words[i + 1], words[i + kShift]);
  for (int i = kWords - kShift; i < kWords - 1; ++i)
    words[i] = next(words[i], words[i + 1], words[i + kShift - kWords]);
  words[kWords - 1] = next(words[kWords - 1], words[0], words[kShift - 1]);
}

uint32_t Tempered(uint32_t word) {
  word ^= word >> 11;
  word ^= word << 7 & 0x9d2c5680;
  word ^= word << 15 & 0xefc60000;
  return word ^ word >> 18;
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
  const float kept = args.keep > 0 ? 1 / args.keep : 0;
  ParallelFor(generators, ThreadsFor(2 * args.size, context.threads),
              [&](int64_t index, int64_t end) {
                for (; index < end; ++index) {
                  Twister& generator = args.generators[index];
                  for (int64_t at = index * run, last = std::min(at + run, args.size); at < last;) {
                    if (generator.position >= Twister::kWords)
                      Twist(generator.words), generator.position = 0;
                    const int64_t count =
                        std::min<int64_t>(last - at, Twister::kWords - generator.position);
                    const uint64_t* const words = generator.words + generator.position;
                    float* const mask = args.mask + at;
                    for (int64_t i = 0; i < count; ++i)
                      mask[i] = Tempered(words[i]) < limit ? kept : 0;
                    at += count, generator.position += count;
                  }
                }
              });
}

MXOP_CPU_KERNEL(DrawMask);

}  // namespace mxop
