// Depthwise convolutions, alone or in a DepthwiseBlock.
//
// A block's expansion is computed a strip of rows at a time, for a group of channels, and is convolved while
// the cache still holds it. It never reaches memory.

#include <cstring>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"
#include "ops/fusions/depthwise_block.h"

namespace ridgeline::cpu {
namespace {

struct DepthwiseGeometry {
  DepthwiseBlock op;
  Shape x, y;
  int64_t taps_down, taps_across;
  bool expands;
  DepthwiseRoutine convolve;
  EpilogueProgram after_expansion, after_convolution;

  /// The input rows that `rows` output rows span, padding included.
  int64_t span(int64_t rows) const {
    return (rows - 1) * op.conv.strides[0] + (taps_down - 1) * op.conv.dilations[0] + 1;
  }
};

DepthwiseGeometry depthwise_geometry(const Problem& problem) {
  const std::optional<DepthwiseBlock> block = DepthwiseBlock::of(problem.op);
  const Conv* conv = block ? &block->conv : std::get_if<Conv>(&problem.op);
  if (conv == nullptr || !suits_depthwise_block(*conv, problem.input(Conv::w)->shape)) {
    throw UserError(
        "it takes only depthwise convolutions in two dimensions, of 16 channels or more, with rows of 3, "
        "5 or 7 taps and a stride of 1 or 2");
  }
  require_plain_floats(problem);
  require_channels_last(problem, {Conv::x, Conv::residual});
  const Operand* expansion = block && block->expansion ? problem.input(DepthwiseBlock::expansion_w) : nullptr;
  if (expansion != nullptr && (!expansion->constant || !is_1x1(plain_1x1({}), expansion->shape)))
    throw UserError("it takes only an expansion by constant 1x1 weights");
  if (!lies_channels_last(problem.outputs.back()))
    throw UserError("it writes means only with the channels last");
  const Shape& w = problem.input(Conv::w)->shape;
  return {block.value_or(DepthwiseBlock{*conv}),
          problem.input(Conv::x)->shape,
          problem.outputs[0].shape,
          w[2],
          w[3],
          expansion != nullptr,
          depthwise_routine(w[3], conv->strides[1]),
          EpilogueProgram(expansion != nullptr ? *block->expansion : Pointwise()),
          EpilogueProgram(conv->epilogue)};
}

class DepthwiseKernel final : public HostKernel {
 public:
  DepthwiseKernel(DepthwiseGeometry geometry, int64_t strip_kib, int threads)
      : g_(std::move(geometry)), channels_(g_.y[1]), panels_(g_.x[1], channels_), threads_(threads) {
    const int64_t strip_floats = strip_kib * 1024 / int64_t{sizeof(float)};
    const int64_t panel_row = g_.x[3] * panels_.width();
    // The last panel joins the one before if it is too narrow to stand alone.
    const int64_t whole_panels = ceil_div(channels_ - lanes + 1, panels_.width());
    int64_t groups = 1;
    if (g_.expands) {
      // Each strip moves or repeats the rows that it shares with the last, so it should have several of its
      // own.
      const int64_t fitting = strip_floats / (std::min(g_.span(8), g_.x[2]) * panel_row);
      groups = ceil_div(whole_panels, std::max<int64_t>(fitting, 1));
      // For the same reason, threads share a short image by its channels rather than its rows.
      if (g_.span(1) * 4 * threads > g_.x[0] * g_.x[2]) groups = round_up(groups, ceil_div(threads, g_.x[0]));
      groups = std::min(groups, whole_panels);
    }
    int64_t widest = 0;
    for (int64_t i = 0; i < groups; ++i) {
      const int64_t begin = whole_panels * i / groups;
      const int64_t end = i + 1 < groups ? whole_panels * (i + 1) / groups : panels_.count();
      groups_.push_back({begin, end});
      widest = std::max(widest, end - begin);
    }
    if (!g_.expands) return;
    strip_rows_ = std::min(std::max(strip_floats / (widest * panel_row), g_.span(1)), g_.x[2]);
    strip_floats_ = round_up(strip_rows_ * widest * panel_row, lanes);
  }

