// GroupNorm on dense floats, row-major or with the channels last. Each channel's moments are taken in pieces,
// which do not depend on the threads, and are pooled in double.

#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/norm_routines.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

class GroupNormKernel final : public HostKernel {
 public:
  GroupNormKernel(const GroupNorm& op, const Problem& problem, bool channels_last, int threads)
      : groups_(op.groups),
        epsilon_(op.epsilon),
        epilogue_(op.epilogue),
        images_(problem.outputs[0].shape[0]),
        channels_(problem.outputs[0].shape[1]),
        pixels_(element_count(problem.outputs[0].shape) / (images_ * channels_)),
        channels_last_(channels_last),
        piece_(channels_last ? std::clamp<int64_t>(images_ * pixels_ / 64, 16, 256) : 4 * strip),
        pieces_(ceil_div(pixels_, piece_)),
        scale_stride_(stride_from_end(problem.input(GroupNorm::scale), 2)),
        bias_stride_(stride_from_end(problem.input(GroupNorm::bias), 2)),
        has_scale_(problem.input(GroupNorm::scale) != nullptr),
        has_bias_(problem.input(GroupNorm::bias) != nullptr),
        has_residual_(problem.input(GroupNorm::residual) != nullptr),
        threads_(threads) {}

  int64_t workspace_bytes() const override {
    return images_ * channels_ * (2 * pieces_ + 3) * int64_t{sizeof(float)};
  }

