#include "runtime/binder.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <set>

namespace ridgeline {
namespace {

/// Over all of an executable's segments. Binding one again takes less time than most take to run.
constexpr size_t kept_segments = 64;

}  // namespace

std::string inputs_behind(const Graph& graph, const Size& size, std::span<const int64_t> symbols) {
  std::set<int64_t> ids;
  size.for_each_symbol([&](const Symbol& symbol) { ids.insert(symbol.id); });
  std::vector<std::string> parts;
  for (const Port& port : graph.inputs) {
    const Sizes& shape = graph[port.value].shape;
    for (size_t i = 0; i < shape.size(); ++i) {
      if (shape[i].symbol() != nullptr && ids.erase(shape[i].symbol()->id) > 0)
        parts.push_back(fmt::format("dimension {} of input '{}' is {}", i, port.name, shape[i].at(symbols)));
    }
  }
  for (const Node& node : graph.nodes) {
    const auto* read = std::get_if<ReadSizes>(&node.op);
    for (const Size& one : read != nullptr ? read->symbols : Sizes()) {
      if (ids.erase(one.symbol()->id) > 0)
        parts.push_back(fmt::format("node '{}' has found {}", node.sources[0], one.at(symbols)));
    }
  }
  return parts.empty() ? "a loop has changed a size" : fmt::to_string(fmt::join(parts, " and "));
}

void BoundSegment::aim_at(const Bases& bases) {
  if (aimed_at == bases) return;
  aimed_at = bases;
  auto place = places.begin();
  const auto next = [&] {
    const auto [base, offset] = *place++;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a base may be null
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bases[base]) + offset);
  };
  for (Launch& launch : launches) {
    std::ranges::generate(launch.arguments.inputs, next);
    std::ranges::generate(launch.arguments.outputs, next);
    launch.arguments.workspace = next();
  }
}

Binder::Binder(const Executable& executable, FaultOf fault_of, bool keeps_all)
    : executable_(executable),
      fault_of_(std::move(fault_of)),
      most_kept_(keeps_all ? SIZE_MAX
                           : std::max<size_t>(2, kept_segments / executable.program().segments.size())),
      kept_(executable.program().segments.size()),
      workspaces_(schedule_.steps.size()) {
  for (const Executable::OpenLayer& layer : executable.open_layers()) open_layers_.push_back({layer.problem});
}

BoundSegment& Binder::bind(size_t index, std::span<const int64_t> symbols) {
  const Segment& segment = executable_.program().segments[index];
  std::list<BoundSegment>& kept = kept_[index];
  const auto value_of = [&](int64_t id) { return symbols[id]; };
  const auto known = std::ranges::find_if(kept, [&](const BoundSegment& bound) {
    return std::ranges::equal(bound.values, segment.symbols, {}, {}, value_of);
  });
  if (known != kept.end()) {
    kept.splice(kept.begin(), kept, known);
    return kept.front();
  }

  symbols_ = symbols;
  ++stamp_;
  check_conditions(segment);
  BoundSegment bound{.values = Shape(segment.symbols.size()), .arena_bytes = schedule_.arena_bytes};
  std::ranges::transform(segment.symbols, bound.values.begin(), value_of);
  for (const ValueId id : segment.outside) bound.outside_bytes.push_back(bytes_of(id));
  if (!is_fixed_) stack_buffers(segment, bound);
  const size_t steps = segment.end_step - segment.first_step;
  bound.launches.reserve(steps + 1);
  for (size_t step = segment.first_step; step < segment.end_step; ++step) add_launch(segment, step, bound);
  // The waits between streams count steps.
  for (Launch& launch : bound.launches.size() != steps ? std::span(bound.launches) : std::span<Launch>())
    launch.stream = 0, launch.after.clear();
  if (!segment.control) add_nan_spreader(segment, bound);
  if (kept.size() == most_kept_) {
    // Work that is still queued may read those weights.
    if (!kept.back().repacked.empty()) executable_.runtime().device().wait_for_all();
    kept.pop_back();
  }
  return kept.emplace_front(std::move(bound));
}