  int64_t workspace_bytes() const override {
    return threads_ * (strip_floats_ + total_floats()) * int64_t{sizeof(float)};
  }

  std::string packing(size_t input) const override {
    if (input == Conv::w) return "channels last";
    return input == DepthwiseBlock::expansion_w ? panels_.name() + " from columns" : "";
  }
  Tensor pack(size_t input, const Tensor& constant) const override {
    const float* from = constant.elements<float>().data();
    const int64_t taps = g_.taps_down * g_.taps_across;
    Tensor packed = zero_floats(input == Conv::w ? taps * channels_ : panels_.floats());
    float* to = packed.elements<float>().data();
    if (input != Conv::w) {
      panels_.pack(to, from, 1, panels_.depth());
      return packed;
    }
    for (int64_t i = 0; i < taps * channels_; ++i) to[i % taps * channels_ + i / taps] = from[i];
    return packed;
  }

  void run(const Arguments& arguments) const override {
    auto* totals = static_cast<float*>(arguments.workspace);
    std::fill_n(totals, threads_ * total_floats(), 0.F);
    const int64_t height = g_.y[2], groups = std::ssize(groups_);
    parallel_ranges(threads_, g_.x[0] * groups * height, [&](int64_t begin, int64_t end, int thread) {
      for (int64_t count = 0; begin < end; begin += count) {
        count = std::min(end - begin, height - begin % height);
        convolve(
            arguments, {begin / height / groups, groups_[begin / height % groups], begin % height, count},
            totals + threads_ * total_floats() + thread * strip_floats_, totals + thread * total_floats());
      }
    });
    if (!g_.op.keep_means) return;
    auto* means = static_cast<float*>(arguments.outputs[1]);
    const auto pixels = static_cast<float>(height * g_.y[3]);
    for (int64_t i = 0; i < g_.x[0] * channels_; ++i) {
      for (int thread = 1; thread < threads_; ++thread) totals[i] += totals[thread * total_floats() + i];
      means[i] = totals[i] / pixels;
    }
  }

 private:
  /// Of panels.
  struct Group {
    int64_t begin, end;
  };
  struct Task {
    int64_t item;
    Group group;
    int64_t first_row, rows;
  };

  int64_t total_floats() const { return g_.op.keep_means ? round_up(g_.x[0] * channels_, lanes) : 0; }
  int64_t top_of(int64_t row) const { return row * g_.op.conv.strides[0] - g_.op.conv.pads_begin[0]; }

  /// The input rows from `begin` to `end`, expanded.
  void expand(const Arguments& arguments, const Task& task, int64_t begin, int64_t end, float* to,
              int64_t pixel_floats) const {
    const int64_t inputs = g_.x[1];
    panels_.multiply({.c = to,
                      .a = floats_of(arguments, Conv::x) + (task.item * g_.x[2] + begin) * g_.x[3] * inputs,
                      .panel = floats_of(arguments, DepthwiseBlock::expansion_w),
                      .rows = (end - begin) * g_.x[3],
                      .c_stride = pixel_floats,
                      .a_stride = inputs,
                      .bias = shifted(floats_of(arguments, DepthwiseBlock::expansion_bias),
                                      panels_.first_column(task.group.begin)),
                      .activation = g_.after_expansion.finish()},
                     task.group.begin, task.group.end);
  }

