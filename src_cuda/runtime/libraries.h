// The functions of NVIDIA's libraries that mxop calls. They are looked up at run time, so that one
// build loads with or without CUDA, and needs none of its headers.
#pragma once

#include <cstddef>
#include <string>

namespace mxop::cuda {

// Enumerations are ints, and handles and device addresses are pointers. Zero means success.
using Handle = void*;

// The file that a function is in, or "".
std::string PathOf(const void* function);

template <class Result, class... Arguments>
std::string PathOf(Result (*function)(Arguments...)) {
  return PathOf(reinterpret_cast<const void*>(function));
}

struct Driver {
  static constexpr int kMajorAttribute = 75, kMinorAttribute = 76;

  int (*cuInit)(unsigned flags);
  int (*cuGetErrorName)(int status, const char** name);
  int (*cuDriverGetVersion)(int* version);
  int (*cuDeviceGet)(int* device, int ordinal);
  int (*cuDeviceGetName)(char* name, int size, int device);
  int (*cuDeviceGetAttribute)(int* value, int attribute, int device);
  int (*cuDevicePrimaryCtxRetain)(Handle* context, int device);
  int (*cuCtxPushCurrent_v2)(Handle context);
  int (*cuCtxPopCurrent_v2)(Handle* context);
  int (*cuModuleLoadData)(Handle* module, const void* image);
  int (*cuModuleGetFunction)(Handle* function, Handle module, const char* name);
  int (*cuLaunchKernel)(Handle function, unsigned grid_x, unsigned grid_y, unsigned grid_z,
                        unsigned block_x, unsigned block_y, unsigned block_z, unsigned shared_bytes,
                        Handle stream, void** arguments, void** extra);
  int (*cuMemcpyDtoDAsync_v2)(void* to, const void* from, size_t bytes, Handle stream);
  int (*cuMemcpyHtoD_v2)(void* to, const void* from, size_t bytes);
  int (*cuMemcpyDtoH_v2)(void* to, const void* from, size_t bytes);
  int (*cuMemsetD2D32Async)(void* to, size_t pitch, unsigned value, size_t width, size_t height,
                            Handle stream);
  int (*cuMemAlloc_v2)(void** memory, size_t bytes);
  int (*cuMemFree_v2)(void* memory);
  int (*cuStreamSynchronize)(Handle stream);

  // Each of these constructors searches a dlopen handle, and throws if a function is missing.
  explicit Driver(void* library);
  std::string Build() const;  // tells apart even those that report the same version
  void Check(int status, const char* action) const;
};

struct Nvrtc {
  const char* (*nvrtcGetErrorString)(int status);
  int (*nvrtcVersion)(int* major, int* minor);
  int (*nvrtcGetNumSupportedArchs)(int* count);
  int (*nvrtcGetSupportedArchs)(int* architectures);
  int (*nvrtcCreateProgram)(Handle* program, const char* source, const char* name, int headers,
                            const char* const* header_texts, const char* const* header_names);
  int (*nvrtcDestroyProgram)(Handle* program);
  int (*nvrtcCompileProgram)(Handle program, int count, const char* const* options);
  int (*nvrtcGetProgramLogSize)(Handle program, size_t* size);
  int (*nvrtcGetProgramLog)(Handle program, char* log);
  int (*nvrtcGetCUBINSize)(Handle program, size_t* size);
  int (*nvrtcGetCUBIN)(Handle program, char* cubin);
  int (*nvrtcGetPTXSize)(Handle program, size_t* size);
  int (*nvrtcGetPTX)(Handle program, char* ptx);

  explicit Nvrtc(void* library);
  std::string Build() const;
  void Check(int status, const char* action) const;
};

// The same in cuDNN 8 and 9.
struct Cudnn {
  static constexpr int kFloat = 0, kDouble = 1, kHalf = 2;
  static constexpr int kNchw = 0, kNhwc = 1;
  static constexpr int kSpatial = 1, kSpatialPersistent = 2;
  static constexpr int kOnlyBatchNorm = 0;

  int (*cudnnCreate)(Handle* cudnn);
  size_t (*cudnnGetVersion)();
  int (*cudnnCreateTensorDescriptor)(Handle* tensor);
  int (*cudnnDestroyTensorDescriptor)(Handle tensor);
  int (*cudnnSetTensor4dDescriptor)(Handle tensor, int format, int dtype, int n, int c, int h,
                                    int w);
  int (*cudnnDeriveBNTensorDescriptor)(Handle parameters, Handle data, int mode);
  int (*cudnnGetBatchNormalizationTrainingExReserveSpaceSize)(Handle cudnn, int mode, int ops,
                                                              Handle activation, Handle x,
                                                              size_t* bytes);
  int (*cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize)(Handle cudnn, int mode, int ops,
                                                                  Handle x, Handle z, Handle y,
                                                                  Handle parameters,
                                                                  Handle activation, size_t* bytes);
  int (*cudnnGetBatchNormalizationBackwardExWorkspaceSize)(Handle cudnn, int mode, int ops,
                                                           Handle x, Handle y, Handle dy, Handle dz,
                                                           Handle dx, Handle parameters,
                                                           Handle activation, size_t* bytes);
  int (*cudnnBatchNormalizationForwardInference)(Handle cudnn, int mode, const void* alpha,
                                                 const void* y_weight, Handle x_tensor,
                                                 const void* x, Handle y_tensor, void* y,
                                                 Handle parameters, const void* gamma,
                                                 const void* beta, const void* mean,
                                                 const void* variance, double eps);
  int (*cudnnBatchNormalizationForwardTrainingEx)(
      Handle cudnn, int mode, int ops, const void* alpha, const void* y_weight, Handle x_tensor,
      const void* x, Handle z_tensor, const void* z, Handle y_tensor, void* y, Handle parameters,
      const void* gamma, const void* beta, double batch_weight, void* running_mean,
      void* running_variance, double eps, void* mean, void* invstd, Handle activation,
      void* workspace, size_t workspace_bytes, void* reserve, size_t reserve_bytes);
  int (*cudnnBatchNormalizationBackwardEx)(
      Handle cudnn, int mode, int ops, const void* alpha, const void* dx_weight,
      const void* parameter_alpha, const void* parameter_weight, Handle x_tensor, const void* x,
      Handle y_tensor, const void* y, Handle dy_tensor, const void* dy, Handle dz_tensor, void* dz,
      Handle dx_tensor, void* dx, Handle parameters, const void* gamma, const void* beta,
      void* dgamma, void* dbeta, double eps, const void* mean, const void* invstd,
      Handle activation, void* workspace, size_t workspace_bytes, void* reserve,
      size_t reserve_bytes);

  explicit Cudnn(void* library);
};

}  // namespace mxop::cuda
