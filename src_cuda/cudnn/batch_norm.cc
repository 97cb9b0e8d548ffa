#include "src_cuda/cudnn/batch_norm.h"

#include <algorithm>

#include "src_cuda/backend/visit.h"
#include "src_cuda/cudnn/tensors.h"
#include "src_cuda/device/cudnn_batch_norm.h"

namespace mxop::cuda {
namespace {

template <class T>
class CudnnPass {
 public:
  CudnnPass(const BatchNormArgs& args, const CudnnTensors& tensors, const Stream& stream)
      : args_(args),
        stream_(stream),
        channels_last_(tensors.channels_last),
        data_(tensors.data.get()),
        parameters_(tensors.parameters.get()) {}

  bool Inference() {
    const P* gamma = GammaFor(PerChannel(!args_.gamma));
    if (!cudnn_.Supported(cudnn_.cudnnBatchNormalizationForwardInference(
            stream_.cudnn, Cudnn::kSpatial, &kOne, &kZero, data_, operands_.x, data_,
            operands_.out.data, parameters_, gamma, args_.beta, args_.moving_mean, args_.moving_var,
            args_.eps))) {
      return false;
    }
    Verify(BatchNormInference<P, Gamma>(args_, gamma_), AcceptInference<P>{});
    return true;
  }

  // cuDNN's running variance is the unbiased one, so it goes to scratch with all the weight on this
  // batch, and the verification updates the moving statistics.
  bool Training() {
    const int mode = TrainingMode();
    size_t bytes = 0;
    if (!cudnn_.Supported(cudnn_.cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
            stream_.cudnn, mode, Cudnn::kOnlyBatchNorm, data_, data_, data_, parameters_, nullptr,
            &bytes))) {
      return false;
    }
    const auto workspace = scratch_.Add<char>(bytes);
    const auto gamma = PerChannel(), mean = PerChannel(), variance = PerChannel();
    Prepare(At(gamma), At(mean), At(variance), nullptr);
    if (!cudnn_.Supported(cudnn_.cudnnBatchNormalizationForwardTrainingEx(
            stream_.cudnn, mode, Cudnn::kOnlyBatchNorm, &kOne, &kZero, data_, operands_.x, nullptr,
            nullptr, data_, operands_.out.data, parameters_, At(gamma), args_.beta, 1, At(mean),
            At(variance), args_.eps, args_.mean, args_.invstd, nullptr, At(workspace), bytes,
            nullptr, 0))) {
      return false;
    }
    Verify(BatchNormTraining<P, Gamma>(args_, gamma_), AcceptTraining<P>{At(variance)});
    return true;
  }

  // cuDNN has one request for both dgamma and dbeta, so they go to scratch too.
  bool Backward() {
    const int mode = TrainingMode();
    size_t bytes = 0;
    if (!cudnn_.Supported(cudnn_.cudnnGetBatchNormalizationBackwardExWorkspaceSize(
            stream_.cudnn, mode, Cudnn::kOnlyBatchNorm, data_, data_, data_, nullptr, data_,
            parameters_, nullptr, &bytes))) {
      return false;
    }
    const bool adds = operands_.out.adds();
    const auto workspace = scratch_.Add<char>(bytes);
    const auto dgamma = PerChannel(), dbeta = PerChannel();
    const auto gamma_copy = PerChannel(adds || !args_.gamma), invstd_copy = PerChannel(adds);
    const P* gamma = GammaFor(gamma_copy, At(invstd_copy));
    const P* invstd = static_cast<const P*>(args_.invstd);
    if (!cudnn_.Supported(cudnn_.cudnnBatchNormalizationBackwardEx(
            stream_.cudnn, mode, Cudnn::kOnlyBatchNorm, &kOne, adds ? &kOne : &kZero, &kOne, &kZero,
            data_, operands_.x, nullptr, nullptr, data_, operands_.dy, nullptr, nullptr, data_,
            operands_.out.data, parameters_, gamma, nullptr, At(dgamma), At(dbeta), args_.eps,
            args_.mean, adds ? At(invstd_copy) : invstd, nullptr, At(workspace), bytes, nullptr,
            0))) {
      return false;
    }
    Verify(BatchNormGradient<P, Gamma, false>(args_, gamma_),
           AcceptGradient<P>{At(dgamma), At(dbeta)});
    return true;
  }

