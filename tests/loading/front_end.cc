// A front end with no Python: front_end LIBRARY STEP... takes the steps in order.
#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

#include <cstdio>
#include <cstdlib>
#include <string>
#include <vector>

namespace {

void Check(int status) {
  if (status == 0) return;
  std::fputs(MXGetLastError(), stderr);
  std::exit(EXIT_FAILURE);
}

NDArrayHandle Array(std::vector<uint32_t> shape, std::vector<float> values) {
  NDArrayHandle array;
  Check(MXNDArrayCreate(shape.data(), shape.size(), 1, 0, 0, &array));
  Check(MXNDArraySyncCopyFromCPU(array, values.data(), values.size()));
  return array;
}

void Print(NDArrayHandle array, size_t size) {
  std::vector<float> values(size);
  Check(MXNDArraySyncCopyToCPU(array, values.data(), size));
  for (const float value : values) std::printf("%g\n", value);
}

// Prints an answer that stock gets wrong.
void Normalize() {
  OpHandle op;
  Check(NNGetOpHandle("L2Normalization", &op));
  NDArrayHandle x = Array({1, 2}, {3e19, 4e19}), *outputs = nullptr;
  int count = 0;
  Check(MXImperativeInvoke(op, 1, &x, &count, &outputs, 0, nullptr, nullptr));
  Print(outputs[0], 2);
}

// Prints the moving mean after a training step of BatchNorm(x) * weight.
void Train(bool frozen) {
  SymbolHandle symbol;
  Check(MXSymbolCreateFromJSON(R"({"nodes": [
      {"op": "null", "name": "x", "inputs": []},
      {"op": "null", "name": "gamma", "inputs": []},
      {"op": "null", "name": "beta", "inputs": []},
      {"op": "null", "name": "mean", "inputs": []},
      {"op": "null", "name": "var", "inputs": []},
      {"op": "BatchNorm", "name": "norm", "inputs": [[0, 0], [1, 0], [2, 0], [3, 0], [4, 0]]},
      {"op": "null", "name": "weight", "inputs": []},
      {"op": "broadcast_mul", "name": "head", "inputs": [[5, 0], [6, 0]]}],
      "arg_nodes": [0, 1, 2, 3, 4, 6], "heads": [[7, 0]],
      "attrs": {"mxnet_version": ["int", 10901]}})",
                               &symbol));
  const auto one = [](float value) { return Array({1}, {value}); };
  NDArrayHandle arguments[] = {Array({2, 1}, {9, 11}), one(1), one(0), one(1)};
  NDArrayHandle gradients[] = {nullptr, nullptr, one(0), one(0)}, states[] = {one(0), one(1)};
  uint32_t requests[] = {0, 0, !frozen, 1};
  ExecutorHandle executor;
  Check(MXExecutorBind(symbol, 1, 0, 4, arguments, gradients, requests, 2, states, &executor));
  Check(MXExecutorForward(executor, 1));
  NDArrayHandle head = Array({2, 1}, {1, 1});
  Check(MXExecutorBackward(executor, 1, &head));
  Check(MXNDArrayWaitAll());
  Print(states[0], 1);
}

}  // namespace

int main(int argc, char** argv) {
  for (const std::string& step : std::vector<std::string>(argv + 2, argv + argc)) {
    uint32_t count;
    const char** names;
    AtomicSymbolCreator* creators;
    if (step == "load") Check(MXLoadLib(argv[1], 0));
    if (step == "list") Check(MXListAllOpNames(&count, &names));
    if (step == "creators") Check(MXSymbolListAtomicSymbolCreators(&count, &creators));
    if (step == "normalize") Normalize();
    if (step == "freeze" || step == "train") Train(step == "freeze");
  }
}
