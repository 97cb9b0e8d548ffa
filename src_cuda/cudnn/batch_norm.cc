#include "src_cuda/cudnn/batch_norm.h"

#include <algorithm>

#include "core/overlap.h"
#include "src_cuda/backend/backend.h"
#include "src_cuda/cudnn/tensors.h"
#include "src_cuda/device/cudnn_batch_norm.h"

namespace mxop::cuda {
namespace {

constexpr int64_t kMostChannels = 1 << 16;

// One block repairs a channel up to this size, which spares a launch.
constexpr int64_t kMostUnsharedRepair = kMostSteps * kBlock;

// Each stream keeps three rows: ones for a fixed gamma, and two of zeros for cuDNN's running
// statistics. Filling scratch memory with them would take a launch in every pass.
template <class P>
P* KeptRows(const Stream& stream) {
  static const auto& start = *[] {
    auto* rows = new std::vector<P>(3 * kMostChannels);
    std::fill_n(rows->begin(), kMostChannels, 1);
    return rows;
  }();
  return stream.gpu.KeptFor(stream.handle, start);
}

enum class Direction { kInference, kTraining, kBackward };

template <class T>
class CudnnPass {
 public:
  CudnnPass(Direction direction, const BatchNormArgs& args, CudnnTensors tensors,
            const Stream& stream)
      : direction_(direction), args_(args), tensors_(std::move(tensors)), stream_(stream) {}

  // False if cuDNN already says that it cannot do the pass.
  bool Prepare() {
    if (!kept_) return false;
    if (direction_ == Direction::kInference) return true;
    if (MayBePersistent()) mode_ = Cudnn::kSpatialPersistent;
    return cudnn_.Supported(direction_ == Direction::kTraining
                                ? cudnn_.cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
                                      stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, data_, data_,
                                      data_, parameters_, nullptr, &workspace_bytes_)
                                : cudnn_.cudnnGetBatchNormalizationBackwardExWorkspaceSize(
                                      stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, data_, data_,
                                      data_, nullptr, data_, parameters_, nullptr,
                                      &workspace_bytes_));
  }

  bool operator()(Queue& queue) const {
    if (direction_ == Direction::kInference) return Inference(queue);
    void* workspace = workspace_bytes_ ? queue.Allocate<char>(workspace_bytes_) : nullptr;
    return direction_ == Direction::kTraining ? Training(queue, workspace)
                                              : Backward(queue, workspace);
  }

 private:
  using P = Compute<T>;
  using Gamma = Parameters<P>;
  static constexpr P kOne = 1, kZero = 0;

  // Stock's mode. It can overflow, which the verification repairs unless the result was added. And
  // there is nowhere to keep a reserve until the backward pass.
  bool MayBePersistent() const {
    if (operands_.out.adds()) return false;
    size_t reserve = 0;
    const int status = cudnn_.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
        stream_.cudnn, Cudnn::kSpatialPersistent, Cudnn::kOnlyBatchNorm, nullptr, data_, &reserve);
    return cudnn_.Supported(status) && reserve == 0;
  }

  // The name holds all that may lead cuDNN to another kernel, except the sizes.
  template <class Function>
  bool Call(Queue& queue, const char* pass, Function&& function) const {
    const std::string name = std::string("cuDNN's ") + pass + " in float" +
                             std::to_string(8 * sizeof(T)) +
                             (tensors_.channels_last ? ", NHWC" : ", NCHW") +
                             (mode_ == Cudnn::kSpatialPersistent ? ", persistent" : "") +
                             (operands_.out.adds() ? ", adding" : "");
    return queue.CallLibrary(name, [&] { return cudnn_.Supported(function()); });
  }

  bool Inference(Queue& queue) const {
    const auto call = [&] {
      return cudnn_.cudnnBatchNormalizationForwardInference(
          stream_.cudnn, mode_, &kOne, &kZero, data_, operands_.x, data_, operands_.out.data,
          parameters_, gamma_array_, args_.beta, args_.moving_mean, args_.moving_var, args_.eps);
    };
    if (!Call(queue, "inference", call)) return false;
    Verify(queue, BatchNormInference<P, Gamma>(args_, gamma_), InferenceResults<P>{});
    return true;
  }

  // cuDNN's running variance is the unbiased one, so the verification updates the moving
  // statistics.
  bool Training(Queue& queue, void* workspace) const {
    const TrainingResults<P> running{kept_ + kMostChannels, kept_ + 2 * kMostChannels};
    const auto call = [&] {
      return cudnn_.cudnnBatchNormalizationForwardTrainingEx(
          stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, &kOne, &kZero, data_, operands_.x, nullptr,
          nullptr, data_, operands_.out.data, parameters_, gamma_array_, args_.beta, 1,
          running.running_mean, running.unbiased_variance, args_.eps, args_.mean, args_.invstd,
          nullptr, workspace, workspace_bytes_, nullptr, 0);
    };
    if (!Call(queue, "training pass", call)) return false;
    Verify(queue, BatchNormTraining<P, Gamma>(args_, gamma_), running);
    return true;
  }