  void convolve(const Arguments& arguments, const Task& task, float* strip, float* totals) const {
    const Conv& conv = g_.op.conv;
    const int64_t column = panels_.first_column(task.group.begin);
    const int64_t channels = panels_.first_column(task.group.end) - column;
    const int64_t pixel_floats =
        g_.expands ? (task.group.end - task.group.begin) * panels_.width() : channels_;
    const int64_t row_floats = g_.x[3] * pixel_floats, height = g_.x[2];
    const int64_t last_needed = std::min(top_of(task.first_row) + g_.span(task.rows), height);
    // The input rows that are at hand, and where the first of them lies.
    int64_t held_begin = 0, held_end = g_.expands ? 0 : height;
    const float* held = g_.expands ? strip : floats_of(arguments, Conv::x) + task.item * height * row_floats;

    for (int64_t row = task.first_row; row < task.first_row + task.rows; ++row) {
      const int64_t top = top_of(row);
      const int64_t begin = std::clamp<int64_t>(top, 0, height);
      const int64_t end = std::clamp<int64_t>(top + g_.span(1), 0, height);
      if (end > held_end && begin < end) {
        const int64_t kept = std::max<int64_t>(held_end - begin, 0);
        if (kept > 0)
          std::memmove(strip, strip + (begin - held_begin) * row_floats, kept * row_floats * sizeof(float));
        held_begin = begin;
        held_end = std::min(begin + strip_rows_, last_needed);
        expand(arguments, task, begin + kept, held_end, strip + kept * row_floats, pixel_floats);
      }
      const int64_t first_tap = top < 0 ? ceil_div(-top, conv.dilations[0]) : 0;
      const int64_t tap_rows = begin < end ? ceil_div(end - top, conv.dilations[0]) - first_tap : 0;
      const int64_t corner = (task.item * g_.y[2] + row) * g_.y[3] * channels_ + column;
      g_.convolve({.out = static_cast<float*>(arguments.outputs[0]) + corner,
                   .residual = shifted(floats_of(arguments, Conv::residual), corner),
                   .bias = shifted(floats_of(arguments, Conv::bias), column),
                   .totals = g_.op.keep_means ? totals + task.item * channels_ + column : nullptr,
                   .x = held + (top + first_tap * conv.dilations[0] - held_begin) * row_floats,
                   .weights = floats_of(arguments, Conv::w) + first_tap * g_.taps_across * channels_ + column,
                   .tap_rows = tap_rows,
                   .tap_row_stride = conv.dilations[0] * row_floats,
                   .channels = channels,
                   .x_stride = pixel_floats,
                   .out_stride = channels_,
                   .input_width = g_.x[3],
                   .output_width = g_.y[3],
                   .pad = conv.pads_begin[1],
                   .dilation = conv.dilations[1],
                   .activation = g_.after_convolution.finish(),
                   .x_ahead = g_.expands ? 0 : conv.strides[0] * row_floats,
                   .out_ahead = g_.y[3] * channels_});
    }
  }

  DepthwiseGeometry g_;
  int64_t channels_;
  /// The expansion's weights. Without one they only divide the channels.
  Panels panels_;
  int threads_;
  std::vector<Group> groups_;
  int64_t strip_rows_ = 0, strip_floats_ = 0;
};

std::vector<Settings> depthwise_settings(const Problem& problem, const LayerKnobs& knobs, Depth depth) {
  const bool expands = depthwise_geometry(problem).expands;
  if (std::holds_alternative<Conv>(problem.op))
    require_chosen(problem, knobs, knobs::cpu_depthwise_provider, depth);
  if (!expands) return {{}};
  return distinct({{"strip", *knobs.number(knobs::cpu_strip)}},
                  {{{"strip", 32}}, {{"strip", 128}}, {{"strip", 512}}});
}

KernelPointer make_depthwise(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold", "strip"});
  return std::make_shared<DepthwiseKernel>(depthwise_geometry(problem),
                                           checked_setting(tactic, "strip", 256, 1, 65536), threads);
}

}  // namespace

const Algorithm depthwise_algorithm{
    "depthwise", [](const Tactic&) { return "rows of pixels in registers, from strips in the cache"; },
    depthwise_settings, make_depthwise};

}  // namespace ridgeline::cpu
