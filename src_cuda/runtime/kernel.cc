#include "src_cuda/runtime/kernel.h"

#include <cxxabi.h>

#include <cctype>
#include <cstdlib>
#include <memory>

namespace mxop::cuda {
namespace {

std::vector<const Kernel*>& List() {
  static auto& kernels = *new std::vector<const Kernel*>;  // engine threads outlive static objects
  return kernels;
}

}  // namespace

Kernel::Kernel(const std::type_info& task, size_t bytes)
    : task_(task), bytes_(bytes), index_(List().size()) {
  List().push_back(this);
}

const std::vector<const Kernel*>& Kernel::All() { return List(); }

std::string Kernel::TaskName() const {
  const std::unique_ptr<char, void (*)(void*)> name(
      __cxxabiv1::__cxa_demangle(task_.name(), nullptr, nullptr, nullptr), std::free);
  return name.get();
}

std::string Kernel::Name() const {
  std::string name = "mxop", word;
  for (const char c : TaskName() + ' ') {
    if (std::isalnum(c)) {
      word += c;
    } else if (!word.empty()) {
      if (word != "mxop" && word != "cuda" && word != "Job") name += '_' + word;
      word.clear();
    }
  }
  return name;
}

std::string Kernel::Source() const {
  const std::string task = TaskName();
  return "#include \"src_cuda/device/all.h\"\n"
         "static_assert(sizeof(" +
         task + ") == " + std::to_string(bytes_) +
         ");\n"
         "MXOP_KERNEL " +
         Name() + "(const " + task + " task) { task(); }\n";
}

}  // namespace mxop::cuda