void Binder::check_conditions(const Segment& segment) const {
  for (const Condition& condition : segment.conditions) {
    if (condition.holds.at(symbols_) != 0) continue;
    throw UserError("{}, which node '{}' cannot take", inputs_behind(graph_, condition.holds, symbols_),
                    condition.source);
  }
}

int64_t Binder::bytes_of(ValueId id) const {
  const Size& size = executable_.program().bytes[id];
  const int64_t bytes = size.at(symbols_);
  if (bytes >= 0 && bytes / static_cast<int64_t>(size_of(graph_[id].type)) <= most_elements) return bytes;
  throw UserError("{}, which gives tensor '{}' the shape {}. The limit is {} elements",
                  inputs_behind(graph_, size, symbols_), graph_[id].name,
                  shape_text(graph_[id].shape.at(symbols_)), most_elements);
}

const Binder::OpenLayer& Binder::bound_layer(const Executable::Layer& layer) {
  OpenLayer& open = open_layers_[*layer.open];
  if (open.stamp == stamp_) return open;
  // One that failed half way is made again.
  if (const bool is_whole = std::exchange(open.stamp, 0) != 0; open.problem.bind(symbols_) || !is_whole) {
    const Problem& problem = open.problem.problem();
    // The outputs' sizes are refused here if they are past all limits.
    for (const ValueId id : graph_.nodes[layer.node].outputs) bytes_of(id);
    const bool has_work = element_count(problem.outputs[0].shape) > 0;
    open.kernel = has_work ? executable_.open_layers()[*layer.open].repertoire->kernel_for(problem) : nullptr;
    open.repacks = has_work && !pack_alike(*open.kernel, *layer.kernel, problem);
  }
  open.stamp = stamp_;
  return open;
}

void Binder::stack_buffers(const Segment& segment, BoundSegment& bound) {
  Shape ends(segment.end_buffer - segment.first_buffer);
  bound.offsets.resize(ends.size());
  bound.arena_bytes = 0;
  for (size_t i = 0; i < ends.size(); ++i) {
    const Schedule::Stacked& buffer = schedule_.stack[segment.first_buffer + i];
    for (const size_t other : buffer.below)
      bound.offsets[i] = std::max(bound.offsets[i], ends[other - segment.first_buffer]);
    int64_t bytes = 0;
    if (buffer.value != no_value) {
      bytes = bytes_of(buffer.value);
    } else {
      const Executable::Layer& layer = executable_.layers()[schedule_.steps[buffer.step].layer];
      const Kernel* kernel = layer.open ? bound_layer(layer).kernel.get() : layer.kernel.get();
      bytes = kernel != nullptr ? kernel->workspace_bytes() : 0;
      workspaces_[buffer.step] = bound.offsets[i];
    }
    ends[i] = bound.offsets[i] + (bytes > 0 ? round_up(bytes + schedule_.stagger, schedule_.alignment) : 0);
    bound.arena_bytes = std::max(bound.arena_bytes, ends[i]);
  }
}

BoundSegment::Place Binder::place_of(ValueId id, const Segment& segment, const BoundSegment& bound) const {
  const ValueId storage = graph_.storage_of(id);
  const int64_t offset = graph_[id].offset.at(symbols_) * static_cast<int64_t>(size_of(graph_[id].type));
  if (graph_[storage].constant)
    return {BoundSegment::absolute,
            reinterpret_cast<int64_t>(executable_.viewed_constant(storage).memory.get()) + offset};
  if (!is_fixed_ && schedule_.stacked_at[storage] >= 0)
    return {BoundSegment::arena,
            bound.offsets.at(schedule_.stacked_at[storage] - segment.first_buffer) + offset};
  const auto outside = std::ranges::find(segment.outside, storage);
  if (outside == segment.outside.end()) return {BoundSegment::arena, schedule_.offsets[storage] + offset};
  return {BoundSegment::first_outside + (outside - segment.outside.begin()), offset};
}

