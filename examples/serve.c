// Serves an exported model through MXNet's C predict API, with mxop's kernels.
//
//   mxnet=$(python -c 'import mxnet; print(mxnet.__path__[0])')
//   cc serve.c -I$mxnet/include -L$mxnet -Wl,-rpath,$mxnet -lmxnet -o serve
//   library=$(python -c 'import mxop; print(mxop.library_path())')
//   ./serve $library model-symbol.json model-0000.params 1 3 224 224 < inputs > outputs
//
// Each request is one array of that shape for the input "data", as raw float32. So is each answer.
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

// After the others, as it uses their types without including them.
#include <mxnet/c_predict_api.h>

// From mxnet/c_api.h, which only a C++ compiler accepts.
int MXLoadLib(const char* path, unsigned verbose);

enum { kFirstExtent = 4, kMostDimensions = 8, kCpu = 1 };

static void Fail(const char* what, const char* cause) {
  fprintf(stderr, "serve: %s: %s\n", what, cause);
  exit(EXIT_FAILURE);
}

static void Check(int status) {
  if (status != 0) Fail("MXNet", MXGetLastError());
}

static void* Allocate(size_t bytes) {
  void* memory = calloc(bytes, 1);
  if (!memory) Fail("calloc", "out of memory");
  return memory;
}

// The contents end with a zero, which `size` does not count.
static char* ReadFile(const char* path, long* size) {
  FILE* file = fopen(path, "rb");
  if (!file || fseek(file, 0, SEEK_END) != 0 || (*size = ftell(file)) < 0) {
    Fail(path, "cannot be opened");
  }
  rewind(file);
  char* contents = Allocate(*size + 1);
  if (fread(contents, 1, *size, file) != (size_t)*size) Fail(path, "cannot be read");
  fclose(file);
  return contents;
}

static uint32_t SizeOf(const uint32_t* shape, uint32_t dimensions) {
  uint32_t size = 1;
  for (uint32_t axis = 0; axis < dimensions; ++axis) size *= shape[axis];
  return size;
}

int main(int argc, char** argv) {
  if (argc <= kFirstExtent || argc > kFirstExtent + kMostDimensions) {
    Fail("usage", "serve LIBRARY SYMBOL PARAMETERS EXTENT...");
  }
  uint32_t shape[kMostDimensions];
  const uint32_t dimensions = argc - kFirstExtent;
  for (uint32_t axis = 0; axis < dimensions; ++axis) {
    const char* extent = argv[kFirstExtent + axis];
    if (atoi(extent) < 1) Fail(extent, "an extent must be a number above zero");
    shape[axis] = atoi(extent);
  }

  Check(MXLoadLib(argv[1], 0));  // the only line that mxop needs

  long symbol_bytes, parameter_bytes;
  char* symbol = ReadFile(argv[2], &symbol_bytes);
  char* parameters = ReadFile(argv[3], &parameter_bytes);
  const char* names[] = {"data"};
  const uint32_t shape_bounds[] = {0, dimensions};
  PredictorHandle predictor;
  Check(MXPredCreate(symbol, parameters, parameter_bytes, kCpu, 0, 1, names, shape_bounds, shape,
                     &predictor));

  uint32_t *output_shape, output_dimensions;
  Check(MXPredGetOutputShape(predictor, 0, &output_shape, &output_dimensions));
  const uint32_t input_size = SizeOf(shape, dimensions);
  const uint32_t output_size = SizeOf(output_shape, output_dimensions);
  float* input = Allocate(input_size * sizeof(float));
  float* output = Allocate(output_size * sizeof(float));
  for (size_t count; (count = fread(input, sizeof(float), input_size, stdin)) > 0;) {
    if (count < input_size) Fail("standard input", "the last request is incomplete");
    Check(MXPredSetInput(predictor, "data", input, input_size));
    Check(MXPredForward(predictor));
    Check(MXPredGetOutput(predictor, 0, output, output_size));
    fwrite(output, sizeof(float), output_size, stdout);
    fflush(stdout);
  }

  Check(MXPredFree(predictor));
  free(symbol), free(parameters), free(input), free(output);
  return EXIT_SUCCESS;
}
