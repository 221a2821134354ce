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

void BoundSegment::aim(Launch& launch, size_t first_place, const Bases& bases) const {
  const auto next = [&] {
    const auto [base, offset] = places[first_place++];
    // NOLINTNEXTLINE(performance-no-int-to-ptr): a base may be null
    return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(bases[base]) + offset);
  };
  std::ranges::generate(launch.arguments.inputs, next);
  std::ranges::generate(launch.arguments.outputs, next);
  launch.arguments.workspace = next();
}

void BoundSegment::aim_at(const Bases& bases) {
  if (aimed_at == bases) return;
  aimed_at = bases;
  for (size_t place = 0; Launch& launch : launches) {
    aim(launch, place, bases);
    place += launch.arguments.inputs.size() + launch.arguments.outputs.size() + 1;
  }
}

Binder::Binder(const Executable& executable, FaultOf fault_of, bool keeps_all)
    : executable_(executable),
      fault_of_(std::move(fault_of)),
      most_kept_(keeps_all ? SIZE_MAX
                           : std::max<size_t>(2, kept_segments / executable.program().segments.size())),
      kept_(executable.program().segments.size()),
      bytes_(graph_.values.size()) {
  for (const Executable::OpenLayer& layer : executable.open_layers())
    open_layers_.push_back({layer.problem, layer.repertoire->has_workspace()});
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

  start_pass(symbols);
  check_conditions(segment);
  BoundSegment& bound = take_place(kept);
  try {
    for (const ValueId id : segment.outside) bound.outside_bytes.push_back(bytes_of(id));
    if (!is_fixed_) stack_buffers(segment, bound), find_zeroed(segment, bound);
  } catch (...) {
    kept.pop_front();
    throw;
  }
  bound.values.resize(segment.symbols.size());
  std::ranges::transform(segment.symbols, bound.values.begin(), value_of);
  return bound;
}

BoundSegment& Binder::take_place(std::list<BoundSegment>& kept) const {
  if (kept.size() < most_kept_) kept.emplace_back();
  kept.splice(kept.begin(), kept, std::prev(kept.end()));
  BoundSegment& bound = kept.front();
  // Work that is still queued may use that memory.
  if (!bound.own_memory.empty()) executable_.runtime().device().wait_for_all();
  bound.has_launches = false, bound.arena_bytes = schedule_.arena_bytes;
  bound.recordings.clear(), bound.own_memory.clear(), bound.outside_bytes.clear(), bound.zeroed.clear();
  return bound;
}

void Binder::make_launches(const Segment& segment, std::span<const int64_t> symbols, BoundSegment& bound,
                           const Made& made) {
  start_pass(symbols);
  const size_t steps = segment.end_step - segment.first_step;
  bound.layers.clear(), bound.places.clear(), bound.aimed_at.clear();
  bound.launches.resize(steps);
  for (size_t step = segment.first_step; step < segment.end_step; ++step) {
    const size_t first_place = bound.places.size();
    if (add_launch(segment, step, bound) && made) made(bound.launches[bound.layers.size() - 1], first_place);
  }
  bound.launches.resize(bound.layers.size());
  // The waits between streams count steps.
  for (Launch& launch : bound.launches.size() != steps ? std::span(bound.launches) : std::span<Launch>())
    launch.stream = 0, launch.after.clear();
  if (!segment.control && !executable_.watches().tainted.empty()) {
    const size_t first_place = bound.places.size();
    add_nan_spreader(segment, bound);
    if (made) made(bound.launches.back(), first_place);
  }
  bound.has_launches = true;
}

void Binder::check_conditions(const Segment& segment) const {
  for (const Condition& condition : segment.conditions) {
    if (condition.holds.at(symbols_) != 0) continue;
    throw UserError("{}, which node '{}' cannot take", inputs_behind(graph_, condition.holds, symbols_),
                    condition.source);
  }
}

int64_t Binder::bytes_of(ValueId id) {
  KnownBytes& known = bytes_[executable_.program().first_alike[id]];
  if (known.stamp == stamp_) return known.bytes;
  const Size& size = executable_.program().bytes[id];
  const int64_t bytes = size.at(symbols_);
  if (bytes < 0 || bytes / static_cast<int64_t>(size_of(graph_[id].type)) > most_elements) {
    throw UserError("{}, which gives tensor '{}' the shape {}. The limit is {} elements",
                    inputs_behind(graph_, size, symbols_), graph_[id].name,
                    shape_text(graph_[id].shape.at(symbols_)), most_elements);
  }
  known = {stamp_, bytes};
  return bytes;
}

