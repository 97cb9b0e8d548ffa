// Runs a block's threads as coroutines, and gives them CUDA's barriers and shuffles.
//
// Each warp runs alone as far as the next barrier, so a missing barrier shows as a wrong value. The
// order of blocks, warps and lanes keeps reversing, as such a fault shows in one direction only.
#include <immintrin.h>

#include <cstdlib>
#include <utility>

#include "host.h"
#include "src_cuda/device/builtins.h"

GridIndex threadIdx, blockIdx, gridDim;

// swapcontext would make a system call on every switch.
extern "C" void host_switch(void** save_stack, void* load_stack);
asm(R"(
.text
.hidden host_switch
.globl host_switch
host_switch:
  push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15
  mov %rsp, (%rdi)
  mov %rsi, %rsp
  pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp
  pop %rcx
  jmp *%rcx
)");

namespace host {
namespace {

using mxop::cuda::kBlock;
using mxop::cuda::kWarp;

enum class Stop { kShuffle, kBarrier, kExit };

struct Thread {
  void* stack;
  Stop stop;
  int line;
  int partner;
  unsigned given;
  unsigned taken;
};

constexpr int kSavedRegisters = 6;
constexpr size_t kStackWords = 8192 + 72;  // not a power of two, to spread over the cache

alignas(16) void* stacks[kBlock][kStackWords];
Thread threads[kBlock];
void* scheduler;
const Entry* running;
const void* running_task;
bool has_shuffled;
int shuffling_blocks;

unsigned Pause(Stop stop, int line, unsigned given = 0, int partner = 0) {
  Thread& thread = threads[threadIdx.x];
  thread.stop = stop, thread.line = line, thread.given = given, thread.partner = partner;
  host_switch(&thread.stack, scheduler);
  return thread.taken;
}

void ThreadMain() {
  running->run(running_task);
  Pause(Stop::kExit, 0);
}

void RequireSameStop(int first, int count) {
  for (int i = first; i < first + count; ++i) {
    if (threads[i].stop == threads[first].stop && threads[i].line == threads[first].line) continue;
    Require(false, "threads must reach the same barrier or shuffle, but stopped at lines " +
                       std::to_string(threads[first].line) + " and " +
                       std::to_string(threads[i].line) + " (0 is the kernel's end)");
  }
}

void RunWarp(int first, int reverse) {
  for (;;) {
    for (int lane = 0; lane < kWarp; ++lane) {
      threadIdx.x = first + (lane ^ reverse % kWarp);
      host_switch(&scheduler, threads[threadIdx.x].stack);
    }
    RequireSameStop(first, kWarp);
    if (threads[first].stop != Stop::kShuffle) return;
    has_shuffled = true;
    for (int i = first; i < first + kWarp; ++i) {
      threads[i].taken = threads[i ^ threads[i].partner].given;
    }
  }
}

void RunBlock(bool reversed) {
  for (int i = 0; i < kBlock; ++i) {
    void** start = &stacks[i][kStackWords - 2];  // aligned as after a call
    *start = reinterpret_cast<void*>(ThreadMain);
    threads[i].stack = start - kSavedRegisters;
  }
  const int reverse = reversed ? kBlock - 1 : 0;
  do {
    for (int first = 0; first < kBlock; first += kWarp)
      RunWarp(first ^ (reverse & -kWarp), reverse);
    RequireSameStop(0, kBlock);
    unsigned any = 0;
    for (const Thread& thread : threads) any |= thread.given;
    for (Thread& thread : threads) thread.taken = any;
  } while (threads[0].stop != Stop::kExit);
  shuffling_blocks += std::exchange(has_shuffled, false);
}

}  // namespace

extern "C" int host_take_shuffling_blocks() { return std::exchange(shuffling_blocks, 0); }

void RunGrid(const Entry& entry, const void* task, unsigned blocks, unsigned left_out) {
  static unsigned seed = 1;
  running = &entry, running_task = task, gridDim.x = blocks;
  const bool backwards = rand_r(&seed) & 256, first_reversed = rand_r(&seed) & 256;
  for (unsigned block = 0; block < blocks; ++block) {
    blockIdx.x = backwards ? blocks - 1 - block : block;
    if (blockIdx.x < blocks - left_out) RunBlock(block % 2 != first_reversed);
  }
}

}  // namespace host

void __syncthreads(int line) { host::Pause(host::Stop::kBarrier, line); }

int __syncthreads_or(int predicate, int line) {
  return host::Pause(host::Stop::kBarrier, line, predicate != 0);
}

unsigned __shfl_xor_sync(unsigned mask, unsigned value, int lanes, int line) {
  if (mask != ~0u || lanes >= host::kWarp) host::Require(false, "a shuffle must span one warp");
  return host::Pause(host::Stop::kShuffle, line, value, lanes);
}

uint64_t __umul64hi(uint64_t a, uint64_t b) { return __uint128_t(a) * b >> 64; }

float HalfBitsToFloat(uint16_t bits) { return _cvtsh_ss(bits); }

uint16_t FloatToHalfBits(float value) { return _cvtss_sh(value, _MM_FROUND_TO_NEAREST_INT); }
