#include "runtime/state_plan.h"

#include <algorithm>

#include "runtime/origins.h"

namespace ridgeline {
namespace {

void find_axes(const Graph& graph, StatePlan::Slot& slot) {
  const Origins origins(graph);
  const ValueId past = graph.inputs[slot.input].value, present = graph.outputs[slot.output].value;
  const Sizes& shape = graph[past].shape;
  for (const ValueId source : origins.sources(present)) {
    if (origins.updated(source) != past) continue;
    const Op& op = origins.writer(source)->op;
    slot.axis = std::holds_alternative<Concat>(op) ? std::get<Concat>(op).axis : std::get<Scatter>(op).axis;
    slot.grows = graph[source].shape[*slot.axis] != shape[*slot.axis];
  }
  for (size_t axis = 0; !slot.axis && axis < shape.size(); ++axis) {
    const Size& after = graph[present].shape[axis];
    if (!shape[axis].is_fixed() && after != shape[axis] && surely_at_most(shape[axis], after))
      slot.axis = axis, slot.grows = true;
  }
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (!shape[axis].is_fixed() && axis != slot.axis && (axis < 2 || slot.axis > axis))
      slot.batch_axis = axis;
  }
}

void name_new_layers(Graph& graph) {
  for (const size_t index : layer_nodes(graph)) {
    Node& node = graph.nodes[index];
    if (node.name.empty()) node.name = fmt::format("{}:state{}", node.sources[0], index);
  }
}

/// Whether one buffer can serve both.
bool agree(const std::optional<InPlace>& a, const std::optional<InPlace>& b) {
  return a && b && a->kind == b->kind && a->buffer == b->buffer && a->type == b->type && a->axis == b->axis &&
         a->needs == b->needs;
}

/// The old layers keep their tactics, and the heuristic chooses for the new.
Plan plan_for(const Graph& graph, const Executable& old) {
  Plan plan = old.plan();
  std::map<std::string, Plan::Layer> known;
  for (Plan::Layer& layer : std::exchange(plan.layers, {})) known[layer.name] = std::move(layer);
  for (const size_t index : layer_nodes(graph)) {
    const Node& node = graph.nodes[index];
    if (known.contains(node.name)) {
      plan.layers.push_back(known.at(node.name));
      continue;
    }
    const Problem problem = problem_of(graph, node);
    const Choice choice = heuristic_choice(old.runtime(), {problem, {plan.route, {}}, plan.constraints});
    plan.layers.push_back({node.name, std::string(op_name(node.op)), node.precision, choice.tactic});
  }
  for (size_t i = old.graph().inputs.size(); plan.range && i < graph.inputs.size(); ++i) {
    const size_t rank = graph[graph.inputs[i].value].shape.size();
    plan.range->least[graph.inputs[i].name] = Shape(rank, 0);
    plan.range->most[graph.inputs[i].name] = Shape(rank, ShapeRange::unbounded);
  }
  return plan;
}

}  // namespace

StatePlan::StatePlan(const Engine& original, const std::vector<api::StatePair>& pairs) {
  if (original.planner() != nullptr) {
    throw UserError(
        "an engine that keeps its model can hold no state. Pass each output back as an input, or build it "
        "with --shape");
  }
  // The last plan serves the most shapes.
  const Executable& old = *original.executables().back();
  Graph graph = old.graph();
  std::optional<Graph> wide =
      old.guard() != nullptr ? std::optional(old.guard()->wide_graph()) : std::nullopt;
  // Caches of one length have one room, so that their layers are one problem.
  std::map<std::string, Size> rooms;
  for (const PortPair& pair : state_pairs(graph, pairs)) {
    Slot& slot = slots.emplace_back(Slot{pair});
    find_axes(old.graph(), slot);
    const Symbol room{.id = static_cast<int64_t>(old.program().symbol_count + rooms.size()),
                      .most = most_elements};
    const std::string key = shape_text(graph[graph.inputs[pair.input].value].shape) + (slot.axis ? "+" : "");
    // A fixed graph takes no symbols.
    Graph tried = graph;
    std::optional<Graph> tried_wide = wide;
    const Size& shared_room = rooms.try_emplace(key, room).first->second;
    slot.in_place = update_in_place(tried, pair, shared_room);
    if (wide && !agree(slot.in_place, update_in_place(*tried_wide, pair, shared_room))) slot.in_place.reset();
    if (slot.in_place && !old.plan().range && !slot.in_place->needs.empty()) slot.in_place.reset();
    if (slot.in_place) graph = std::move(tried), wide = std::move(tried_wide);
    tensors.push_back(
        {{graph.inputs[pair.input].name, graph.outputs[pair.output].name}, slot.in_place.has_value()});
  }
  for (size_t i = 0; i < original.inputs().size(); ++i) {
    const api::Port& port = original.inputs()[i];
    if (std::ranges::count(slots, i, &Slot::input) > 0) continue;
    if (port.name == "use_cache_branch" && port.type == api::Type::boolean && port.shape.size() <= 1) {
      has_past = i;
    } else {
      inputs.push_back(port), input_places.push_back(i);
    }
  }
  for (size_t i = 0; i < original.outputs().size(); ++i) {
    if (std::ranges::count(slots, i, &Slot::output) == 0)
      outputs.push_back(original.outputs()[i]), output_places.push_back(i);
  }
  if (graph.inputs.size() == old.graph().inputs.size()) {
    engine = std::make_shared<Engine>(original.executables().back(), original.tally());
    return;
  }
  name_new_layers(graph);
  Plan plan = plan_for(graph, old);
  // The past of a tensor that is in place has only its sizes.
  for (const api::StateTensor& tensor : tensors) {
    std::erase_if(plan.findings.guard,
                  [&](const InputBounds& bounds) { return tensor.in_place && bounds.input == tensor.input; });
  }
  Guard::WideGraph wide_graph;
  if (wide) name_new_layers(*wide), wide_graph = [made = *std::move(wide)] { return made; };
  engine =
      std::make_shared<Engine>(std::make_shared<const Executable>(old.shared_runtime(), std::move(graph),
                                                                  std::move(plan), std::move(wide_graph)),
                               original.tally());
}

}  // namespace ridgeline
