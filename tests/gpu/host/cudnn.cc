// libcudnn's BatchNorm. It stops the process at a call that breaks one of cuDNN's rules.
#include <cstring>
#include <initializer_list>

#include "cudnn_math.h"
#include "host.h"

using namespace host;

namespace {

enum { kFloat, kDouble, kHalf };
enum { kNchw, kNhwc };
enum { kSpatial = 1, kPersistent };

struct Context {
  void* stream = nullptr;
};

struct Tensor {
  int format, dtype;
  int64_t n, c, h, w;

  size_t bytes() const { return n * c * h * w * (dtype == kHalf ? 2 : dtype == kFloat ? 4 : 8); }
  bool operator==(const Tensor& other) const { return !std::memcmp(this, &other, sizeof other); }
};

Tensor ParametersOf(const Tensor& data) {
  return {kNchw, data.dtype == kDouble ? kDouble : kFloat, 1, data.c, 1, 1};
}

int NotSupported() { return Setting("HOST_CUDNN", 8) == 8 ? 9 : 3007; }

size_t WorkspaceBytes(int mode, const Tensor& data) {
  return mode == kPersistent && data.dtype == kHalf ? 1000 + data.c : 0;
}

size_t ReserveBytes(int mode) { return mode == kPersistent ? Setting("HOST_CUDNN_RESERVE", 0) : 0; }

// What the three passes have in common.
struct Pass {
  const char* function;
  Context* context;
  int mode;
  const Tensor* data;
  const void* x;
  void* out;
  const void* alpha;
  const void* out_weight;
  const Tensor* parameters;
  const void* gamma;
  double eps;

  void RequireArrays(const Tensor& tensor, std::initializer_list<const void*> arrays) const {
    for (const void* array : arrays) {
      Require(DeviceOf(array, tensor.bytes()) == CurrentDevice(),
              "an array must be on the device, and as large as its descriptor");
      Require(mxop::cuda::IsAligned(array), "an array must be aligned to 16 bytes");
    }
  }

  void RequireSpace(void* workspace, size_t workspace_bytes, size_t reserve_bytes) const {
    const size_t needed = WorkspaceBytes(mode, *data);
    Require(workspace_bytes >= needed && reserve_bytes >= ReserveBytes(mode), "space must suffice");
    if (!needed) return;
    Require(DeviceOf(workspace, needed) == CurrentDevice(), "the workspace must be on the device");
    Enqueue(context->stream, [=] { std::memset(workspace, 0xff, needed); });
  }

  // Calls make(math, P()), and queues the function that it returns.
  template <class Make>
  int Queue(int64_t most_batch, Make&& make) const {
    Require(DeviceOfStream(context->stream) == CurrentDevice(), "the handle must be this device's");
    Require(mode == kSpatial || mode == kPersistent, "the mode must be spatial");
    Require(*parameters == ParametersOf(*data), "parameters must be (1, C, 1, 1)");
    Require(data->n <= most_batch, "N must be within cuDNN's limit");
    Require(eps >= 0, "eps must not be negative");
    RequireArrays(*data, {x, out});
    RequireArrays(*parameters, {gamma});
    Log(function, context->stream,
        std::string(data->format == kNhwc ? "NHWC " : "NCHW ") + std::to_string(data->n) + ' ' +
            std::to_string(data->c) + ' ' + std::to_string(data->h) + ' ' +
            std::to_string(data->w) + (mode == kPersistent ? " persistent" : " spatial"));
    if (Fails("cudnn", function)) return NotSupported();
    if (Fails("cudnn_error", function)) {
      Enqueue(context->stream, [to = out, bytes = data->bytes()] { std::memset(to, 0xff, bytes); });
      return Setting("HOST_CUDNN", 8) == 8 ? 4 : 4000;
    }
    data->dtype == kHalf    ? QueueAs<mxop::Half>(make)
    : data->dtype == kFloat ? QueueAs<float>(make)
                            : QueueAs<double>(make);
    return 0;
  }

  template <class T, class Make>
  void QueueAs(Make&& make) const {
    using P = mxop::Compute<T>;
    Require(*static_cast<const P*>(alpha) == 1, "alpha must be a one of the parameters' type");
    const int64_t pixels = data->h * data->w, inner = data->format == kNhwc ? 1 : pixels;
    const BatchNormMath<T> math{data->n * pixels / inner,
                                data->c,
                                inner,
                                mode == kPersistent,
                                Fails("results", function) ? 0.5 : eps,
                                static_cast<const T*>(x),
                                static_cast<T*>(out),
                                *static_cast<const P*>(out_weight),
                                static_cast<const P*>(gamma)};
    Enqueue(context->stream, make(math, P()));
  }
};

// Becomes whichever pointer the mathematics takes.
struct Any {
  const void* pointer;

  template <class T>
  operator T*() const {
    return static_cast<T*>(const_cast<void*>(pointer));
  }
};

}  // namespace

