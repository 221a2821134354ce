// A convolution of row-major images, for channels that are too few to fill a vector. Vectors run along the
// pixels instead.
//
// A patch of each channel is copied with its padding, and with each phase of the strides as a plane of its
// own. Every tap is then a fixed offset from an output's place, so a patch's rows are computed as one long
// line.

#include <array>

#include "backends/cpu/abilities.h"
#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// One spatial dimension.
struct PatchAxis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad = 0;
  /// The most outputs in a patch.
  int64_t side = 1;

  int64_t halo() const { return (taps - 1) * dilation / stride; }
  int64_t phases() const { return std::min(stride, (taps - 1) * dilation + 1); }
  int64_t patches() const { return ceil_div(output, side); }
  Range outputs_of(int64_t patch) const { return {patch * side, std::min((patch + 1) * side, output)}; }
  /// Those of `count` inputs, a stride apart from `first` on, that lie inside the image.
  Range inside(int64_t first, int64_t count) const {
    const int64_t begin = std::min(count, first < 0 ? ceil_div(-first, stride) : 0);
    return {begin, std::clamp(first < input ? ceil_div(input - first, stride) : 0, begin, count)};
  }
  void take_at_most(int64_t most) { side = ceil_div(output, ceil_div(output, std::max<int64_t>(most, 1))); }
};

class PlanesKernel final : public HostKernel {
 public:
  PlanesKernel(const Conv& op, const Problem& problem, int threads)
      : groups_(op.groups),
        inputs_(problem.input(Conv::w)->shape[1]),
        outputs_(problem.outputs[0].shape[1] / groups_),
        stacks_(problem.outputs[0].shape[0] * groups_),
        epilogue_(op.epilogue),
        threads_(threads) {
    const Shape &x = problem.input(Conv::x)->shape, &w = problem.input(Conv::w)->shape;
    // Vectors lie along the last axis, so one that changes nothing is left out.
    for (size_t i = x.size() - 2, slot = axes_.size(); i-- > 0;) {
      const PatchAxis axis{x[i + 2],        problem.outputs[0].shape[i + 2],
                           w[i + 2],        op.strides[i],
                           op.dilations[i], op.pads_begin[i]};
      if (axis.input * axis.output * axis.taps > 1 || axis.pad > 0) axes_[--slot] = axis;
    }
    size_patches();
    const auto& [front, down, across] = axes_;
    for (int64_t slice = 0; slice < inputs_ * front.taps; ++slice) {
      for (int64_t y = 0; y < down.taps * down.dilation; y += down.dilation) {
        for (int64_t x_at = 0; x_at < across.taps * across.dilation; x_at += across.dilation) {
          const int64_t plane =
              (slice * down.phases() + y % down.stride) * across.phases() + x_at % across.stride;
          offsets_.push_back(plane * plane_floats() + y / down.stride * pitch() + x_at / across.stride);
        }
      }
    }
  }

