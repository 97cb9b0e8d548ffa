// Prints L2Normalization of (3, 4) on the first GPU. Its argument is the path of libmxop.so.
#include <stdbool.h>
#include <stdio.h>

// After stdbool.h, which it needs.
#include <mxnet/c_api.h>
#include <nnvm/c_api.h>

int main(int count, char** arguments) {
  const int kGpu = 2;
  const uint32_t shape[] = {1, 2};
  float values[] = {3, 4};
  NDArrayHandle x, *outputs = NULL;
  OpHandle op;
  int output_count = 0;
  if (count != 2 || MXLoadLib(arguments[1], 0) || MXNDArrayCreate(shape, 2, kGpu, 0, 0, &x) ||
      MXNDArraySyncCopyFromCPU(x, values, 2) || NNGetOpHandle("L2Normalization", &op) ||
      MXImperativeInvoke(op, 1, &x, &output_count, &outputs, 0, NULL, NULL) ||
      MXNDArraySyncCopyToCPU(outputs[0], values, 2)) {
    fputs(MXGetLastError(), stderr);
    return 1;
  }
  printf("%g %g\n", values[0], values[1]);
  return MXNotifyShutdown();
}
