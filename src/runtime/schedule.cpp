#include "runtime/schedule.h"

#include <algorithm>
#include <ranges>

#include <map>
#include <numeric>
#include "knobs/builder_knobs.h"
#include "runtime/placement.h"

namespace ridgeline {
namespace {

/// For each value, whether it is the storage of a port, or is used in more than one segment or by a control
/// node.
std::vector<bool> outside_arena(const Graph& graph) {
  std::vector<bool> outside(graph.values.size());
  if (graph.is_fixed()) return outside;
  for (const std::vector<Port>* ports : {&graph.inputs, &graph.outputs}) {
    for (const Port& port : *ports) outside[graph.storage_of(port.value)] = true;
  }
  const std::vector<size_t> segments = segments_of(graph);
  std::map<ValueId, size_t> first_used;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    const auto use = [&](ValueId id) {
      if (id == no_value || is_view(node.op)) return;
      const ValueId storage = graph.storage_of(id);
      if (first_used.try_emplace(storage, segments[i]).first->second != segments[i] || is_control(node.op))
        outside[storage] = true;
    };
    std::ranges::for_each(node.inputs, use);
    std::ranges::for_each(node.outputs, use);
  }
  return outside;
}

int64_t planned_bytes(const Value& value) {
  return std::clamp<int64_t>(value.bytes().typical(), 0, 8 * most_elements);
}

class ArenaPlanner {
 public:
  ArenaPlanner(const Graph& graph, const Ordering& ordering, const Route& route, DeviceKind device)
      : graph_(graph),
        ordering_(ordering),
        route_(route),
        alignment_(*route.number(knobs::arena_alignment)),
        stagger_(knobs::arena_stagger.acts_on(device) ? *route.number(knobs::arena_stagger) : 0),
        buffer_of_(graph.values.size(), -1),
        outside_(outside_arena(graph)) {}

  Schedule plan(const std::vector<int64_t>& workspaces) {
    const std::vector<size_t> nodes = layer_nodes(graph_);
    std::vector<StreamSteps> last_reads(graph_.values.size(), no_steps);
    for (size_t step = 0; step < ordering_.steps.size(); ++step) {
      for (const ValueId id : graph_.nodes[nodes[ordering_.steps[step].layer]].inputs) {
        if (id != no_value) last_reads[graph_.storage_of(id)][ordering_.steps[step].stream] = step;
      }
    }
    std::vector<bool> is_output(graph_.values.size());
    for (const Port& port : graph_.outputs) is_output[graph_.storage_of(port.value)] = true;
    for (const Port& port : graph_.inputs) {
      if (outside_[port.value]) continue;
      buffer_of_[port.value] = add_buffer(planned_bytes(graph_[port.value]));
      buffers_.back().kept = true;
    }

    std::vector<int64_t> workspace_buffers;
    const bool is_fixed = graph_.is_fixed();
    for (size_t step = 0; step < ordering_.steps.size(); ++step) {
      const size_t layer = ordering_.steps[step].layer;
      const Node& node = graph_.nodes[nodes[layer]];
      for (const ValueId output : node.outputs) {
        const ValueId id = graph_.storage_of(output);
        if (outside_[id]) continue;
        if (const int64_t overwritten = overwritable_input(node, step); overwritten >= 0) {
          buffer_of_[id] = overwritten;
        } else {
          buffer_of_[id] =
              written(buffer_of_[id] >= 0 ? buffer_of_[id] : add_buffer(planned_bytes(graph_[id])), step);
        }
        ArenaBuffer& buffer = buffers_[buffer_of_[id]];
        std::ranges::transform(buffer.last_uses, last_reads[id], buffer.last_uses.begin(), std::ranges::max);
        buffer.kept = is_output[id];
      }
      // At other sizes a layer may want a workspace, though it has none now.
      const bool has_workspace = workspaces[layer] > 0 || !is_fixed;
      workspace_buffers.push_back(has_workspace ? written(add_buffer(workspaces[layer]), step) : -1);
    }
    place_buffers(buffers_, ordering_, route_.get(knobs::memory_reuse));
    Schedule schedule = result(workspace_buffers);
    if (!is_fixed) stack(schedule, workspace_buffers);
    return schedule;
  }

