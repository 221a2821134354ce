#include "passes/place_concats.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <utility>

#include "ops/fusions/fused_gemm.h"
#include "passes/match.h"

namespace ridgeline::passes {
namespace {

/// Fast kernels want their operands, and each pixel of those, on such a boundary.
constexpr int64_t alignment = 16;

/// Where a value is to lie.
struct Place {
  ValueId storage;
  Size offset;
  BasicLayout<Sizes> layout;
};

class Placer {
 public:
  Placer(Graph& graph, const Target& target) : graph_(graph), target_(target), uses_(graph.values.size()) {
    for (const Port& port : graph.outputs) uses_[graph.storage_of(port.value)].is_port = true;
    size_t segment = 0;
    for (const Node& node : graph.nodes) {
      for (const ValueId id : node.inputs) {
        if (id != no_value) uses_[id].readers.push_back(&node);
      }
      for (const ValueId id : node.outputs) {
        uses_[id].writer = &node;
        uses_[id].segment = segment;
        if (graph[id].storage != no_value) uses_[graph[id].storage].views.push_back(id);
      }
      if (is_control(node.op)) ++segment;
    }
  }

  /// The last comes first, since it may hold the others, or all of their parts.
  void run() {
    for (Node& node : std::views::reverse(graph_.nodes)) {
      auto* concat = std::get_if<Concat>(&node.op);
      if (concat == nullptr || concat->in_place || target_.get(knobs::concat_views, node) == "off") continue;
      concat->in_place = join_parts(node) || move_parts(node);
    }
    for (Node& node : std::exchange(graph_.nodes, {})) {
      if (const auto copy = copies_.find(node.outputs[0]); copy != copies_.end())
        graph_.nodes.push_back(copy->second);
      graph_.nodes.push_back(std::move(node));
    }
  }

 private:
  struct Uses {
    const Node* writer = nullptr;
    /// The writer's. Before that, the size of a whole may not be known.
    size_t segment = 0;
    std::vector<const Node*> readers;
    std::vector<ValueId> views;
    bool is_port = false;
  };

  bool is_aligned(ValueId id, const Size& elements) const {
    return elements * static_cast<int64_t>(size_of(graph_[id].type)) % alignment == 0;
  }

  /// Where each part belongs, if the first does at `first`.
  std::vector<Place> places_of(const Node& concat, Place first) const {
    const int64_t axis = std::get<Concat>(concat.op).axis;
    std::vector<Place> places;
    for (const ValueId id : concat.inputs) {
      places.push_back(first);
      first.offset += graph_[id].shape[axis] * first.layout.strides[axis];
    }
    return places;
  }

  Place place_of(ValueId id) const { return {graph_.storage_of(id), graph_[id].offset, graph_[id].layout}; }

  /// Whether a fast kernel can read or write `id` with gaps between its pixels.
  bool takes_gaps(const Node& node, ValueId id) const {
    // A fused GEMM's branches take any strides.
    if (FusedGemm::of(node.op)) return id != node.inputs[Conv::x];
    const auto* conv = std::get_if<Conv>(&node.op);
    if (conv == nullptr) return layout_rule(node.op).takes_gaps;
    const Value& x = graph_[node.inputs[Conv::x]];
    bool suits = target_.can.convolution_gaps && x.shape[1] / conv->groups % 4 == 0 &&
                 (is_16_bit(node.precision) || is_8_bit(node.precision)) &&
                 id != node.input(Conv::residual) && node.input(Conv::input_zero) == no_value;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId input = node.inputs[i];
      if (input == no_value) continue;
      suits &= i == Conv::x || i == Conv::residual ? is_aligned(input, graph_[input].offset)
                                                   : graph_[input].constant.has_value();
    }
    return suits;
  }

