// Any convolution, as a matmul whose rows are the output's pixels and whose depth is the taps and channels.
//
// The input is read where it lies. Each line of the output is cut into runs of pixels that have the same taps
// inside the image, so the padding is neither stored nor multiplied.

#include <fmt/format.h>

#include <array>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"

namespace ridgeline::cpu {
namespace {

/// One spatial dimension.
struct WindowAxis {
  int64_t input = 1, output = 1, taps = 1, stride = 1, dilation = 1, pad = 0;
  /// The floats from one input pixel to the next.
  int64_t step = 0;

  int64_t start(int64_t pixel) const { return pixel * stride - pad; }

  /// The taps of output `pixel` that fall inside the input.
  Range inside(int64_t pixel) const {
    const int64_t at = start(pixel);
    const int64_t begin = at < 0 ? std::min(taps, ceil_div(-at, dilation)) : 0;
    if (at + (taps - 1) * dilation < input) return {begin, taps};
    return {begin, std::max(begin, ceil_div(input - at, dilation))};
  }

  /// The first output after `pixel` for which `inside` may give other than `own`.
  int64_t next_change(int64_t pixel, Range own) const {
    const auto reaches = [&](int64_t tap, int64_t edge) {
      return ceil_div(edge + pad - tap * dilation, stride);
    };
    int64_t next = output;
    if (own.begin > 0) next = std::min(next, reaches(own.begin - 1, 0));
    if (own.end > own.begin) next = std::min(next, reaches(own.end - 1, input));
    return std::max(next, pixel + 1);
  }
};

/// Neighbours in a line of the output that have the same taps inside the image.
struct PixelRun {
  /// Counted through the whole batch.
  int64_t first, pixels;
  /// Of the first pixel's first tap, which may lie in the padding.
  int64_t offset;
  std::array<Range, 3> taps;
  /// Whether they are instead neighbours in a column, as those at a line's ends can be.
  bool downward = false;
};

/// Whether it has groups that each give as many channels as they take, and of which a vector holds several.
bool has_narrow_groups(const Problem& problem) {
  const Shape& w = problem.input(Conv::w)->shape;
  const int64_t groups = std::get<Conv>(problem.op).groups;
  return groups > 1 && w[0] == groups * w[1] && panel_routines().vector_floats / 2 % w[1] == 0;
}

/// Whether its vectors are best filled with a group's inputs.
bool has_few_outputs(const Problem& problem) {
  const Shape& w = problem.input(Conv::w)->shape;
  const int64_t outputs = w[0] / std::get<Conv>(problem.op).groups;
  return outputs <= 4 && w[1] >= 4 * outputs;
}

class DirectKernel final : public HostKernel {
 public:
  DirectKernel(const Conv& op, const Problem& problem, int64_t chunk, int threads)
      : groups_(op.groups),
        inputs_(problem.input(Conv::w)->shape[1]),
        outputs_(problem.outputs[0].shape[1] / groups_),
        taps_(element_count(problem.input(Conv::w)->shape) / (groups_ * outputs_ * inputs_)),
        pixels_(element_count(problem.outputs[0].shape) / (groups_ * outputs_)),
        form_(has_narrow_groups(problem) ? Form::channels
              : has_few_outputs(problem) ? Form::columns
                                         : Form::panels),
        panels_(taps_ * inputs_, outputs_),
        epilogue_(op.epilogue),
        packed_(problem.input(Conv::w)->constant),
        chunk_(chunk),
        threads_(threads),
        column_teams_(panels_.column_teams(pixels_, threads)) {
    const Shape& x = problem.input(Conv::x)->shape;
    item_floats_ = x[1];
    // Runs lie along the last axis, so one that changes nothing is left out.
    for (size_t i = x.size() - 2, slot = axes_.size(); i-- > 0; item_floats_ *= x[i + 2]) {
      const WindowAxis axis{x[i + 2],
                            problem.outputs[0].shape[i + 2],
                            problem.input(Conv::w)->shape[i + 2],
                            op.strides[i],
                            op.dilations[i],
                            op.pads_begin[i],
                            item_floats_};
      if (axis.input * axis.output * axis.taps > 1 || axis.pad > 0) axes_[--slot] = axis;
    }
    constexpr int64_t lead_pixels = 24;
    lead_ = lead_pixels * axes_[2].stride * axes_[2].step;
    for (const WindowAxis& axis : axes_) lead_ += (axis.taps - 1) * axis.dilation * axis.step;
  }