  // cuDNN has one request for both dgamma and dbeta, so they go to scratch.
  bool Backward(Queue& queue, void* workspace) const {
    const bool adds = operands_.out.adds();
    P* const dgamma = queue.Allocate<P>(channels_);
    P* const dbeta = queue.Allocate<P>(channels_);
    const P* gamma = gamma_array_;
    const P* invstd = static_cast<const P*>(args_.invstd);
    if (adds) {
      const MuteUntrusted<P> mute{static_cast<const P*>(args_.mean), gamma, invstd,
                                  queue.Allocate<P>(channels_), queue.Allocate<P>(channels_)};
      Backend(queue).ForEach(channels_, mute);
      gamma = mute.muted_gamma, invstd = mute.muted_invstd;
    }
    const auto call = [&] {
      return cudnn_.cudnnBatchNormalizationBackwardEx(
          stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, &kOne, adds ? &kOne : &kZero, &kOne, &kZero,
          data_, operands_.x, nullptr, nullptr, data_, operands_.dy, nullptr, nullptr, data_,
          operands_.out.data, parameters_, gamma, nullptr, dgamma, dbeta, args_.eps, args_.mean,
          invstd, nullptr, workspace, workspace_bytes_, nullptr, 0);
    };
    if (!Call(queue, "backward pass", call)) return false;
    Verify(queue, BatchNormGradient<P, Gamma, false>(args_, gamma_),
           GradientResults<P>{dgamma, dbeta});
    return true;
  }

  // A block repairs its channels one after another, so each gets few.
  template <class Pass, class Results>
  void Verify(Queue& queue, const Pass& pass, const Results& results) const {
    using Repaired = Job<T, Pass>;
    const Repaired job(operands_, pass);
    const bool is_shared = job.channels.size() > kMostUnsharedRepair;
    const int each = std::min<int64_t>(DivideUp(channels_, is_shared ? 4 : 256), kBlock);
    const int64_t planes = DivideUp(channels_, each);
    Repairs repairs{each, is_shared ? PlanPortions(job.channels, planes) : 1};
    const int64_t blocks = planes * repairs.portions;
    if constexpr (constexpr int kSums = Repaired::Formula::Sums::kCount; kSums > 0) {
      if (repairs.portions > 1) {
        repairs = WithRoomForSums(repairs, channels_, kSums, queue);
        queue.Launch(blocks, SumUntrusted<Repaired, Results>{job, results, repairs});
      }
    }
    queue.Launch(blocks, VerifyCudnn<Repaired, Results>{job, results, repairs});
  }

  const Direction direction_;
  const BatchNormArgs& args_;
  const CudnnTensors tensors_;
  const Stream& stream_;
  const Handle data_ = tensors_.data.get();
  const Handle parameters_ = tensors_.parameters.get();
  const Operands& operands_ = args_.operands;
  const int64_t channels_ = operands_.view.channels();
  const Cudnn& cudnn_ = *stream_.gpu.cudnn;
  P* const kept_ = KeptRows<P>(stream_);
  const P* const gamma_array_ = args_.gamma ? static_cast<const P*>(args_.gamma) : kept_;
  const Gamma gamma_{args_.gamma, channels_, 1};
  int mode_ = Cudnn::kSpatial;
  size_t workspace_bytes_ = 0;
};

// cuDNN cannot leave out its output, and the verification needs the inputs afterwards.
bool ArraysSuitCudnn(const BatchNormArgs& args) {
  const Operands& operands = args.operands;
  const int64_t bytes = operands.view.size() * SizeOf(operands.dtype);
  const void* const arrays[] = {operands.x,      operands.dy, operands.out.data,
                                args.gamma,      args.beta,   args.moving_mean,
                                args.moving_var, args.mean,   args.invstd};
  return operands.out.wanted() && operands.view.channels() <= kMostChannels &&
         std::all_of(std::begin(arrays), std::end(arrays), IsAligned) &&
         !Overlap(operands.x, bytes, operands.out.data, bytes) &&
         !Overlap(operands.dy, bytes, operands.out.data, bytes);
}

Work WorkOf(Direction direction, const BatchNormArgs& args, const Stream& stream) {
  if (!args.cudnn || !stream.cudnn || !stream.gpu.cudnn || !ArraysSuitCudnn(args)) return {};
  auto tensors = CudnnTensors::Describe(*stream.gpu.cudnn, args.operands, !args.frozen);
  if (!tensors) return {};
  return VisitGpuFloat(args.operands.dtype, [&](auto element) -> Work {
    using Pass = CudnnPass<decltype(element)>;
    const auto pass = std::make_shared<Pass>(direction, args, std::move(*tensors), stream);
    if (!pass->Prepare()) return {};
    return [pass](Queue& queue) { return (*pass)(queue); };
  });
}

}  // namespace

Work CudnnWork(BatchNormForward, const BatchNormArgs& args, const Stream& stream) {
  if (args.operands.out.adds()) return {};
  return WorkOf(args.frozen ? Direction::kInference : Direction::kTraining, args, stream);
}

// cuDNN has no backward pass for frozen statistics.
Work CudnnWork(BatchNormBackward, const BatchNormArgs& args, const Stream& stream) {
  return args.frozen ? Work() : WorkOf(Direction::kBackward, args, stream);
}

}  // namespace mxop::cuda