extern "C" {

size_t cudnnGetVersion() { return Setting("HOST_CUDNN", 8) == 8 ? 8101 : 91000; }

const char* cudnnGetErrorString(int) { return "an error of the host back end"; }

int cudnnCreate(Context** context) {
  if (Fails(__func__)) return 1;
  *context = new Context;
  return 0;
}

int cudnnSetStream(Context* context, void* stream) {
  context->stream = stream;
  return 0;
}

int cudnnCreateTensorDescriptor(Tensor** tensor) {
  *tensor = new Tensor();
  return 0;
}

int cudnnDestroyTensorDescriptor(Tensor* tensor) {
  delete tensor;
  return 0;
}

int cudnnSetTensor4dDescriptor(Tensor* tensor, int format, int dtype, int n, int c, int h, int w) {
  Require(format == kNchw || format == kNhwc, "the format must be NCHW or NHWC");
  Require(dtype >= kFloat && dtype <= kHalf, "the dtype must be a float");
  Require(n > 0 && c > 0 && h > 0 && w > 0, "every dimension must be positive");
  Require(double(n) * c * h * w <= INT32_MAX, "a tensor must have fewer than 2^31 elements");
  *tensor = {format, dtype, n, c, h, w};
  return 0;
}

int cudnnDeriveBNTensorDescriptor(Tensor* parameters, const Tensor* data, int mode) {
  Require(mode == kSpatial || mode == kPersistent, "the mode must be spatial");
  *parameters = ParametersOf(*data);
  return 0;
}

// Only stock MXNet calls these two, and the harness in its place.
int cudnnBatchNormalizationBackward(Context* context) {
  Log(__func__, context->stream);
  return 0;
}

int cudnnBatchNormalizationForwardTraining(Context* context) {
  Log(__func__, context->stream);
  return 0;
}

int cudnnGetBatchNormalizationTrainingExReserveSpaceSize(Context*, int mode, int, void*, Tensor*,
                                                         size_t* bytes) {
  *bytes = ReserveBytes(mode);
  return 0;
}

int cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(Context*, int mode, int, Tensor* x,
                                                             Tensor*, Tensor*, Tensor*, void*,
                                                             size_t* bytes) {
  *bytes = WorkspaceBytes(mode, *x);
  return 0;
}

int cudnnGetBatchNormalizationBackwardExWorkspaceSize(Context*, int mode, int, Tensor* x, Tensor*,
                                                      Tensor*, Tensor*, Tensor*, Tensor*, void*,
                                                      size_t* bytes) {
  *bytes = WorkspaceBytes(mode, *x);
  return 0;
}

int cudnnBatchNormalizationForwardInference(Context* context, int mode, void* alpha, void* y_weight,
                                            Tensor* x_tensor, void* x, Tensor* y_tensor, void* y,
                                            Tensor* parameters, void* gamma, Any beta, Any mean,
                                            Any variance, double eps) {
  const Pass pass{__func__, context, mode, x_tensor, x, y, alpha, y_weight, parameters, gamma, eps};
  Require(*x_tensor == *y_tensor, "x and y must be described alike");
  pass.RequireArrays(*parameters, {beta, mean, variance});
  return pass.Queue(65'535,
                    [&](auto math, auto) { return [=] { math.Inference(beta, mean, variance); }; });
}

int cudnnBatchNormalizationForwardTrainingEx(Context* context, int mode, int ops, void* alpha,
                                             void* y_weight, Tensor* x_tensor, void* x, Tensor*,
                                             void* z, Tensor* y_tensor, void* y, Tensor* parameters,
                                             void* gamma, Any beta, double weight, Any running_mean,
                                             Any running_variance, double eps, Any mean, Any invstd,
                                             void* activation, void* workspace,
                                             size_t workspace_bytes, void*, size_t reserve_bytes) {
  const Pass pass{__func__, context, mode, x_tensor, x, y, alpha, y_weight, parameters, gamma, eps};
  Require(ops == 0 && !z && !activation, "nothing may be fused");
  Require(*x_tensor == *y_tensor, "x and y must be described alike");
  pass.RequireArrays(*parameters, {beta, running_mean, running_variance, mean, invstd});
  pass.RequireSpace(workspace, workspace_bytes, reserve_bytes);
  return pass.Queue(880'801, [&](auto math, auto) {
    return [=] { math.Training(beta, weight, running_mean, running_variance, mean, invstd); };
  });
}

int cudnnBatchNormalizationBackwardEx(Context* context, int mode, int ops, void* alpha,
                                      void* dx_weight, void* parameter_alpha,
                                      void* parameter_weight, Tensor* x_tensor, void* x, Tensor*,
                                      void*, Tensor* dy_tensor, Any dy, Tensor*, void* dz,
                                      Tensor* dx_tensor, void* dx, Tensor* parameters, void* gamma,
                                      void*, Any dgamma, Any dbeta, double eps, Any mean,
                                      Any invstd, void* activation, void* workspace,
                                      size_t workspace_bytes, void*, size_t reserve_bytes) {
  const Pass pass{__func__, context,   mode,       x_tensor, x,  dx,
                  alpha,    dx_weight, parameters, gamma,    eps};
  Require(ops == 0 && !dz && !activation, "nothing may be fused");
  Require(*x_tensor == *dy_tensor && *x_tensor == *dx_tensor,
          "x, dy and dx must be described alike");
  pass.RequireArrays(*x_tensor, {dy});
  pass.RequireArrays(*parameters, {dgamma, dbeta, mean, invstd});
  pass.RequireSpace(workspace, workspace_bytes, reserve_bytes);
  return pass.Queue(880'801, [&](auto math, auto parameter) {
    using P = decltype(parameter);
    Require(*static_cast<P*>(parameter_alpha) == 1, "alpha must be a one of the parameters' type");
    return [=, weight = *static_cast<P*>(parameter_weight)] {
      math.Backward(dy, weight, dgamma, dbeta, mean, invstd);
    };
  });
}
}
