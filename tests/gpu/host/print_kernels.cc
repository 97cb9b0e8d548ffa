// Prints the source of the kernels for their host build.
// Usage: print_kernels PATTERN SHARD SHARDS, where PATTERN is a regular expression for their names.
#include <iostream>
#include <regex>

#include "src_cuda/card/kernel.h"

int main(int, char** arguments) {
  const auto& kernels = mxop::cuda::Kernel::All();
  const std::regex pattern(arguments[1]);
  const size_t shard = std::stoi(arguments[2]), shards = std::stoi(arguments[3]);
  std::cout << "#include \"tests/gpu/host/host.h\"\n";
  for (const auto* kernel : kernels) {
    const bool in_shard = kernel->index() * shards / kernels.size() == shard;
    if (!in_shard || !std::regex_search(kernel->Name(), pattern)) continue;
    std::cout << kernel->Source() << "HOST_ENTRY(" << kernel->Name() << ");\n";
  }
}
