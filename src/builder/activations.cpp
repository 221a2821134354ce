#include "builder/activations.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/parallel.h"
#include "runtime/heuristic.h"

namespace ridgeline {
namespace {

bool is_watched(const Value& value) { return computes_in_f32(value.type) && value.bytes() != 0; }

/// The views that are read and are smaller than their storage, which is not a constant.
std::vector<ValueId> partial_views(const Graph& graph) {
  std::set<ValueId> read;
  for (const Port& port : graph.outputs) read.insert(port.value);
  for (const Node& node : graph.nodes) {
    if (!is_view(node.op)) read.insert(node.inputs.begin(), node.inputs.end());
  }
  std::erase_if(read, [&](ValueId id) {
    if (id == no_value || !is_watched(graph[id])) return true;
    const Value& storage = graph[graph.storage_of(id)];
    return storage.constant || surely_at_most(storage.bytes(), graph[id].bytes());
  });
  return {read.begin(), read.end()};
}

OpenProblem copy_of(const Graph& graph, ValueId view) {
  Graph copy{.values = {graph[view]}};
  const ValueId result = copy.add_value(graph[view]);
  return {copy, {.op = Pointwise::copy(graph[view].type), .inputs = {0}, .outputs = {result}}};
}

}  // namespace

ActivationStream::ActivationStream(std::shared_ptr<const Executable> engine) : context_(std::move(engine)) {
  const Graph& graph = context_.executable().graph();
  for (const ValueId view : partial_views(graph))
    parts_[graph.storage_of(view)].emplace_back(view, copy_of(graph, view));
  for (const Node& node : graph.nodes) {
    if (is_control(node.op)) given_.insert(node.outputs.begin(), node.outputs.end());
  }
}

void ActivationStream::show(ValueId storage, const Visit& visit) {
  const Graph& graph = context_.executable().graph();
  const Runner& runner = context_.runner();
  Runtime& runtime = context_.executable().runtime();
  const int64_t count = element_count(runner.shape_of(storage));
  if (!is_watched(graph[storage]) || count == 0) return;
  visit(storage, {runner.address_of(storage), graph[storage].type, count});
  for (auto& [view, copy] : parts_[storage]) {
    // One whose size is read later is seen only as its whole.
    if (!std::ranges::all_of(copy.symbols(), [&](const Symbol& symbol) { return runner.is_known(symbol); }))
      continue;
    copy.bind(runner.symbols());
    const Operand& part = copy.problem().outputs[0];
    if (part.bytes() == 0) continue;
    if (part.bytes() > scratch_bytes_) scratch_ = runtime.weights().allocate(scratch_bytes_ = part.bytes());
    const Route route;
    const Choice choice = heuristic_choice(runtime, {copy.problem(), {route, {}}, {.workspace = 0}});
    const Launch launch{choice.kernel, {.inputs = {runner.address_of(view)}, .outputs = {scratch_.get()}}};
    runtime.device().queue({&launch, 1}, nullptr);
    runtime.device().wait(nullptr);
    visit(view, {scratch_.get(), part.type, element_count(part.shape)});
  }
}

void ActivationStream::run(const std::vector<Tensor>& inputs, const Visit& visit) {
  const Executable& engine = context_.executable();
  const Graph& graph = engine.graph();
  const auto node_of = [&](size_t layer) -> const Node& { return graph.nodes[engine.layers()[layer].node]; };
  std::set<ValueId> unseen;
  for (const Port& port : graph.inputs) unseen.insert(port.value);
  context_.set_inputs(inputs);
  context_.step_through(
      [&](size_t layer, const Launch& /*launch*/) {
        for (const ValueId id : node_of(layer).inputs) {
          const ValueId storage = id == no_value ? id : graph.storage_of(id);
          if (unseen.erase(storage) > 0 || given_.contains(storage)) show(storage, visit);
        }
      },
      [&](size_t layer, const Launch& /*launch*/) {
        for (const ValueId id : node_of(layer).outputs) show(id, visit);
      });
}

}  // namespace ridgeline