  int64_t workspace_bytes() const override {
    return threads_ * segment_bytes() + (packed_ ? 0 : weight_floats() * int64_t{sizeof(float)});
  }

  std::string packing(size_t input) const override {
    if (input != Conv::w || !packed_) return "";
    if (form_ == Form::channels) return fmt::format("channels last, crossed in groups of {}", inputs_);
    return fmt::format("{} groups of {} taps as {}", groups_, taps_,
                       form_ == Form::columns ? "columns" : panels_.name());
  }
  Tensor pack(size_t /*input*/, const Tensor& constant) const override {
    Tensor packed(DType::f32, {weight_floats()});
    pack_into(packed.elements<float>().data(), constant.elements<float>().data());
    return packed;
  }

  void run(const Arguments& arguments) const override {
    auto* workspace = static_cast<std::byte*>(arguments.workspace);
    const float* weights = floats_of(arguments, Conv::w);
    if (!packed_) {
      auto* own = reinterpret_cast<float*>(workspace + threads_ * segment_bytes());
      pack_into(own, weights);
      weights = own;
    }
    in_teams(threads_, column_teams_, pixels_, panels_.count(), [&](Range pixels, Range panels, int thread) {
      auto* segments = reinterpret_cast<Segment*>(workspace + thread * segment_bytes());
      std::array<PixelRun, most_runs> runs;
      while (pixels.begin < pixels.end) {
        const int64_t left = pixels.end - pixels.begin;
        const int64_t end = pixels.begin + ceil_div(left, ceil_div(left, chunk_));
        size_t count = 0;
        while (count < most_runs && pixels.begin < end) {
          const PixelRun run = run_at(pixels.begin, end);
          pixels.begin += run.pixels;
          if (run.pixels > 1 || !joins_column({runs.data(), count}, run)) runs[count++] = run;
        }
        convolve(arguments, weights, {runs.data(), count}, panels, segments);
      }
    });
  }

 private:
  /// What the vectors run along: a group's outputs, its inputs, or the groups.
  enum class Form : uint8_t { panels, columns, channels };
  static constexpr size_t most_runs = 64;

  int64_t segment_bytes() const { return round_up(taps_ * int64_t{sizeof(Segment)}, 256); }
  int64_t group_floats() const {
    return form_ == Form::panels ? panels_.floats() : outputs_ * panels_.depth();
  }
  int64_t weight_floats() const { return groups_ * group_floats(); }

  /// The depth runs through the channels of one tap, and then those of the next.
  void pack_into(float* to, const float* from) const {
    std::fill_n(to, weight_floats(), 0.F);
    const int64_t depth = panels_.depth();
    for (int64_t group = 0; group < groups_; ++group, from += outputs_ * depth) {
      const auto row_of = [&](int64_t k) { return from + k % inputs_ * taps_ + k / inputs_; };
      float* own = to + group * group_floats();
      if (form_ == Form::panels) {
        panels_.pack_rows(own, row_of, depth);
        continue;
      }
      for (int64_t n = 0; n < outputs_; ++n) {
        for (int64_t k = 0; k < depth; ++k)
          (form_ == Form::columns
               ? own[n * depth + k]
               : to[((k - k % inputs_ + (k % inputs_ ^ n)) * groups_ + group) * inputs_ + k % inputs_]) =
              row_of(k)[n * depth];
      }
    }
  }

  /// The run that starts at `pixel`, as far as `end`.
  PixelRun run_at(int64_t pixel, int64_t end) const {
    PixelRun run{.first = pixel, .offset = 0};
    int64_t rest = pixel;
    for (size_t i = axes_.size(); i-- > 0; rest /= axes_[i].output) {
      const int64_t at = rest % axes_[i].output;
      run.taps[i] = axes_[i].inside(at);
      run.offset += axes_[i].start(at) * axes_[i].step;
      if (i + 1 == axes_.size())
        run.pixels = std::min(end - pixel, axes_[i].next_change(at, run.taps[i]) - at);
    }
    run.offset += rest * item_floats_;
    return run;
  }