Binder::OpenLayer& Binder::bound_layer(const Executable::Layer& layer) {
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
  ends_.resize(segment.end_buffer - segment.first_buffer);
  bound.offsets.assign(ends_.size(), 0);
  bound.workspaces.assign(segment.end_step - segment.first_step, -1);
  bound.arena_bytes = 0;
  for (size_t i = 0; i < ends_.size(); ++i) {
    const Schedule::Stacked& buffer = schedule_.stack[segment.first_buffer + i];
    for (const size_t other : buffer.below)
      bound.offsets[i] = std::max(bound.offsets[i], ends_[other - segment.first_buffer]);
    int64_t bytes = 0;
    if (buffer.value != no_value) {
      bytes = bytes_of(buffer.value);
    } else if (const Executable::Layer& layer = executable_.layers()[schedule_.steps[buffer.step].layer];
               !layer.open || open_layers_[*layer.open].has_workspace) {
      const Kernel* kernel = layer.open ? bound_layer(layer).kernel.get() : layer.kernel.get();
      bytes = kernel != nullptr ? kernel->workspace_bytes() : 0;
      bound.workspaces[buffer.step - segment.first_step] = bound.offsets[i];
    }
    ends_[i] = bound.offsets[i] + (bytes > 0 ? round_up(bytes + schedule_.stagger, schedule_.alignment) : 0);
    bound.arena_bytes = std::max(bound.arena_bytes, ends_[i]);
  }
}

void Binder::find_zeroed(const Segment& segment, BoundSegment& bound) {
  for (size_t step = segment.first_step; step < segment.end_step; ++step) {
    const std::vector<ValueId>& outputs =
        graph_.nodes[executable_.layers()[schedule_.steps[step].layer].node].outputs;
    if (outputs.size() > 1 && bytes_of(outputs[0]) == 0)
      std::ranges::copy_if(outputs, std::back_inserter(bound.zeroed),
                           [&](ValueId id) { return bytes_of(id) > 0; });
  }
}

BoundSegment::Place Binder::workspace_of(const Segment& segment, size_t index, const Kernel& kernel,
                                         BoundSegment& bound) {
  const Schedule::Step& step = schedule_.steps[index];
  if (kernel.workspace_bytes() == 0) return {};
  const int64_t offset = is_fixed_ ? step.workspace : bound.workspaces[index - segment.first_step];
  if (offset >= 0) return {BoundSegment::arena, offset};
  // Earlier launches may be using the arena as it is laid out. Later calls make room there.
  open_layers_[*executable_.layers()[step.layer].open].has_workspace = true;
  const std::scoped_lock lock(executable_.runtime().mutex());
  bound.own_memory.push_back(executable_.runtime().weights().allocate(kernel.workspace_bytes()));
  return {BoundSegment::absolute, reinterpret_cast<int64_t>(bound.own_memory.back().get())};
}

BoundSegment::Place Binder::place_of(ValueId id, const Segment& segment, const BoundSegment& bound) const {
  const ValueId storage = graph_.storage_of(id);
  const int64_t offset = byte_offset(graph_[id], symbols_);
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

void Binder::check_reach(ValueId id, const Operand& operand) {
  const Reach reach = reach_of(operand.shape, operand.layout);
  const int64_t offset = graph_[id].offset.at(symbols_), size = static_cast<int64_t>(size_of(operand.type));
  if (reach.begin == reach.end ||
      (offset + reach.begin >= 0 && (offset + reach.end) * size <= bytes_of(graph_.storage_of(id))))
    return;
  throw InternalError("tensor '{}' reaches outside its memory", graph_[id].name);
}

bool Binder::add_launch(const Segment& segment, size_t index, BoundSegment& bound) {
  const Schedule::Step& step = schedule_.steps[index];
  const Executable::Layer& layer = executable_.layers()[step.layer];
  const Node& node = graph_.nodes[layer.node];
  const OpenLayer* open = layer.open ? &bound_layer(layer) : nullptr;
  const std::shared_ptr<const Kernel>& kernel = open != nullptr ? open->kernel : layer.kernel;
  if (!kernel) return false;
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
      bound.own_memory.push_back(executable_.runtime()
                                     .weights()
                                     .get({{*graph_[node.inputs[i]].constant, kernel.get(), i}})[0]
                                     .memory);
      weight = bound.own_memory.back().get();
    }
    if (weight != nullptr || node.inputs[i] == no_value) {
      bound.places.push_back({BoundSegment::absolute, reinterpret_cast<int64_t>(weight)});
    } else {
      add(node.inputs[i], open != nullptr ? open->problem.problem().input(i) : nullptr);
    }
  }
  for (size_t i = 0; i < node.outputs.size(); ++i)
    add(node.outputs[i], open != nullptr ? &open->problem.problem().outputs[i] : nullptr);
  bound.places.push_back(workspace_of(segment, index, *kernel, bound));
  // Member by member, to keep the memory of the launch that was here.
  Launch& launch = bound.launches[bound.layers.size()];
  launch.kernel = kernel, launch.stream = step.stream, launch.after = step.after;
  launch.arguments.inputs.resize(node.inputs.size()), launch.arguments.outputs.resize(node.outputs.size());
  launch.arguments.backwards = step.backwards, launch.arguments.fault = fault_of_(layer.node);
  bound.layers.push_back(step.layer);
  return true;
}

void Binder::add_nan_spreader(const Segment& segment, BoundSegment& bound) const {
  const std::vector<size_t>& tainted = executable_.watches().tainted;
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
