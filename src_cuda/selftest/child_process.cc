#include "src_cuda/selftest/child_process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <poll.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <cstring>
#include <system_error>
#include <thread>
#include <vector>

// The linker defines it, at the address where the library is loaded.
extern "C" [[gnu::visibility("hidden")]] const char __ehdr_start[];

namespace mxop {
namespace {

constexpr char kRequestVariable[] = "MXOP_CHILD_REQUEST";

struct LoadedFiles {
  std::string loader, library;
  std::string folders;  // of all of them, as LD_LIBRARY_PATH lists folders
};

LoadedFiles FindLoadedFiles() {
  LoadedFiles files;
  const auto note = [](dl_phdr_info* file, size_t, void* pointer) {
    LoadedFiles& files = *static_cast<LoadedFiles*>(pointer);
    const std::string path = file->dlpi_name;
    const size_t slash = path.rfind('/');
    if (slash == std::string::npos) return 0;
    if (path.compare(slash, 4, "/ld-") == 0) files.loader = path;
    if (file->dlpi_addr == reinterpret_cast<uintptr_t>(__ehdr_start)) files.library = path;
    const std::string folder = path.substr(0, slash + 1) + ':';
    if ((':' + files.folders).find(':' + folder) == std::string::npos) files.folders += folder;
    return 0;
  };
  dl_iterate_phdr(note, &files);
  files.folders.pop_back();  // an empty entry would mean the working folder
  return files;
}

// The files that this process has loaded for all that `library` needs, as LD_PRELOAD lists them.
// A search of the folders could find other files of the same names first, as under conda.
std::string DependenciesOf(const LoadedFiles& files) {
  std::string list;
  std::vector<const link_map*> found;
  const auto add = [&](const char* name) {
    void* const handle = dlopen(name, RTLD_LAZY | RTLD_NOLOAD);
    link_map* file = nullptr;
    if (!handle) return;
    dlinfo(handle, RTLD_DI_LINKMAP, &file), dlclose(handle);
    if (!std::count(found.begin(), found.end(), file)) found.push_back(file);
  };
  add(files.library.c_str());
  for (size_t i = 0; i < found.size(); ++i) {
    const std::string path = found[i]->l_name;
    // That list cannot hold a space or a colon, so such a file is left to the search.
    if (i && path != files.loader && path.find_first_of(" :") == path.npos) list += ':' + path;
    const ElfW(Dyn)*const entries = found[i]->l_ld, *names = entries;
    while (names->d_tag != DT_STRTAB) ++names;
    for (const ElfW(Dyn)* entry = entries; entry->d_tag != DT_NULL; ++entry) {
      if (entry->d_tag == DT_NEEDED)
        add(reinterpret_cast<char*>(names->d_un.d_ptr) + entry->d_un.d_val);
    }
  }
  return list;
}

// Not by fork, for which MXNet stops its engine.
pid_t Spawn(const std::string& request, const std::vector<std::string>& will_open, int output) {
  LoadedFiles files = FindLoadedFiles();
  // cuDNN and NVRTC open their parts by name, and the system may have those of another version.
  std::string search = "LD_LIBRARY_PATH=";
  for (const std::string& path : will_open) {
    if (!path.empty()) search += path.substr(0, path.rfind('/') + 1) + ':';
  }
  search += files.folders;
  if (const char* own = std::getenv("LD_LIBRARY_PATH"); own && *own) search = search + ':' + own;
  const char* const preloaded = std::getenv("LD_PRELOAD");
  std::string preload = "LD_PRELOAD=" + ((preloaded ? preloaded : "") + DependenciesOf(files));
  std::string asked = kRequestVariable + ('=' + request), quick = "MXNET_USE_OPERATOR_TUNING=0";
  std::vector<char*> environment{search.data(), preload.data(), asked.data(), quick.data()};
  for (char** entry = environ; *entry; ++entry) {
    const std::string_view name(*entry, std::strcspn(*entry, "="));
    if (name != "LD_LIBRARY_PATH" && name != "LD_PRELOAD") environment.push_back(*entry);
  }
  environment.push_back(nullptr);

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  for (const int stream : {STDOUT_FILENO, STDERR_FILENO}) {
    posix_spawn_file_actions_adddup2(&actions, output, stream);
  }
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  // In a group of its own, so that it can be killed with its workers. glibc 2.17 would fork.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP | POSIX_SPAWN_USEVFORK);
  char* const arguments[] = {files.loader.data(), files.library.data(), nullptr};
  pid_t child = -1;
  errno = posix_spawn(&child, arguments[0], &actions, &attributes, arguments, environment.data());
  posix_spawn_file_actions_destroy(&actions);
  return errno ? -1 : child;
}

}  // namespace

ChildResult RunChild(const std::string& request, const std::vector<std::string>& will_open,
                     double most_silent_seconds) {
  int ends[2];
  if (pipe2(ends, O_CLOEXEC) != 0) throw std::system_error(errno, std::generic_category(), "pipe");
  const pid_t child = Spawn(request, will_open, ends[1]);
  const int error = errno;
  close(ends[1]);
  if (child < 0) throw close(ends[0]), std::system_error(error, std::generic_category(), "spawn");

  ChildResult result;
  for (pollfd watched{ends[0], POLLIN, 0};;) {
    const int ready = poll(&watched, 1, std::min(1e3 * most_silent_seconds, 1e9));
    char text[4096];
    const ssize_t count = ready > 0 ? read(ends[0], text, sizeof text) : ready;
    if (count < 0 && errno == EINTR) continue;
    result.has_hung = ready == 0;
    if (count <= 0) break;
    result.output.append(text, count);
    // The end of the pipe may never come, if the program forked while it held the other end.
    if (result.output.back() == '\0') break;
  }
  close(ends[0]);
  if (result.has_hung) kill(-child, SIGKILL);
  // A driver can take long to let a process go.
  std::thread([child] { waitpid(child, nullptr, 0); }).detach();
  return result;
}

}  // namespace mxop

// The loader has run the constructors of the other libraries, and leaves a program's to the
// program.
extern "C" [[gnu::force_align_arg_pointer, noreturn]] void start_child_process() {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  size_t values[DT_NUM] = {};
  for (const ElfW(Dyn)* entry = _DYNAMIC; entry->d_tag != DT_NULL; ++entry) {
    if (entry->d_tag < DT_NUM) values[entry->d_tag] = entry->d_un.d_val;
  }
  using Constructor = void (*)();
  const auto* constructors = reinterpret_cast<const Constructor*>(
      reinterpret_cast<uintptr_t>(__ehdr_start) + values[DT_INIT_ARRAY]);
  for (size_t i = 0; i < values[DT_INIT_ARRAYSZ] / sizeof(Constructor); ++i) constructors[i]();
  if (const char* request = std::getenv(mxop::kRequestVariable)) mxop::ChildMain(request);
  _exit(write(STDOUT_FILENO, "", 1) != 1);
}