  /// Adds a lone pixel to the run that ends just above it, if there is one with its taps.
  bool joins_column(std::span<PixelRun> runs, const PixelRun& lone) const {
    for (PixelRun& run : runs) {
      if ((run.downward || run.pixels == 1) && lone.first == run.first + run.pixels * axes_[2].output &&
          lone.offset == run.offset + run.pixels * axes_[1].stride * axes_[1].step && lone.taps == run.taps) {
        ++run.pixels;
        run.downward = true;
        return true;
      }
    }
    return false;
  }

  /// `block`, whose depth starts at `top`, for the pixels of `run`. Its segments are written to `segments`.
  PanelProduct for_run(PanelProduct block, int64_t top, const PixelRun& run, Segment* segments) const {
    const auto& [front, down, across] = axes_;
    const auto& [fronts, downs, acrosses] = run.taps;
    // Taps that are neighbours in memory are one segment.
    const bool joined = across.dilation * across.step == inputs_ && form_ != Form::channels;
    const int64_t together = joined ? acrosses.end - acrosses.begin : 1, bottom = top + block.depth;
    size_t count = 0;
    block.depth = 0;
    for (int64_t i = fronts.begin; i < fronts.end; ++i) {
      for (int64_t j = downs.begin; j < downs.end; ++j) {
        const int64_t line = run.offset + i * front.dilation * front.step + j * down.dilation * down.step;
        for (int64_t tap = acrosses.begin; tap < acrosses.end; tap += together) {
          const int64_t first = ((i * down.taps + j) * across.taps + tap) * inputs_;
          const int64_t begin = std::max(first, top), end = std::min(first + together * inputs_, bottom);
          if (begin >= end) continue;
          segments[count++] = {line + tap * across.dilation * across.step + begin - first, begin - top,
                               end - begin};
          block.depth += end - begin;
        }
      }
    }
    block.segments = {segments, count};
    block.rows = run.pixels;
    block.c += run.first * block.c_stride;
    block.addend = shifted(block.addend, run.first * block.c_stride);
    if (run.downward) {
      block.a_stride = down.stride * down.step;
      block.c_stride *= across.output;
    }
    return block;
  }

  void convolve(const Arguments& arguments, const float* weights, std::span<const PixelRun> runs,
                Range panels, Segment* segments) const {
    const bool at_once = form_ == Form::channels;
    int64_t pixels = 0;
    for (const PixelRun& run : runs) pixels += run.pixels;
    for (int64_t group = 0; group < (at_once ? 1 : groups_); ++group) {
      const int64_t column = group * outputs_ + panels_.first_column(panels.begin);
      const PanelProduct whole{.c = static_cast<float*>(arguments.outputs[0]) + column,
                               .a = floats_of(arguments, Conv::x) + group * inputs_,
                               .panel = weights + group * group_floats(),
                               .columns = at_once ? groups_ * outputs_ : outputs_,
                               .depth = panels_.depth(),
                               .c_stride = groups_ * outputs_,
                               .a_stride = axes_[2].stride * axes_[2].step,
                               .bias = shifted(floats_of(arguments, Conv::bias), column),
                               .addend = shifted(floats_of(arguments, Conv::residual), column),
                               .activation = epilogue_.finish(),
                               .fetches_c = streams_ && panels_.depth() >= 32,
                               .panel_stride = at_once                  ? groups_ * outputs_
                                               : form_ == Form::columns ? panels_.depth()
                                                                        : 0};
      if (form_ != Form::panels) {
        for (const PixelRun& run : runs) {
          const PanelProduct product = for_run(whole, 0, run, segments);
          at_once ? routines_.multiply_groups(product, inputs_) : routines_.multiply_columns(product);
        }
        continue;
      }
      panels_.each_block(whole, panels.begin, panels.end,
                         [&](PanelProduct block, int64_t top, int64_t panel) {
                           // The runs share out the prefetching: of the next block, or if that is at hand, of
                           // their own inputs.
                           const int64_t each = !streams_ ? ceil_div(block.ahead_floats, pixels)
                                                : top == 0 && panel == panels.begin ? block.a_stride
                                                                                    : 0;
                           for (const PixelRun& run : runs) {
                             if (streams_) block.ahead = block.a + run.offset + lead_;
                             block.ahead_floats = each * run.pixels;
                             routines_.multiply(for_run(block, top, run, segments));
                             block.ahead += block.ahead_floats;
                           }
                         });
    }
  }