  void run(const Arguments& arguments) const override {
    const Scratch scratch(static_cast<float*>(arguments.workspace), images_ * channels_, pieces_);
    const int64_t tasks = images_ * pieces_ * (channels_last_ ? 1 : channels_);
    parallel_ranges(threads_, tasks, [&](int64_t begin, int64_t end, int /*thread*/) {
      // Backwards, so that the cache holds what is normalised first.
      for (int64_t task = end; task-- > begin;) measure(arguments, scratch, piece_of(task));
    });
    const bool many = images_ * channels_ * pieces_ > strip;
    parallel_ranges(many ? threads_ : 1, images_ * groups_, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t i = begin; i < end; ++i) pool(arguments, scratch, i / groups_, i % groups_);
    });
    parallel_ranges(threads_, tasks, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t task = begin; task < end; ++task) normalise(arguments, scratch, piece_of(task));
    });
  }

 private:
  /// So many floats stay in the first cache until their activation is applied.
  static constexpr int64_t strip = 2048;

  struct Scratch {
    /// By image and channel.
    float *means, *factors, *biases;
    /// By image, piece and channel.
    float *piece_means, *piece_squares;

    Scratch(float* first, int64_t channels, int64_t pieces)
        : means(first),
          factors(means + channels),
          biases(factors + channels),
          piece_means(biases + channels),
          piece_squares(piece_means + channels * pieces) {}
  };

  /// Some pixels of one channel, or with the channels last of all.
  struct Piece {
    int64_t pixels;
    /// Where it starts among the elements, the images' channels and the pieces' moments.
    int64_t element, channel, moments;
  };

  int64_t pixels_in(int64_t piece) const { return std::min(piece_, pixels_ - piece * piece_); }

  Piece piece_of(int64_t task) const {
    const int64_t piece = task % pieces_, channel = task / pieces_ * (channels_last_ ? channels_ : 1);
    return {pixels_in(piece), channel * pixels_ + piece * piece_ * (channels_last_ ? channels_ : 1), channel,
            (channel / channels_ * pieces_ + piece) * channels_ + channel % channels_};
  }

  static const float* floats_of(const Arguments& arguments, size_t input) {
    return static_cast<const float*>(arguments.inputs[input]);
  }

  void measure(const Arguments& arguments, const Scratch& scratch, const Piece& piece) const {
    const float* x = floats_of(arguments, GroupNorm::x) + piece.element;
    float *means = scratch.piece_means + piece.moments, *squares = scratch.piece_squares + piece.moments;
    if (channels_last_) return routines_.column_moments(means, squares, x, piece.pixels, channels_);
    const Moments moments = row_routines().moments({.x = x, .count = piece.pixels, .centre = true});
    *means = static_cast<float>(moments.mean);
    *squares = static_cast<float>(moments.squares);
  }

  void pool(const Arguments& arguments, const Scratch& scratch, int64_t image, int64_t group) const {
    const int64_t width = channels_ / groups_, first = group * width;
    const auto average = [&](const auto& term) {
      double total = 0;
      for (int64_t piece = 0; piece < pieces_; ++piece) {
        const int64_t start = (image * pieces_ + piece) * channels_ + first;
        for (int64_t at = start; at < start + width; ++at)
          total += term(at, static_cast<double>(pixels_in(piece)));
      }
      return total / static_cast<double>(pixels_ * width);
    };
    const double mean = average([&](int64_t at, double count) { return scratch.piece_means[at] * count; });
    const double variance = average([&](int64_t at, double count) {
      const double apart = scratch.piece_means[at] - mean;
      return scratch.piece_squares[at] + apart * apart * count;
    });
    const auto factor = static_cast<float>(1 / std::sqrt(std::abs(variance) + epsilon_));
    for (int64_t channel = first; channel < first + width; ++channel) {
      const int64_t at = image * channels_ + channel;
      scratch.means[at] = static_cast<float>(mean);
      scratch.factors[at] =
          has_scale_ ? factor * floats_of(arguments, GroupNorm::scale)[image * scale_stride_ + channel]
                     : factor;
      scratch.biases[at] =
          has_bias_ ? floats_of(arguments, GroupNorm::bias)[image * bias_stride_ + channel] : -0.F;
    }
  }

  void normalise(const Arguments& arguments, const Scratch& scratch, const Piece& piece) const {
    const int64_t each = channels_last_ ? channels_ : 1, step = std::max<int64_t>(strip / each, 1);
    for (int64_t pixel = 0; pixel < piece.pixels; pixel += step) {
      const int64_t at = piece.element + pixel * each, count = std::min(step, piece.pixels - pixel);
      routines_.normalise(
          {.out = static_cast<float*>(arguments.outputs[0]) + at,
           .x = floats_of(arguments, GroupNorm::x) + at,
           .residual = has_residual_ ? floats_of(arguments, GroupNorm::residual) + at : nullptr,
           .rows = channels_last_ ? count : 1,
           .columns = channels_last_ ? channels_ : count,
           .means = scratch.means + piece.channel,
           .factors = scratch.factors + piece.channel,
           .biases = scratch.biases + piece.channel,
           .uniform = !channels_last_,
           .activation = epilogue_.finish()});
    }
  }

  const NormRoutines& routines_ = norm_routines();
  int64_t groups_;
  double epsilon_;
  EpilogueProgram epilogue_;
  int64_t images_, channels_, pixels_;
  bool channels_last_;
  /// The pixels of a piece, and the pieces of a channel.
  int64_t piece_, pieces_;
  /// From one image to the next.
  int64_t scale_stride_, bias_stride_;
  bool has_scale_, has_bias_, has_residual_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const GroupNorm& op, const Problem& problem, const Schedule& schedule) {
  require_floats(problem);
  const Operand& output = problem.outputs[0];
  const bool channels_last = output.shape[1] > 1 && (lies_channels_last(output) || !lies_row_major(output));
  const Layout layout = channels_last ? Layout::channels_last(output.shape) : Layout::row_major(output.shape);
  Problem wanted = problem;
  for (size_t i = 0; i < wanted.inputs.size(); ++i) {
    std::optional<Operand>& input = wanted.inputs[i];
    const bool is_image = i == GroupNorm::x || i == GroupNorm::residual;
    if (input) want(*input, DType::f32, is_image ? layout : Layout::row_major(input->shape));
  }
  want(wanted.outputs[0], DType::f32, layout);
  return staged(problem, wanted,
                std::make_shared<GroupNormKernel>(op, wanted, channels_last, schedule.threads),
                schedule.threads);
}

}  // namespace ridgeline::cpu