  bool can_move(ValueId id, const Place& place, const Node& concat) const {
    const Value& value = graph_[id];
    const Uses& uses = uses_[id];
    if (uses.writer == nullptr || uses.segment != uses_[concat.outputs[0]].segment || uses.is_port ||
        value.storage != no_value || value.bytes() == 0 || value.type != graph_[place.storage].type ||
        !is_aligned(id, place.offset)) {
      return false;
    }
    // The host passes whole storages on.
    if (std::ranges::any_of(uses.readers, is_control, &Node::op)) return false;
    if (same_places(value.shape, value.layout, place.layout)) return true;
    const std::optional<Size> pixel = pixel_stride_of(value.shape, place.layout);
    return target_.can.gaps && target_.on(knobs::concat_views, concat) && pixel && is_aligned(id, *pixel) &&
           is_channels_last(value.shape, value.layout) && uses.views.empty() &&
           takes_gaps(*uses.writer, id) &&
           std::ranges::all_of(uses.readers, [&](const Node* reader) { return takes_gaps(*reader, id); });
  }

  void move(ValueId id, const Place& place) {
    for (const ValueId view : uses_[id].views) {
      graph_[view].storage = place.storage;
      graph_[view].offset += place.offset;
    }
    graph_[id].storage = place.storage;
    graph_[id].offset = place.offset;
    graph_[id].layout = place.layout;
  }

  /// Where a later concatenation has put the parts side by side already, the whole is a view of that.
  bool join_parts(const Node& concat) {
    const std::vector<Place> places = places_of(concat, place_of(concat.inputs[0]));
    const auto is_there = [&](ValueId id, const Place& place) {
      const Value& part = graph_[id];
      return part.storage == place.storage && part.offset == place.offset && part.layout == place.layout &&
             !is_view(uses_[id].writer->op);
    };
    if (!std::ranges::equal(concat.inputs, places, is_there) ||
        !can_move(concat.outputs[0], places[0], concat))
      return false;
    move(concat.outputs[0], places[0]);
    return true;
  }

  /// A fused loop then reads the parts where they are, and needs no copy.
  bool is_only_read_elementwise(const Node& concat) const {
    const Uses& uses = uses_[concat.outputs[0]];
    return target_.can.fused_loops && target_.on(knobs::fuse_loops, concat) && !uses.is_port &&
           uses.readers.size() == 1 && std::holds_alternative<Pointwise>(uses.readers[0]->op);
  }

  bool move_parts(Node& concat) {
    const ValueId whole = concat.outputs[0];
    const std::vector<Place> places = places_of(concat, place_of(whole));
    std::vector<size_t> copied;
    for (size_t i = 0; i < places.size(); ++i) {
      const ValueId id = concat.inputs[i];
      if (std::ranges::count(concat.inputs, id) > 1 || !can_move(id, places[i], concat)) copied.push_back(i);
      if (copied.size() > 1) return false;
    }
    if (!copied.empty()) {
      if (is_only_read_elementwise(concat)) return false;
      ValueId& part = concat.inputs[copied[0]];
      const Value from = graph_[part];
      const auto& layout = places[copied[0]].layout;
      if (places.size() == 1 || from.bytes() == 0 || !(target_.can.gaps || is_dense(from.shape, layout)))
        return false;
      const ValueId copy = graph_.add_value({graph_[whole].type, from.shape});
      uses_.emplace_back();
      copies_[whole] = {Pointwise::copy(from.type),
                        {std::exchange(part, copy)},
                        {copy},
                        concat.sources,
                        "",
                        concat.precision};
    }
    for (size_t i = 0; i < places.size(); ++i) move(concat.inputs[i], places[i]);
    return true;
  }

  Graph& graph_;
  const Target& target_;
  std::vector<Uses> uses_;
  /// The copy that goes before a concatenation, by its output.
  std::map<ValueId, Node> copies_;
};

}  // namespace

void place_concats(Graph& graph, const Target& target) {
  remove_dead_nodes(graph);
  Placer(graph, target).run();
}

}  // namespace ridgeline::passes
