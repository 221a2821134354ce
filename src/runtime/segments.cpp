#include "runtime/segments.h"

#include <algorithm>
#include <set>

#include "base/assume.h"
#include "ops/infer.h"
#include "ops/op_sizes.h"

namespace ridgeline {
namespace {

void add_symbols(const Size& size, std::set<int64_t>& ids) {
  size.for_each_symbol([&](const Symbol& symbol) { ids.insert(symbol.id); });
}

void add_symbols(const Value& value, std::set<int64_t>& ids) {
  for (const Size& size : value.shape) add_symbols(size, ids);
  for (const Size& size : value.layout.strides) add_symbols(size, ids);
  add_symbols(value.offset, ids);
}

class ProgramMaker {
 public:
  ProgramMaker(const Graph& graph, const Schedule& schedule) : graph_(graph), schedule_(schedule) {}

  Program make() && {
    find_bytes();
    cut();
    if (!is_fixed_) find_conditions();
    find_outside();
    if (!is_fixed_) find_symbols();
    return std::move(program_);
  }

 private:
  void find_bytes() {
    std::map<std::tuple<DType, uint64_t, int64_t>, ValueId> firsts;
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      const Size& bytes = program_.bytes.emplace_back(graph_[id].bytes());
      program_.first_alike.push_back(
          firsts.try_emplace({graph_[id].type, bytes.hash(), bytes.constant_term()}, id).first->second);
    }
  }

  void cut() {
    std::vector<Segment>& all = program_.segments;
    all.emplace_back();
    std::vector<size_t> entered;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Op& op = graph_.nodes[i].op;
      if (!is_control(op)) continue;
      all.back().control = i;
      if (std::holds_alternative<Enter>(op)) entered.push_back(all.size() - 1);
      if (const auto* leave = std::get_if<Leave>(&op)) {
        if (entered.empty() || std::get<Enter>(graph_.nodes[*all[entered.back()].control].op).carried !=
                                   std::ssize(leave->shapes))
          throw InternalError("'{}' ends no body", graph_.nodes[i].name);
        all.back().partner = entered.back();
        all[entered.back()].partner = all.size() - 1;
        entered.pop_back();
      }
      all.emplace_back();
    }
    if (!entered.empty()) throw InternalError("a body has no end");
    size_t step = 0, buffer = 0;
    for (size_t i = 0; i < all.size(); ++i) {
      all[i].first_step = step, all[i].first_buffer = buffer;
      while (step < schedule_.steps.size() && segment_of_[layers_[schedule_.steps[step].layer]] == i) ++step;
      while (buffer < schedule_.stack.size() && schedule_.stack[buffer].segment == i) ++buffer;
      all[i].end_step = step, all[i].end_buffer = buffer;
    }
  }

  void find_conditions() {
    std::set<std::tuple<size_t, uint64_t, int64_t>> seen;
    const auto add = [&](const Condition& condition) {
      if (seen.emplace(condition.segment, condition.holds.hash(), condition.holds.constant_term()).second)
        program_.segments.at(condition.segment).conditions.push_back(condition);
    };
    std::ranges::for_each(graph_.conditions, add);
    Assumptions assumptions;
    for (size_t i = 0; i < graph_.nodes.size(); ++i) {
      const Node& node = graph_.nodes[i];
      const ValueTypes outputs = infer_values(node.op, graph_.types_of(node.inputs));
      for (size_t k = 0; k < outputs.size(); ++k)
        assume_same(outputs[k].shape, graph_[node.outputs[k]].shape);
      for (const Size& truth : assumptions.take())
        add({truth, node.sources[0], static_cast<int64_t>(segment_of_[i])});
    }
  }

  bool may_lie_outside(ValueId storage) const {
    if (graph_[storage].constant) return false;
    if (!is_fixed_) return schedule_.stacked_at[storage] < 0;
    const auto is_port = [&](const Port& port) { return graph_.storage_of(port.value) == storage; };
    return std::ranges::any_of(graph_.inputs, is_port) || std::ranges::any_of(graph_.outputs, is_port);
  }

