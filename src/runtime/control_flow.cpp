#include "runtime/control_flow.h"

#include <algorithm>

namespace ridgeline {
namespace {

bool is_joined(const Node& leave, size_t input) {
  return input + std::get<Leave>(leave.op).joined.size() >= leave.inputs.size();
}

}  // namespace

CallState::Held ControlFlow::passed(ValueId id) {
  const ValueId storage = graph_.storage_of(id);
  const CallState::Held whole = graph_[storage].constant
                                    ? CallState::borrowed(executable_.viewed_constant(storage).memory.get(),
                                                          executable_.viewed_constant(storage).bytes)
                                    : state_.held[storage];
  const int64_t offset = byte_offset(graph_[id], state_.symbols);
  const int64_t bytes = executable_.program().bytes[id].at(state_.symbols);
  if (bytes == 0) return {whole.memory};
  if (offset < 0 || bytes < 0 || offset + bytes > whole.bytes)
    throw InternalError("tensor '{}' reaches outside its memory", graph_[id].name);
  if (offset == 0) return {whole.memory, bytes};
  // Kernels count on the alignment of a storage.
  CallState::Held copy = state_.new_block(bytes);
  device_.queue_copy(copy.memory.get(), whole.memory.get() + offset, bytes, stream_);
  return copy;
}

size_t ControlFlow::after(size_t index, Stream stream) {
  const std::vector<Segment>& segments = executable_.program().segments;
  const Segment& segment = segments[index];
  const Node& node = graph_.nodes[*segment.control];
  stream_ = stream;
  std::span inputs(node.inputs);
  // The branch that was not taken has given nothing.
  if (const auto* choose = std::get_if<Choose>(&node.op))
    inputs =
        inputs.subspan(choose->first.at(state_.symbols) != 0 ? 0 : node.outputs.size(), node.outputs.size());
  passed_.clear();
  for (const ValueId id : inputs) passed_.push_back(passed(id));
  for (const ValueId id : segment.released) state_.held[id] = {};

  size_t next = index + 1;
  if (const auto* entering = std::get_if<Enter>(&node.op)) {
    if (!enter(node, *entering)) {
      leave(node, graph_.nodes[*segments[segment.partner].control]);
      next = segment.partner + 1;
    }
  } else if (std::holds_alternative<Leave>(node.op)) {
    const Node& entry = graph_.nodes[*segments[segment.partner].control];
    if (end_trip(entry, node)) {
      next = segment.partner + 1;
    } else {
      leave(entry, node);
    }
  } else if (std::holds_alternative<Seed>(node.op)) {
    const std::array<uint64_t, 2> key{seed_, draws_++};
    const Hash number = hash_of(std::as_bytes(std::span(key)));
    state_.held[node.outputs[0]] = state_.new_block(sizeof(int64_t));
    device_.queue_copy(state_.held[node.outputs[0]].memory.get(), &number, sizeof(int64_t), stream);
  } else {
    if (const auto* reading = std::get_if<ReadSizes>(&node.op)) read(node, *reading);
    for (size_t i = 0; i < passed_.size(); ++i) state_.held[node.outputs[i]] = std::move(passed_[i]);
  }
  passed_.clear();
  return next;
}

void ControlFlow::read(const Node& node, const ReadSizes& op) {
  numbers_.resize(op.symbols.size());
  device_.queue_copy(numbers_.data(), passed_[0].memory.get(), passed_[0].bytes, stream_);
  device_.wait(stream_);
  for (size_t i = 0; i < numbers_.size(); ++i) {
    const Symbol& symbol = *op.symbols[i].symbol();
    // "To the end" is written as the largest integer.
    const int64_t value = std::clamp(numbers_[i], -Size::limit, Size::limit);
    if (value < symbol.least || value > symbol.most)
      throw UserError("node '{}' is given the size {}, which is out of range. Check the inputs",
                      node.sources[0], numbers_[i]);
    state_.symbols[symbol.id] = value;
  }
}

void ControlFlow::carry(const Node& entry, const std::vector<ValueId>& sources) {
  const auto& op = std::get<Enter>(entry.op);
  // One carried size may become another's, so all are found before any is set.
  const auto for_each_varying = [&](const auto& visit) {
    for (int64_t i = 0; i < op.carried && !op.varying.empty(); ++i) {
      for (size_t axis = 0; axis < op.shapes[i].size(); ++axis) {
        if (std::ranges::count(op.varying, op.shapes[i][axis]) > 0)
          visit(op.shapes[i][axis], graph_[sources[i]].shape[axis]);
      }
    }
  };
  numbers_.clear();
  for_each_varying(
      [&](const Size& /*symbol*/, const Size& size) { numbers_.push_back(size.at(state_.symbols)); });
  auto next = numbers_.begin();
  for_each_varying([&](const Size& symbol, const Size& /*size*/) { value_of(symbol) = *next++; });
  for (int64_t i = 0; i < op.carried; ++i) state_.held[entry.outputs[i]] = std::move(passed_[i]);
}

bool ControlFlow::enter(const Node& node, const Enter& op) {
  value_of(op.trip) = 0;
  carry(node, node.inputs);
  for (size_t i = op.carried; i < passed_.size(); ++i) state_.held[node.outputs[i]] = std::move(passed_[i]);
  return op.enters.at(state_.symbols) != 0;
}

void ControlFlow::push(Stack& stack, const Node& node, size_t input) {
  const CallState::Held& elements = passed_[input];
  const Sizes& shape = graph_[node.inputs[input]].shape;
  const int joins = is_joined(node, input) ? 1 : 0;
  if (joins != 0) stack.shape[0] += shape[0].at(state_.symbols);
  if (!std::equal(shape.begin() + joins, shape.end(), stack.shape.begin() + joins,
                  [&](const Size& size, int64_t first) { return size.at(state_.symbols) == first; })) {
    throw UserError("node '{}' cannot stack an item of {} on those of {}", node.sources[0],
                    shape_text(shape.at(state_.symbols)), shape_text(stack.shape));
  }
  if (stack.filled + elements.bytes > stack.items.bytes) {
    CallState::Held larger = state_.new_block(2 * stack.filled + elements.bytes);
    device_.queue_copy(larger.memory.get(), stack.items.memory.get(), stack.filled, stream_);
    stack.items = std::move(larger);
  }
  device_.queue_copy(stack.items.memory.get() + stack.filled, elements.memory.get(), elements.bytes, stream_);
  stack.filled += elements.bytes;
}

bool ControlFlow::end_trip(const Node& entry, const Node& node) {
  const auto& op = std::get<Leave>(node.op);
  int64_t& trips = value_of(std::get<Enter>(entry.op).trip);
  const size_t first_item = node.inputs.size() - op.stacked;
  for (size_t i = first_item; trips == 0 && i < node.inputs.size(); ++i) {
    stacks_.push_back({.shape = graph_[node.inputs[i]].shape.at(state_.symbols)});
    if (is_joined(node, i)) stacks_.back().shape[0] = 0;
  }
  for (int64_t i = 0; i < op.stacked; ++i)
    push(stacks_[stacks_.size() - op.stacked + i], node, first_item + i);
  const bool again = op.again.at(state_.symbols) != 0;
  for (size_t i = op.shapes.size(); i < first_item; ++i) state_.held[node.outputs[i]] = passed_[i];
  carry(entry, node.inputs);
  if (++trips >= executable_.plan().constraints.trips && again) {
    throw UserError(
        "the loop '{}' has not ended after {} trips, which is the limit. Check the inputs, or build with a "
        "higher --max-trips",
        node.sources[0], trips);
  }
  return again;
}

void ControlFlow::leave(const Node& entry, const Node& node) {
  const auto& op = std::get<Leave>(node.op);
  for (size_t i = 0; i < op.shapes.size(); ++i)
    state_.held[node.outputs[i]] = std::move(state_.held[entry.outputs[i]]);
  const bool has_run = value_of(std::get<Enter>(entry.op).trip) > 0;
  for (size_t i = node.outputs.size(); i-- > node.outputs.size() - op.stacked;) {
    state_.held[node.outputs[i]] = has_run ? std::move(stacks_.back().items) : CallState::Held();
    if (is_joined(node, i) && graph_[node.outputs[i]].shape[0].symbol() != nullptr)
      value_of(graph_[node.outputs[i]].shape[0]) = has_run ? stacks_.back().shape[0] : 0;
    if (has_run) stacks_.pop_back();
  }
}

}  // namespace ridgeline
