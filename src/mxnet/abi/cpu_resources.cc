#include "mxnet/abi/cpu_resources.h"

#include <map>
#include <mutex>
#include <thread>

#include "mxnet/abi/abi.h"

namespace mxop {
namespace {

using mxnet::Context;
using mxnet::ResourceManager;

struct ManagerFunctions {
  mxnet::Resource (*request)(ResourceManager*, Context, const mxnet::ResourceRequest&);
  void (*seed_all)(ResourceManager*, uint32_t);
  void (*seed_one)(ResourceManager*, Context, uint32_t);
  const void* destructors[2];
};

ManagerFunctions stock_manager;
std::mutex managers_mutex;
auto& managers = *new std::map<int, ResourceManager*>;  // by context

uint32_t SeedFor(int context, uint32_t seed) { return seed + 1000003u * context; }

ResourceManager* ManagerOf(Context context, ResourceManager* shared) {
  if (context.dev_type != Context::kCPU || context.dev_id <= 0) return shared;
  const std::lock_guard lock(managers_mutex);
  ResourceManager*& manager = managers[context.dev_id];
  if (manager) return manager;
  // MXNet makes one for each thread that asks, and keeps it until the process ends.
  std::thread([&] { manager = ResourceManager::Get(); }).join();
  manager->SeedRandom(SeedFor(context.dev_id, 0));
  return manager;
}

void RouteByContext(ManagerFunctions& functions) {
  stock_manager = functions;
  functions.request = [](ResourceManager* self, Context context,
                         const mxnet::ResourceRequest& request) {
    return stock_manager.request(ManagerOf(context, self), context, request);
  };
  functions.seed_one = [](ResourceManager* self, Context context, uint32_t seed) {
    stock_manager.seed_one(ManagerOf(context, self), context, seed);
  };
  functions.seed_all = [](ResourceManager* self, uint32_t seed) {
    stock_manager.seed_all(self, seed);
    const std::lock_guard lock(managers_mutex);
    for (const auto& [context, manager] : managers) manager->SeedRandom(SeedFor(context, seed));
  };
}

}  // namespace

void SeparateCpuResources() {
  static const abi::VirtualTable<ManagerFunctions> table(ResourceManager::Get(), RouteByContext);
  table.GiveTo(ResourceManager::Get());
}

}  // namespace mxop