void Binder::check_reach(ValueId id, const Operand& operand) const {
  const Reach reach = reach_of(operand.shape, operand.layout);
  const int64_t offset = graph_[id].offset.at(symbols_), size = static_cast<int64_t>(size_of(operand.type));
  if (reach.begin == reach.end ||
      (offset + reach.begin >= 0 && (offset + reach.end) * size <= bytes_of(graph_.storage_of(id))))
    return;
  throw InternalError("tensor '{}' reaches outside its memory", graph_[id].name);
}

void Binder::add_launch(const Segment& segment, size_t index, BoundSegment& bound) {
  const Schedule::Step& step = schedule_.steps[index];
  const Executable::Layer& layer = executable_.layers()[step.layer];
  const Node& node = graph_.nodes[layer.node];
  const OpenLayer* open = layer.open ? &bound_layer(layer) : nullptr;
  const std::shared_ptr<const Kernel>& kernel = open != nullptr ? open->kernel : layer.kernel;
  if (!kernel) {
    std::ranges::copy_if(node.outputs, std::back_inserter(bound.zeroed),
                         [&](ValueId id) { return bytes_of(id) > 0; });
    return;
  }
  const auto add = [&](ValueId id, const Operand* operand) {
    const Value& value = graph_[id];
    if (operand != nullptr) {
      check_reach(id, *operand);
    } else if (!is_fixed_ && value.storage != no_value) {
      // A fixed part may still lie at an open place, or in an open whole.
      check_reach(id, {{value.type, value.shape}, {value.layout.strides, value.layout.block}});
    }
    bound.places.push_back(place_of(id, segment, bound));
  };
  for (size_t i = 0; i < node.inputs.size(); ++i) {
    const std::byte* weight = layer.weights[i].memory.get();
    if (weight != nullptr && open != nullptr && open->repacks) {
      const std::scoped_lock lock(executable_.runtime().mutex());
      weight = bound.repacked
                   .emplace_back(executable_.runtime().weights().get(
                       {{*graph_[node.inputs[i]].constant, kernel.get(), i}})[0])
                   .memory.get();
    }
    if (weight != nullptr || node.inputs[i] == no_value) {
      bound.places.push_back({BoundSegment::absolute, reinterpret_cast<int64_t>(weight)});
    } else {
      add(node.inputs[i], open != nullptr ? open->problem.problem().input(i) : nullptr);
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i)
    add(node.outputs[i], open != nullptr ? &open->problem.problem().outputs[i] : nullptr);
  bound.places.push_back(
      kernel->workspace_bytes() > 0
          ? BoundSegment::Place{BoundSegment::arena, is_fixed_ ? step.workspace : workspaces_[index]}
          : BoundSegment::Place());
  bound.launches.push_back(
      {kernel,
       {std::vector<const void*>(node.inputs.size()), std::vector<void*>(node.outputs.size()), nullptr,
        step.backwards, fault_of_(layer.node)},
       step.stream,
       step.after});
  bound.layers.push_back(step.layer);
}

void Binder::add_nan_spreader(const Segment& segment, BoundSegment& bound) const {
  const std::vector<size_t>& tainted = executable_.watches().tainted;
  if (tainted.empty()) return;
  Launch launch{executable_.nan_spreader(symbols_),
                {.outputs = std::vector<void*>(tainted.size()), .fault = fault_of_({})}};
  for (const size_t output : tainted)
    bound.places.push_back(place_of(graph_.outputs[output].value, segment, bound));
  bound.places.emplace_back();
  // It follows all the others.
  std::map<int, size_t> last;
  for (size_t i = 0; i < bound.launches.size(); ++i) last[bound.launches[i].stream] = i;
  for (const auto& [stream, index] : last) {
    if (stream != launch.stream) launch.after.push_back(index);
  }
  bound.launches.push_back(std::move(launch));
}

}  // namespace ridgeline