  const PanelRoutines& routines_ = panel_routines();
  /// The channels are those of one group, and the pixels those of the whole output.
  int64_t groups_, inputs_, outputs_, taps_, pixels_;
  Form form_;
  Panels panels_;
  EpilogueProgram epilogue_;
  bool packed_;
  /// The most pixels that meet all the weights together.
  int64_t chunk_;
  int threads_;
  int64_t column_teams_;
  std::array<WindowAxis, 3> axes_;
  int64_t item_floats_;
  /// Whether the weights stay in the cache while the images stream past. The inputs are then prefetched,
  /// `lead_` floats after those of a pixel's first tap.
  bool streams_ = weight_floats() <= second_cache_floats && pixels_ > 2 * threads_* chunk_;
  int64_t lead_;
};

const Conv& direct_op(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  if (conv == nullptr) throw UserError("it takes only convolutions");
  require_all_of(DType::f32, problem);
  return *conv;
}

std::vector<Settings> direct_settings(const Problem& problem, const LayerKnobs& knobs, Depth /*depth*/) {
  direct_op(problem);
  return distinct({{"rows", *knobs.number(knobs::cpu_matmul_rows)}}, {{{"rows", 384}}, {{"rows", 48}}});
}

/// oneDNN fills a vector with one group's outputs, however few those are. It also takes a stem's few channels
/// a tap at a time, and a dilated depthwise layer mostly on a padded copy.
Standing direct_standing(const Problem& problem) {
  const Conv& op = std::get<Conv>(problem.op);
  const Shape& w = problem.input(Conv::w)->shape;
  const bool is_stem = op.groups == 1 && w[1] <= 4 && w[0] >= 32;
  const int64_t outputs = w[0] / op.groups;
  const bool is_ragged = op.groups > 1 && outputs > 8 && outputs < 16;
  const bool leads = suits_stand_in(problem) || is_stem || is_ragged ||
                     (has_narrow_groups(problem) && (w[1] > 1 || element_count(op.dilations) > 1)) ||
                     (has_few_outputs(problem) && w[1] >= panel_routines().vector_floats);
  return leads ? Standing::ahead : op.groups > 1 || w[0] % lanes != 0 ? Standing::beside : Standing::behind;
}

KernelPointer make_direct(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold", "rows"});
  const Conv& op = direct_op(problem);
  const auto make = [&](const Problem& form) {
    return std::make_shared<DirectKernel>(op, form, checked_setting(tactic, "rows", 144, 1, 4096), threads);
  };
  const auto is_image = [](size_t input) { return input == Conv::x || input == Conv::residual; };
  bool suits = lies_channels_last(problem.outputs[0]);
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    if (const Operand* input = problem.input(i))
      suits = suits && (is_image(i) ? lies_channels_last(*input) : lies_row_major(*input));
  }
  if (suits) return make(problem);
  Problem wanted = problem;
  want(wanted.outputs[0], DType::f32, Layout::channels_last(wanted.outputs[0].shape));
  for (size_t i = 0; i < wanted.inputs.size(); ++i) {
    if (std::optional<Operand>& input = wanted.inputs[i])
      want(*input, DType::f32, (is_image(i) ? Layout::channels_last : Layout::row_major)(input->shape));
  }
  return staged(problem, wanted, make(wanted), threads);
}

}  // namespace

const Algorithm direct_algorithm{"direct", [](const Tactic&) { return "implicit GEMM on packed weights"; },
                                 direct_settings, make_direct, direct_standing};

}  // namespace ridgeline::cpu