  int64_t workspace_bytes() const override { return threads_ * thread_floats() * int64_t{sizeof(float)}; }

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, patches(), [&](int64_t begin, int64_t end, int thread) {
      float* const staged = static_cast<float*>(arguments.workspace) + thread * thread_floats();
      // The sums that are dropped read places that no patch fills. Subnormal numbers there would be slow.
      std::fill_n(staged, staged_floats(), 0.F);
      for (int64_t patch = begin; patch < end; ++patch) convolve(arguments, patch, staged);
    });
  }

 private:
  int64_t pitch() const { return axes_[2].side + axes_[2].halo(); }
  int64_t planes() const { return inputs_ * axes_[0].taps * axes_[1].phases() * axes_[2].phases(); }
  int64_t plane_floats() const { return round_up((axes_[1].side + axes_[1].halo()) * pitch(), lanes); }
  int64_t staged_floats() const { return planes() * plane_floats() + PlaneProduct::overrun; }
  int64_t thread_floats() const {
    return staged_floats() +
           PlaneProduct{.rows = axes_[1].side, .columns = axes_[2].side, .pitch = pitch()}.scratch_floats();
  }
  int64_t patches() const { return stacks_ * axes_[0].output * axes_[1].patches() * axes_[2].patches(); }

  /// Patches stay in the cache, unless their halos would then outweigh them. Each thread gets a few.
  void size_patches() {
    auto& [front, down, across] = axes_;
    const int64_t places =
        second_cache_floats / 4 / (planes() + std::min(outputs_, PlaneProduct::most_outputs));
    across.take_at_most(std::max(
        {places / std::min(down.output, 1 + 4 * down.halo()), 4 * across.halo(), 2 * PlaneProduct::overrun}));
    down.take_at_most(std::max(places / pitch(), 4 * down.halo()));
    for (PatchAxis* axis : {&down, &across}) {
      while (threads_ > 1 && patches() < 4 * threads_ && axis->side > 1 &&
             down.side * across.side > 2 * PlaneProduct::overrun)
        axis->take_at_most(ceil_div(axis->side, 2));
    }
  }

  /// Fills a plane from `image`, whose corner at `top` and `left` may lie outside it. Null is all padding.
  void stage(float* to, const float* image, int64_t top, int64_t left, int64_t rows, int64_t columns) const {
    const auto& [front, down, across] = axes_;
    const Range downs = image != nullptr ? down.inside(top, rows) : Range{},
                acrosses = across.inside(left, columns);
    for (int64_t r = 0; r < rows; ++r, to += pitch()) {
      const auto [begin, end] = r >= downs.begin && r < downs.end ? acrosses : Range{};
      std::fill(to, to + begin, 0.F);
      std::fill(to + end, to + columns, 0.F);
      if (begin == end) continue;
      const float* from = image + (top + r * down.stride) * across.input + left + begin * across.stride;
      if (across.stride == 1) {
        std::copy_n(from, end - begin, to + begin);
      } else {
        for (int64_t c = begin; c < end; ++c, from += across.stride) to[c] = *from;
      }
    }
  }

  void convolve(const Arguments& arguments, int64_t patch, float* staged) const {
    const auto& [front, down, across] = axes_;
    const auto take = [&](int64_t count) { return std::exchange(patch, patch / count) % count; };
    const Range columns = across.outputs_of(take(across.patches())),
                rows = down.outputs_of(take(down.patches()));
    const int64_t z = take(front.output), stack = patch, height = rows.end - rows.begin,
                  width = columns.end - columns.begin;
    for (int64_t plane = 0; plane < planes(); ++plane) {
      const int64_t line = plane / across.phases(), slice = line / down.phases();
      const int64_t depth = z * front.stride - front.pad + slice % front.taps * front.dilation;
      const int64_t image = (stack * inputs_ + slice / front.taps) * front.input + depth;
      stage(staged + plane * plane_floats(),
            depth >= 0 && depth < front.input
                ? floats_of(arguments, Conv::x) + image * down.input * across.input
                : nullptr,
            rows.begin * down.stride - down.pad + line % down.phases(),
            columns.begin * across.stride - across.pad + plane % across.phases(), height + down.halo(),
            width + across.halo());
    }
    const int64_t channel = stack % groups_ * outputs_;
    const int64_t first =
        ((stack * outputs_ * front.output + z) * down.output + rows.begin) * across.output + columns.begin;
    multiply_planes({.out = static_cast<float*>(arguments.outputs[0]) + first,
                     .residual = shifted(floats_of(arguments, Conv::residual), first),
                     .bias = shifted(floats_of(arguments, Conv::bias), channel),
                     .weights = floats_of(arguments, Conv::w) + channel * std::ssize(offsets_),
                     .x = staged,
                     .offsets = offsets_,
                     .scratch = staged + staged_floats(),
                     .outputs = outputs_,
                     .rows = height,
                     .columns = width,
                     .pitch = pitch(),
                     .row_stride = across.output,
                     .plane_stride = front.output * down.output * across.output,
                     .activation = epilogue_.finish()});
  }

  /// The channels are those of one group, and a stack is one group of one item.
  int64_t groups_, inputs_, outputs_, stacks_;
  EpilogueProgram epilogue_;
  int threads_;
  std::array<PatchAxis, 3> axes_;
  /// For each weight of an output, where its inputs start among the staged planes.
  Shape offsets_;
};

const Conv& planes_op(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  if (conv == nullptr) throw UserError("it takes only convolutions");
  require_all_of(DType::f32, problem);
  if (problem.outputs[0].shape[1] / conv->groups >= thin_channels)
    throw UserError("it takes only a few outputs in each group");
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input && !lies_row_major(*input)) throw UserError("it takes only row-major operands");
  }
  if (!lies_row_major(problem.outputs[0])) throw UserError("it takes only row-major operands");
  return *conv;
}

std::vector<Settings> planes_settings(const Problem& problem, const LayerKnobs& /*knobs*/, Depth depth) {
  planes_op(problem);
  const Operand &x = *problem.input(Conv::x), &y = problem.outputs[0];
  const auto pixels = [](const Operand& image) {
    return element_count(image.shape) / (image.shape[0] * image.shape[1]);
  };
  // A lone pixel does not show whether a layer with open sizes is row-major.
  const bool is_small = y.open >> 2 != 0 ? std::min(pixels(x), pixels(y)) == 1 : pixels(y) < lanes;
  if (depth == Depth::likely && is_small) throw UserError("its images are smaller than a vector");
  return {Settings()};
}

KernelPointer make_planes(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold"});
  return std::make_shared<PlanesKernel>(planes_op(problem), problem, threads);
}

}  // namespace

const Algorithm planes_algorithm{"planes",
                                 [](const Tactic&) { return "vectors along the pixels of each channel"; },
                                 planes_settings, make_planes};

}  // namespace ridgeline::cpu