 private:
  using P = Compute<T>;
  using Gamma = Parameters<P>;
  static constexpr P kOne = 1, kZero = 0;

  Scratch::Part<P> PerChannel(bool needed = true) {
    return scratch_.Add<P>(needed ? channels_ : 0);
  }

  template <class Value>
  Value* At(Scratch::Part<Value> part) {
    return scratch_.At(part);
  }

  // The fast NHWC kernels need the persistent mode. It can overflow, which the verification repairs
  // unless the result was added. And there is nowhere to keep a reserve until the backward pass.
  int TrainingMode() const {
    if (!channels_last_ || operands_.out.adds()) return Cudnn::kSpatial;
    size_t reserve = 0;
    const int status = cudnn_.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
        stream_.cudnn, Cudnn::kSpatialPersistent, Cudnn::kOnlyBatchNorm, nullptr, data_, &reserve);
    return cudnn_.Supported(status) && reserve == 0 ? Cudnn::kSpatialPersistent : Cudnn::kSpatial;
  }

  void Prepare(P* gamma, P* running_mean, P* running_var, P* invstd) const {
    stream_.Launch(
        DivideUp(channels_, kBlock),
        PrepareCudnn<P>{channels_, gamma_, gamma, running_mean, running_var, invstd,
                        static_cast<const P*>(args_.mean), static_cast<const P*>(args_.invstd)});
  }

  // The user's gamma, unless there is room for a copy.
  const P* GammaFor(Scratch::Part<P> copy, P* invstd_copy = nullptr) {
    if (copy.count == 0) return static_cast<const P*>(args_.gamma);
    Prepare(At(copy), nullptr, nullptr, invstd_copy);
    return At(copy);
  }

  // A block redoes its channels one after another, so each gets few.
  template <class Pass, class Accept>
  void Verify(const Pass& pass, const Accept& accept) const {
    constexpr int64_t kBlocks = 256;
    const int each = std::min<int64_t>(DivideUp(channels_, kBlocks), kBlock);
    stream_.Launch(DivideUp(channels_, each),
                   VerifyCudnn<Job<T, Pass>, Accept>{{operands_, pass}, accept, each});
  }

  const BatchNormArgs& args_;
  const Stream& stream_;
  const bool channels_last_;
  const Handle data_;
  const Handle parameters_;
  const Operands& operands_ = args_.operands;
  const int64_t channels_ = operands_.view.channels();
  const Gamma gamma_{args_.gamma, channels_, 1};
  const Cudnn& cudnn_ = stream_.gpu.cudnn;
  Scratch scratch_{stream_};
};

// cuDNN cannot leave out its output, and the verification needs the inputs afterwards.
bool ArraysSuitCudnn(const BatchNormArgs& args) {
  const Operands& operands = args.operands;
  const int64_t bytes = operands.view.size() * SizeOf(operands.dtype);
  const void* const arrays[] = {operands.x,      operands.dy, operands.out.data,
                                args.gamma,      args.beta,   args.moving_mean,
                                args.moving_var, args.mean,   args.invstd};
  return operands.out.wanted() && std::all_of(std::begin(arrays), std::end(arrays), IsAligned) &&
         !Overlap(operands.x, bytes, operands.out.data, bytes) &&
         !Overlap(operands.dy, bytes, operands.out.data, bytes);
}

template <class Step>
bool Try(const BatchNormArgs& args, const Stream& stream, Step&& step) {
  if (!args.cudnn || !stream.cudnn || !ArraysSuitCudnn(args)) return false;
  const auto tensors = CudnnTensors::Describe(stream.gpu.cudnn, args.operands, !args.frozen);
  return tensors && VisitGpuFloat(args.operands.dtype, [&](auto element) {
           return step(CudnnPass<decltype(element)>(args, *tensors, stream));
         });
}

}  // namespace

bool TryCudnnForward(const BatchNormArgs& args, const Stream& stream) {
  return !args.operands.out.adds() && Try(args, stream, [&](auto&& pass) {
    return args.frozen ? pass.Inference() : pass.Training();
  });
}

// cuDNN has no backward pass for frozen statistics.
bool TryCudnnBackward(const BatchNormArgs& args, const Stream& stream) {
  return !args.frozen && Try(args, stream, [](auto&& pass) { return pass.Backward(); });
}

}  // namespace mxop::cuda