 private:
  int64_t add_buffer(int64_t bytes) {
    buffers_.push_back({round_up(bytes + stagger_, alignment_)});
    return std::ssize(buffers_) - 1;
  }

  /// Notes that `step` is the first to write some of the buffer, and returns that.
  int64_t written(int64_t index, size_t step) {
    ArenaBuffer& buffer = buffers_[index];
    buffer.births.push_back(step);
    int64_t& last = buffer.last_uses[ordering_.steps[step].stream];
    last = std::max(last, static_cast<int64_t>(step));
    return index;
  }

  /// The buffer that the node's output may take over, or -1.
  int64_t overwritable_input(const Node& node, size_t step) const {
    if (!std::holds_alternative<Pointwise>(node.op) || node.outputs.size() != 1 ||
        graph_[node.outputs[0]].storage != no_value || !route_.on(knobs::in_place, node.sources)) {
      return -1;
    }
    const Value& output = graph_[node.outputs[0]];
    const auto coincides = [&](ValueId id) {
      const Value& input = graph_[id];
      return input.shape == output.shape && input.offset == 0 &&
             size_of(input.type) == size_of(output.type) && input.layout.block == output.layout.block &&
             same_places(input.shape, input.layout, output.layout);
    };
    for (const ValueId id : node.inputs) {
      const ValueId storage = graph_.storage_of(id);
      const int64_t buffer = buffer_of_[storage];
      if (buffer < 0 || buffers_[buffer].kept || graph_[storage].bytes() != output.bytes()) continue;
      StreamSteps others = buffers_[buffer].last_uses;
      int64_t& own = others[ordering_.steps[step].stream];
      if (own == static_cast<int64_t>(step)) own = -1;
      const auto harmless = [&](ValueId other) {
        return graph_.storage_of(other) != storage || coincides(other);
      };
      if (ordering_.all_before(others, step) && std::ranges::all_of(node.inputs, harmless)) return buffer;
    }
    return -1;
  }

  Schedule result(const std::vector<int64_t>& workspace_buffers) const {
    Schedule schedule{.steps = ordering_.steps, .alignment = alignment_};
    for (size_t step = 0; step < schedule.steps.size(); ++step) {
      if (workspace_buffers[step] >= 0)
        schedule.steps[step].workspace = buffers_[workspace_buffers[step]].offset;
    }
    for (size_t id = 0; id < graph_.values.size(); ++id) {
      const Value& value = graph_.values[id];
      const int64_t unwritten = value.constant || value.storage != no_value ? -1 : 0;  // else it is empty
      schedule.offsets.push_back(buffer_of_[id] >= 0 ? buffers_[buffer_of_[id]].offset : unwritten);
    }
    for (const ArenaBuffer& buffer : buffers_)
      schedule.arena_bytes = std::max(schedule.arena_bytes, buffer.end());
    return schedule;
  }

