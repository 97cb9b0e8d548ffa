// Settings, the log, memory and streams.
#include "host.h"

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <map>
#include <mutex>
#include <utility>

namespace host {
namespace {

struct Block {
  size_t bytes;
  int device;
};

struct Backlog {
  int device;
  Graph pending;
  bool is_capturing = false;
  Graph captured = {};
};

struct State {
  std::recursive_mutex mutex;
  std::string log;
  std::map<const char*, Block> blocks;
  std::deque<Backlog> streams;
  Backlog default_streams[kDevices] = {{0, {}}, {1, {}}};
};

// Never freed, since MXNet calls in while the process exits.
State& state = *new State;

thread_local bool is_capturing = false;

Backlog& BacklogOf(void* handle) {
  if (!handle) {
    Require(CurrentDevice() >= 0, "the default stream needs a context");
    return state.default_streams[CurrentDevice()];
  }
  for (Backlog& stream : state.streams) {
    if (&stream == handle) return stream;
  }
  Require(false, "a stream must have been created");
  std::abort();
}

}  // namespace

void Require(bool condition, const std::string& rule) {
  if (condition) return;
  std::fprintf(stderr, "host CUDA: %s\n", rule.c_str());
  std::_Exit(1);
}

int Setting(const char* name, int fallback) {
  const char* text = std::getenv(name);
  return text ? std::atoi(text) : fallback;
}

bool Fails(const char* function, const std::string& subject) {
  const char* failing = std::getenv("HOST_FAIL");
  const char* part = std::getenv("HOST_FAIL_IN");
  return failing && std::strcmp(failing, function) == 0 &&
         (!part || subject.find(part) != std::string::npos);
}

void Log(const char* function, const void* stream, const std::string& detail) {
  const std::lock_guard lock(state.mutex);
  state.log += std::to_string(syscall(SYS_gettid)) + '\t' + function + '\t' +
               std::to_string(reinterpret_cast<uintptr_t>(stream)) + '\t' + detail + '\n';
}

// Valid until the next call.
extern "C" const char* host_take_log() {
  const std::lock_guard lock(state.mutex);
  static std::string taken;
  taken = std::move(state.log);
  state.log.clear();
  return taken.c_str();
}

int& CurrentDevice() {
  thread_local int device = -1;
  return device;
}

int& StickyError() {
  static int errors[1 + kDevices];
  return errors[1 + CurrentDevice()];
}

void* Allocate(size_t bytes) {
  Require(!is_capturing, "a thread that captures a graph must not allocate");
  void* memory = nullptr;
  Require(posix_memalign(&memory, 256, bytes) == 0, "the host must have the memory");
  const std::lock_guard lock(state.mutex);
  state.blocks[static_cast<char*>(memory)] = {bytes, CurrentDevice()};
  return std::memset(memory, 0xff, bytes);
}

void Free(void* memory) {
  const std::lock_guard lock(state.mutex);
  DrainAll();
  state.blocks.erase(static_cast<char*>(memory));
  std::free(memory);
}

int DeviceOf(const void* memory, size_t bytes) {
  const std::lock_guard lock(state.mutex);
  const char* start = static_cast<const char*>(memory);
  auto after = state.blocks.upper_bound(start);
  if (after == state.blocks.begin()) return -1;
  const auto& [base, block] = *--after;
  return start + bytes <= base + block.bytes ? block.device : -1;
}

void* NewStream() {
  const std::lock_guard lock(state.mutex);
  return &state.streams.emplace_back(Backlog{CurrentDevice(), {}});
}

int DeviceOfStream(void* stream) {
  const std::lock_guard lock(state.mutex);
  return BacklogOf(stream).device;
}

void Enqueue(void* stream, std::function<void()> work) {
  if (Fails("running")) return;
  const std::lock_guard lock(state.mutex);
  Backlog& backlog = BacklogOf(stream);
  (backlog.is_capturing ? backlog.captured : backlog.pending).push_back(std::move(work));
}

void BeginCapture(void* stream) {
  const std::lock_guard lock(state.mutex);
  is_capturing = BacklogOf(stream).is_capturing = true;
}

Graph EndCapture(void* stream) {
  const std::lock_guard lock(state.mutex);
  is_capturing = BacklogOf(stream).is_capturing = false;
  return std::exchange(BacklogOf(stream).captured, {});
}

void Drain(void* stream) {
  Require(!is_capturing, "a thread that captures a graph must not wait");
  const std::lock_guard lock(state.mutex);
  for (auto& pending = BacklogOf(stream).pending; !pending.empty(); pending.pop_front()) {
    pending.front()();
  }
}

void DrainAll() {
  const std::lock_guard lock(state.mutex);
  for (Backlog& stream : state.streams) Drain(&stream);
  if (CurrentDevice() >= 0) Drain(nullptr);
}

}  // namespace host