  void find_outside() {
    std::vector<Segment>& all = program_.segments;
    std::map<ValueId, size_t> last_use;
    // These have their memory already, even where a layer writes to them, as it does to a state's buffer.
    std::set<ValueId> given;
    for (const Port& port : graph_.inputs) given.insert(port.value);
    for (const Node& node : graph_.nodes) {
      if (std::holds_alternative<Enter>(node.op)) given.insert(node.outputs.begin(), node.outputs.end());
    }
    for (size_t i = 0; i < all.size(); ++i) {
      Segment& segment = all[i];
      std::set<ValueId> seen;
      const auto use = [&](ValueId id) {
        if (id == no_value || !seen.insert(graph_.storage_of(id)).second ||
            !may_lie_outside(graph_.storage_of(id)))
          return;
        segment.outside.push_back(graph_.storage_of(id));
        last_use[graph_.storage_of(id)] = std::max(last_use[graph_.storage_of(id)], i);
      };
      for (size_t step = segment.first_step; step < segment.end_step; ++step) {
        for (const ValueId id : node_at(step).outputs) {
          if (!given.contains(graph_.storage_of(id))) use(id);
        }
      }
      segment.written = segment.outside.size();
      for (size_t step = segment.first_step; step < segment.end_step; ++step)
        std::ranges::for_each(node_at(step).inputs, use), std::ranges::for_each(node_at(step).outputs, use);
      if (!segment.control) {
        std::ranges::for_each(graph_.outputs, use, &Port::value);
        continue;
      }
      const Node& control = graph_.nodes[*segment.control];
      for (const ValueId id : control.inputs)
        last_use[graph_.storage_of(id)] = std::max(last_use[graph_.storage_of(id)], i);
      // What is not carried must last for all trips.
      if (const auto* enter = std::get_if<Enter>(&control.op)) {
        for (size_t k = enter->carried; k < control.outputs.size(); ++k)
          last_use[control.outputs[k]] = segment.partner + 1;
      }
    }
    for (const auto& [storage, segment] : last_use) all[segment].released.push_back(storage);
  }

  void find_symbols() {
    std::set<int64_t> all, of_inputs, of_outputs;
    for (Segment& segment : program_.segments) {
      std::set<int64_t> ids;
      const auto add = [&](ValueId id) {
        if (id != no_value) add_symbols(graph_[id], ids), add_symbols(graph_[graph_.storage_of(id)], ids);
      };
      for (size_t step = segment.first_step; step < segment.end_step; ++step) {
        std::ranges::for_each(node_at(step).inputs, add);
        std::ranges::for_each(node_at(step).outputs, add);
        for_each_size(node_at(step).op, [&](const Size& size) { add_symbols(size, ids); });
      }
      if (!segment.control) std::ranges::for_each(graph_.outputs, add, &Port::value);
      for (const Condition& condition : segment.conditions) add_symbols(condition.holds, ids);
      segment.symbols.assign(ids.begin(), ids.end());
      all.merge(ids);
    }
    for (const Value& value : graph_.values) add_symbols(value, all);
    for (const Node& node : graph_.nodes)
      for_each_size(node.op, [&](const Size& size) { add_symbols(size, all); });
    program_.symbol_count = all.empty() ? 0 : *all.rbegin() + 1;
    for (const Port& port : graph_.inputs) add_symbols(graph_[port.value], of_inputs);
    for (const Port& port : graph_.outputs) {
      for (const Size& size : graph_[port.value].shape) add_symbols(size, of_outputs);
    }
    program_.foresees_outputs = std::ranges::includes(of_inputs, of_outputs);
  }

  const Node& node_at(size_t step) const { return graph_.nodes[layers_[schedule_.steps[step].layer]]; }

  const Graph& graph_;
  const Schedule& schedule_;
  const bool is_fixed_ = graph_.is_fixed();
  const std::vector<size_t> layers_ = layer_nodes(graph_), segment_of_ = segments_of(graph_);
  Program program_;
};

}  // namespace

Program make_program(const Graph& graph, const Schedule& schedule) {
  return ProgramMaker(graph, schedule).make();
}

}  // namespace ridgeline