  void stack(Schedule& schedule, const std::vector<int64_t>& workspace_buffers) {
    const std::vector<size_t> nodes = layer_nodes(graph_), segments = segments_of(graph_);
    const auto segment_of = [&](size_t buffer) {
      return segments[nodes[ordering_.steps[buffers_[buffer].births[0]].layer]];
    };
    std::vector<size_t> order(buffers_.size()), place(buffers_.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::stable_sort(order, {}, [&](size_t i) {
      return std::tuple(segment_of(i), buffers_[i].offset, buffers_[i].bytes);
    });
    std::vector<ArenaBuffer> sorted;
    for (const size_t i : order) place[i] = sorted.size(), sorted.push_back(buffers_[i]);
    for (std::vector<size_t>& below : buffers_below(sorted, ordering_)) {
      const size_t segment = segment_of(order[schedule.stack.size()]);
      std::erase_if(below, [&](size_t other) { return schedule.stack[other].segment != segment; });
      schedule.stack.push_back({.segment = segment, .below = std::move(below)});
    }
    for (size_t step = 0; step < workspace_buffers.size(); ++step)
      schedule.stack[place[workspace_buffers[step]]].step = step;
    for (ValueId id = 0; id < std::ssize(buffer_of_); ++id) {
      schedule.stacked_at.push_back(buffer_of_[id] >= 0 ? static_cast<int64_t>(place[buffer_of_[id]]) : -1);
      if (buffer_of_[id] >= 0) schedule.stack[place[buffer_of_[id]]].value = id;
    }
    schedule.stagger = stagger_;
  }

  const Graph& graph_;
  const Ordering& ordering_;
  const Route& route_;
  int64_t alignment_;
  int64_t stagger_;
  std::vector<ArenaBuffer> buffers_;
  std::vector<int64_t> buffer_of_;
  std::vector<bool> outside_;
};

/// Each convolution and matmul goes through its rows against the direction in which they were written.
void zigzag(const Graph& graph, std::vector<Schedule::Step>& steps) {
  const std::vector<size_t> nodes = layer_nodes(graph);
  std::vector<bool> written_backwards(graph.values.size());
  for (Schedule::Step& step : steps) {
    const Node& node = graph.nodes[nodes[step.layer]];
    if (!is_gemm(node.op)) continue;
    step.backwards = !written_backwards[graph.storage_of(node.inputs[0])];
    for (const ValueId id : node.outputs) written_backwards[graph.storage_of(id)] = step.backwards;
  }
}

}  // namespace

std::vector<size_t> layer_nodes(const Graph& graph) {
  std::vector<size_t> nodes;
  for (size_t i = 0; i < graph.nodes.size(); ++i) {
    const Node& node = graph.nodes[i];
    if (!is_view(node.op) && !is_control(node.op) && element_count(graph[node.outputs.front()].shape) != 0)
      nodes.push_back(i);
  }
  return nodes;
}

std::vector<size_t> segments_of(const Graph& graph) {
  std::vector<size_t> segments;
  size_t count = 0;
  for (const Node& node : graph.nodes) segments.push_back(is_control(node.op) ? count++ : count);
  return segments;
}

Schedule make_schedule(const Graph& graph, const std::vector<int64_t>& workspaces, const Route& route,
                       DeviceKind device) {
  Ordering ordering = order_layers(graph, route, device);
  if (knobs::zigzag.acts_on(device) && route.on(knobs::zigzag)) zigzag(graph, ordering.steps);
  return ArenaPlanner(graph, ordering, route, device).plan(workspaces);
}

int64_t peak_live_bytes(const Graph& graph, const Schedule& schedule) {
  const std::vector<size_t> nodes = layer_nodes(graph);
  // Walking backwards, a value comes alive at its last reader and dies at its first writer.
  std::vector<bool> alive(graph.values.size());
  int64_t bytes = 0;
  const auto need = [&](ValueId id) {
    if (id == no_value) return;
    const ValueId storage = graph.storage_of(id);
    if (!alive[storage] && !graph[storage].constant) bytes += planned_bytes(graph[storage]);
    alive[storage] = true;
  };
  for (const Port& port : graph.inputs) need(port.value);
  for (const Port& port : graph.outputs) need(port.value);
  std::vector<int> writers(graph.values.size());
  for (const size_t index : nodes) {
    for (const ValueId id : graph.nodes[index].outputs) ++writers[graph.storage_of(id)];
  }
  int64_t peak = bytes;
  for (const Schedule::Step& step : std::views::reverse(schedule.steps)) {
    const Node& node = graph.nodes[nodes[step.layer]];
    std::ranges::for_each(node.inputs, need);
    std::ranges::for_each(node.outputs, need);
    peak = std::max(peak, bytes);
    for (const ValueId id : node.outputs) {
      if (const ValueId storage = graph.storage_of(id); --writers[storage] == 0)
        bytes -= planned_bytes(graph[storage]);
    }
  }
  return peak;
}

}  // namespace ridgeline
