#include "src_cuda/cudnn/batch_norm.h"

#include <algorithm>
#include <cstring>

#include "core/overlap.h"
#include "src_cuda/backend/backend.h"
#include "src_cuda/cudnn/tensors.h"
#include "src_cuda/device/cudnn_batch_norm.h"

namespace mxop::cuda {
namespace {

// One block repairs a channel up to this size, which spares a launch.
constexpr int64_t kMostUnsharedRepair = kMostSteps * kBlock;

enum class Direction { kInference, kTraining, kBackward };

template <class T>
class CudnnPass {
 public:
  CudnnPass(Direction direction, const BatchNormArgs& args, CudnnTensors tensors,
            const Stream& stream)
      : direction_(direction), args_(args), tensors_(std::move(tensors)), stream_(stream) {}

  // False if cuDNN already says that it cannot do the pass.
  bool Prepare() {
    if (direction_ == Direction::kInference) return true;
    if (MayBePersistent()) mode_ = Cudnn::kSpatialPersistent;
    if (direction_ == Direction::kTraining) {
      return !cudnn_.cudnnGetBatchNormalizationForwardTrainingExWorkspaceSize(
          stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, data_, data_, data_, parameters_, nullptr,
          &workspace_bytes_);
    }
    return !cudnn_.cudnnGetBatchNormalizationBackwardExWorkspaceSize(
        stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, data_, data_, data_, nullptr, data_,
        parameters_, nullptr, &workspace_bytes_);
  }

  bool operator()(Queue& queue) const {
    const void* gamma = args_.gamma ? args_.gamma : Filled(queue, channels_, 1);
    if (!gamma) return false;
    if (direction_ == Direction::kInference) return Inference(queue, gamma);
    void* workspace = workspace_bytes_ ? queue.Allocate<char>(workspace_bytes_) : nullptr;
    return direction_ == Direction::kTraining ? Training(queue, gamma, workspace)
                                              : Backward(queue, gamma, workspace);
  }

 private:
  using P = Compute<T>;
  using Gamma = Parameters<P>;
  static constexpr P kOne = 1, kZero = 0;

  // Stock's mode. It can overflow, which the verification repairs. But there is nowhere to keep a
  // reserve until the backward pass.
  bool MayBePersistent() const {
    size_t reserve = 0;
    const int status = cudnn_.cudnnGetBatchNormalizationTrainingExReserveSpaceSize(
        stream_.cudnn, Cudnn::kSpatialPersistent, Cudnn::kOnlyBatchNorm, nullptr, data_, &reserve);
    return status == 0 && reserve == 0;
  }

  // Scratch memory, or null. The driver sets at most 32 bits of each element at a time.
  P* Filled(Queue& queue, int64_t count, P value) const {
    P* const memory = queue.Allocate<P>(count);
    uint32_t words[sizeof(P) / 4];
    std::memcpy(words, &value, sizeof words);
    for (size_t i = 0; i < std::size(words); ++i) {
      const auto fill = [&] {
        return stream_.gpu.driver.cuMemsetD2D32Async(reinterpret_cast<uint32_t*>(memory) + i,
                                                     sizeof(P), words[i], 1, count, stream_.handle);
      };
      if (!queue.CallLibrary(fill)) return nullptr;
    }
    return memory;
  }

  bool Inference(Queue& queue, const void* gamma) const {
    const auto call = [&] {
      return cudnn_.cudnnBatchNormalizationForwardInference(
          stream_.cudnn, mode_, &kOne, &kZero, data_, operands_.x, data_, operands_.out.data,
          parameters_, gamma, args_.beta, args_.moving_mean, args_.moving_var, args_.eps);
    };
    if (!queue.CallLibrary(call)) return false;
    Verify(queue, BatchNormInference<P, Gamma>(args_, gamma_), InferenceResults<P>{});
    return true;
  }

  // An update of the moving statistics could not be taken back, so the verification makes it.
  bool Training(Queue& queue, const void* gamma, void* workspace) const {
    // cuDNN's own running statistics get all their weight from this batch. But 0 * NaN is NaN.
    const int64_t stride = RoundedForScratch(channels_ * sizeof(P)) / sizeof(P);
    P* const running = Filled(queue, 2 * stride, 0);
    const auto call = [&] {
      return cudnn_.cudnnBatchNormalizationForwardTrainingEx(
          stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, &kOne, &kZero, data_, operands_.x, nullptr,
          nullptr, data_, operands_.out.data, parameters_, gamma, args_.beta, 1, running,
          running + stride, args_.eps, args_.mean, args_.invstd, nullptr, workspace,
          workspace_bytes_, nullptr, 0);
    };
    if (!running || !queue.CallLibrary(call)) return false;
    Verify(queue, BatchNormTraining<P, Gamma>(args_, gamma_), TrainingResults<P>{running + stride});
    return true;
  }

  // cuDNN has one request for both dgamma and dbeta, so they go to scratch.
  bool Backward(Queue& queue, const void* gamma, void* workspace) const {
    P* const dgamma = queue.Allocate<P>(channels_);
    P* const dbeta = queue.Allocate<P>(channels_);
    const auto call = [&] {
      return cudnn_.cudnnBatchNormalizationBackwardEx(
          stream_.cudnn, mode_, Cudnn::kOnlyBatchNorm, &kOne, &kZero, &kOne, &kZero, data_,
          operands_.x, nullptr, nullptr, data_, operands_.dy, nullptr, nullptr, data_,
          operands_.out.data, parameters_, gamma, nullptr, dgamma, dbeta, args_.eps, args_.mean,
          args_.invstd, nullptr, workspace, workspace_bytes_, nullptr, 0);
    };
    if (!queue.CallLibrary(call)) return false;
    Verify(queue, BatchNormGradient<P, Gamma, false>(args_, gamma_),
           GradientResults<T>{dgamma, dbeta});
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
  const Gamma gamma_{args_.gamma, channels_, 1};
  int mode_ = Cudnn::kSpatial;
  size_t workspace_bytes_ = 0;
};

// cuDNN cannot leave out its output, what it adds to one could not be repaired, and the
// verification needs the inputs afterwards.
bool ArraysSuitCudnn(const BatchNormArgs& args) {
  const Operands& operands = args.operands;
  const int64_t bytes = operands.view.size() * SizeOf(operands.dtype);
  const void* const arrays[] = {operands.x,      operands.dy, operands.out.data,
                                args.gamma,      args.beta,   args.moving_mean,
                                args.moving_var, args.mean,   args.invstd};
  return operands.out.request == Request::kWrite &&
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
  return WorkOf(args.frozen ? Direction::kInference : Direction::kTraining, args, stream);
}

// cuDNN has no backward pass for frozen statistics.
Work CudnnWork(BatchNormBackward, const BatchNormArgs& args, const Stream& stream) {
  return args.frozen ? Work() : WorkOf(Direction::kBackward, args, stream);
}

}  // namespace mxop::cuda
