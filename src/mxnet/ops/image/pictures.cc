// What stock leaves to OpenCV: resizing pictures, and decoding them.
#include <mutex>

#include "kernels/image/resize_picture.h"
#include "mxnet/abi/engine.h"
#include "mxnet/binding/arguments.h"
#include "mxnet/binding/registry.h"

namespace mxop {
namespace {

using mxnet::TShape;

enum Interpolation { kNearest, kLinear, kCubic, kArea, kLanczos, kExactLinear };

// OpenCV's own errors end the process when they come from stock's loop over a batch.
void CheckResize(const Call& call, int interp) {
  const auto [shape, dtype] = call.Input(0);
  const int64_t channels = shape[shape.ndim() - 1];
  if (interp < kNearest || interp > kExactLinear)
    Refuse(call.attrs, "interp must be from 0 to 5, but is ", interp);
  if (dtype != mshadow::kUint8 && dtype != mshadow::kFloat32 && dtype != mshadow::kFloat64 &&
      (dtype != mshadow::kInt32 || interp != kNearest)) {
    Refuse(call.attrs, "data must be uint8, float32 or float64, but is ", DTypeName(dtype));
  }
  if (Product(shape, shape.ndim() - 3, shape.ndim()) == 0 || channels > 512)
    Refuse(call.attrs, "data must have pixels, of up to 512 channels, but has shape ", shape);
  const TShape& out = call.Result(0).shape;
  bool shrinks = true, is_whole = true;
  for (const int axis : {shape.ndim() - 3, shape.ndim() - 2})
    shrinks &= shape[axis] >= out[axis], is_whole &= shape[axis] % out[axis] == 0;
  if (interp == kArea && channels > 4 && shrinks && !is_whole)
    Refuse(call.attrs, "interp 3 takes up to 4 channels, but data has shape ", shape);
}

void DefineResize(Definition& definition) {
  definition.supports = [](const Call& call, int) {
    const auto [shape, dtype] = call.Input(0);
    const int interp = Number(call.attrs, "interp", kLinear);
    CheckResize(call, interp);
    if (interp != kLinear) return call.Decline("it is not bilinear");
    if (dtype == mshadow::kFloat64 || shape[shape.ndim() - 1] > ResizePictures::kMostChannels)
      return call.Decline("its data is float64, or has over 4 channels");
    return HasWideVectors(call) &&
           (shape != call.Result(0).shape || call.Decline("it only copies"));
  };
  definition.forward = [](Call& call) {
    if (!call.Wants(0)) return;
    const Tensor y = call.Write(0), x = call.Read(0, {}, Aliasing::kApart);
    const int rows = x.shape.rank - 3;
    call.Run<ResizePictures>({x.dtype,
                              x.shape.Product(0, rows),
                              x.shape[rows + 2],
                              {x.shape[rows], x.shape[rows + 1]},
                              {y.shape[rows], y.shape[rows + 1]},
                              x.data,
                              y.data});
  };
  definition.on_gpus = false;
}

const Registrar kResize({.name = "_image_resize", .define = DefineResize, .feature = "images"});
const Registrar kImresize({.name = "_cvimresize", .define = DefineResize, .feature = "images"});

// Stock queues each picture for the engine's one worker, behind all other operators. This hands
// them to its pool for urgent jobs, which is otherwise idle. A DataLoader's worker process has a
// count of 1, and its siblings are using the other cores.
void DecodeOnIdleThreads() {
  static abi::EngineFunctions stock;
  abi::EditEngine(stock, [](abi::EngineFunctions& functions) {
    functions.push = [](auto* engine, auto job, auto context, auto& read, auto& written,
                        mxnet::FnProperty property, int priority, const char* name, bool waits) {
      static const Usage usage("imdecode");
      if (name && (!std::strcmp(name, "Imdecode") || !std::strcmp(name, "Imread")) &&
          abi::ThreadCount() > 1) {
        property = mxnet::FnProperty::kCPUPrioritized;
        usage.Count(nullptr);
      }
      stock.push(engine, std::move(job), context, read, written, property, priority, name, waits);
    };
  });
}

// The engine must not be started before the program has chosen one.
void DefineDecoding(Definition& definition) {
  definition.adjust = [](nnvm::Op& op, nnvm::Op&) {
    const auto stock = abi::GetAttribute<mxnet::FNDArrayFunction>(op, "FNDArrayFunction");
    abi::SetAttribute<mxnet::FNDArrayFunction>(op, "FNDArrayFunction",
                                               [stock](const auto&... call) {
                                                 static std::once_flag once;
                                                 std::call_once(once, DecodeOnIdleThreads);
                                                 stock(call...);
                                               });
  };
}

const Registrar kImdecode({.name = "_cvimdecode",
                           .define = DefineDecoding,
                           .origin = Origin::kInternal,
                           .feature = "images"});
const Registrar kImread({.name = "_cvimread",
                         .define = DefineDecoding,
                         .origin = Origin::kInternal,
                         .feature = "images"});

}  // namespace
}  // namespace mxop
