#include "passes/fold_upsampling.h"

#include "knobs/graph_knobs.h"
#include "passes/rewriter.h"

namespace ridgeline::passes {
namespace {

/// Each phase is a launch.
constexpr int64_t most_phases = 9;
/// With fewer multiply-adds than this saved in each, the launches cost more.
constexpr double least_saving_a_phase = 4e8;

/// How many times `resize` repeats each element along `axis`, or 0 if it does anything else.
int64_t repeats_along(Resize resize, const Sizes& from, size_t axis) {
  const auto times = static_cast<int64_t>(resize.scales[axis]);
  if (times < 1 || times > most_phases || resize.sizes[axis] != from[axis] * times ||
      resize.coordinates == Resize::Coordinates::align_corners) {
    return 0;
  }
  const int64_t length = from[axis].typical();
  resize.sizes[axis] = length * times;
  const ResizeTaps taps = resize_taps(resize, axis, length);
  for (int64_t i = 0; i < length * times; ++i) {
    if (taps.count != 1 || taps.indices[i] != i / times) return 0;
  }
  return times;
}

/// The pixels that one phase reads along one axis, counted from its own.
struct Phase {
  int64_t phase, times, pad, taps;

  int64_t pixel_of(int64_t tap) const { return (phase + tap + pad * (times - 1)) / times - pad; }
  int64_t first() const { return pixel_of(0); }
  int64_t last() const { return pixel_of(taps - 1); }
};

class Folder {
 public:
  Folder(Rewriter& graph, const Node& node, const Node& resize, Shape times)
      : graph_(graph), node_(node), x_(resize.inputs[0]), times_(std::move(times)), sources_(node.sources) {
    add_sources(sources_, resize.sources);
  }

  /// All phases along `axis` and those after it.
  ValueId fold(size_t axis, Conv conv, ValueId w) {
    if (axis == times_.size())
      return graph_.emit(std::move(conv), {x_, w, node_.input(Conv::bias)}, sources_);
    if (times_[axis] == 1) return fold(axis + 1, std::move(conv), w);
    const int64_t pad = conv.pads_begin[axis], taps = graph_.shape(w)[axis + 2];
    std::vector<ValueId> parts;
    for (int64_t place = 0; place < times_[axis]; ++place) {
      const Phase phase{place, times_[axis], pad, taps};
      conv.pads_begin[axis] = -phase.first();
      conv.pads_end[axis] = phase.last();
      parts.push_back(fold(axis + 1, conv, summed(w, static_cast<int64_t>(axis) + 2, phase)));
    }
    return interleaved(parts, axis);
  }

 private:
  ValueId summed(ValueId w, int64_t dimension, const Phase& phase) {
    std::vector<ValueId> sums(phase.last() - phase.first() + 1, no_value);
    for (int64_t tap = 0; tap < phase.taps; ++tap) {
      const ValueId own = graph_.slice(w, dimension, tap, 1, sources_);
      ValueId& sum = sums[phase.pixel_of(tap) - phase.first()];
      sum = sum == no_value ? own : graph_.emit(Fn::add, {sum, own}, sources_);
    }
    return sums.size() == 1 ? sums[0] : graph_.emit(Concat{dimension}, sums, sources_);
  }

  /// With the channels last, parts that are joined along the next dimension inwards lie as if interleaved.
  ValueId interleaved(const std::vector<ValueId>& parts, size_t axis) {
    const Shape last = channels_last_order(times_.size() + 2);
    Sizes shape = permuted(graph_.shape(parts[0]), last);
    shape[axis + 1] = shape[axis + 1] * std::ssize(parts);
    const ValueId joined = graph_.emit(Concat{last[axis + 2]}, parts, sources_);
    return graph_.transpose(graph_.reshape(graph_.transpose(joined, last, sources_), shape, sources_),
                            inverse_order(last), sources_);
  }

  Rewriter& graph_;
  const Node& node_;
  ValueId x_;
  Shape times_;
  Sources sources_;
};

ValueId fold(Rewriter& graph, const Node& node, const Conv& conv, bool always) {
  const ValueId x = node.inputs[Conv::x], w = node.inputs[Conv::w];
  const Resize* resize = graph.made_by<Resize>(x);
  if (resize == nullptr || resize->mode != Resize::Mode::nearest || graph.users(x) != 1 ||
      !graph.is_constant(w) || node.input(Conv::residual) != no_value || !all_are(conv.strides, 1) ||
      !all_are(conv.dilations, 1)) {
    return no_value;
  }
  const Sizes from = graph.shape(graph.producer(x)->inputs[0]);
  if (resize->scales[0] != 1 || resize->scales[1] != 1) return no_value;
  Shape times;
  double kept = 1;
  for (size_t axis = 0; axis < conv.strides.size(); ++axis) {
    const int64_t taps = graph.shape(w)[axis + 2];
    times.push_back(repeats_along(*resize, from, axis + 2));
    if (times.back() == 0 || conv.pads_begin[axis] + conv.pads_end[axis] != taps - 1) return no_value;
    kept *=
        (1 + static_cast<double>(taps - 1) / static_cast<double>(times.back())) / static_cast<double>(taps);
  }
  const int64_t phases = element_count(times);
  const double work = static_cast<double>(graph.count(node.outputs[0]).typical()) *
                      static_cast<double>(graph.count(w).typical()) /
                      static_cast<double>(std::max<int64_t>(graph.shape(w)[0], 1));
  const bool gains = work * (1 - kept) >= least_saving_a_phase * static_cast<double>(phases);
  if (phases == 1 || phases > most_phases || !(gains || always)) return no_value;
  return Folder(graph, node, *graph.producer(x), times).fold(0, conv, w);
}

}  // namespace

void fold_upsampling(Graph& graph, const Target& target) {
  if (!target.can.folds_upsampling) return;
  Rewriter::sweep(graph, [&](Rewriter& rewriter, const Node& node) {
    const auto* conv = std::get_if<Conv>(&node.op);
    const std::string_view choice = conv != nullptr ? target.get(knobs::fold_upsampling, node) : "off";
    return choice != "off" ? fold(rewriter, node, *conv, choice == "on") : no_value;
  });
}

}  // namespace ridgeline::passes
