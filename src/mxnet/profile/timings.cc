#include "mxnet/profile/timings.h"

#include <fcntl.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdio>
#include <ctime>
#include <system_error>

namespace mxop::profile {
namespace {

using Number = std::atomic<int64_t>;

// As in mxop/_cli/run/timings.py. There is no lock that a killed worker could leave held.
struct Table {
  static constexpr int64_t kLines = 1 << 15, kEvents = 1 << 20;

  Number program;  // its process. Any other is a worker
  Number workers_cpu, lines_taken, events_taken;
  struct Line {
    Number hash, count, total, first_start, first_duration, second_start, last_end;
    char text[456];
  } lines[kLines];
  struct Event {
    int32_t line, process, thread;
    float duration;
    int64_t start;
  } events[kEvents];  // the first ones, for a trace
};

Table* table;
int process;
Number cpu_counted;

int64_t Read(clockid_t clock) {
  timespec time;
  clock_gettime(clock, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

// Null if the text is new, and `most` lines are taken.
Table::Line* LineOf(const std::string& text, int64_t most) {
  const int64_t hash = std::hash<std::string>()(text) | 1;
  for (uint64_t at = uint64_t(hash) >> 1;; ++at) {
    Table::Line& line = table->lines[at % Table::kLines];
    int64_t found = line.hash;
    if (!found && table->lines_taken >= most) return nullptr;
    if (!found && line.hash.compare_exchange_strong(found, hash)) {
      ++table->lines_taken;
      std::snprintf(line.text, sizeof line.text, "%s", text.c_str());
      return &line;
    }
    if (found == hash) return &line;
  }
}

}  // namespace

int64_t Now() { return Read(CLOCK_MONOTONIC); }

void OpenTimings(const char* path) {
  const int file = open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  // Allocated now, since a full disk would later end the process.
  const int error = file < 0 ? errno : posix_fallocate(file, 0, sizeof(Table));
  void* const memory =
      error ? MAP_FAILED
            : mmap(nullptr, sizeof(Table), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
  const int cause = error ? error : errno;
  close(file);
  if (memory == MAP_FAILED) throw std::system_error(cause, std::generic_category(), path);
  table = static_cast<Table*>(memory), process = getpid();
  int64_t none = 0;
  table->program.compare_exchange_strong(none, process);
  pthread_atfork(nullptr, nullptr, [] { process = getpid(), cpu_counted = 0; });
}

void Record(const std::string& call, const std::string& detail, int64_t start, int64_t end) {
  const bool is_worker = process != table->program;
  if (is_worker) {
    const int64_t cpu = Read(CLOCK_PROCESS_CPUTIME_ID);
    table->workers_cpu += cpu - cpu_counted.exchange(cpu);
  }
  const std::string text = (is_worker ? "worker\t" : "\t") + call + '\t';
  Table::Line* line = LineOf(text + detail, Table::kLines / 2);
  if (!line && !(line = LineOf(text, Table::kLines * 3 / 4))) return;
  const int64_t earlier = line->count++;
  if (earlier == 0) line->first_start = start, line->first_duration = end - start;
  if (earlier == 1) line->second_start = start;
  line->total += end - start, line->last_end = end;
  if (const int64_t event = table->events_taken++; event < Table::kEvents) {
    table->events[event] = {int32_t(line - table->lines), process, int32_t(syscall(SYS_gettid)),
                            float(end - start), start};
  }
}

}  // namespace mxop::profile
