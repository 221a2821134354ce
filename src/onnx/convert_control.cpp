// If, Loop and Scan. The branch that is taken is inlined, and loops are unrolled.

#include <algorithm>
#include <limits>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

ValueId with_outputs(Call& c, const std::vector<ValueId>& results) {
  if (results.size() != c.output_count()) {
    throw UserError("it has {} outputs, but its graph gives {}. Export the model again", c.output_count(),
                    results.size());
  }
  for (size_t i = 1; i < results.size(); ++i) c.set_output(i, results[i]);
  return results.front();
}

ValueId branch(Call& c) {
  const auto yes = c.required<Subgraph>("then_branch"), no = c.required<Subgraph>("else_branch");
  return with_outputs(c, c.run(c.known_integer(0, "condition") != 0 ? *yes : *no));
}

ValueId tensor_output(ValueId id) {
  if (id < 0) throw UserError("its body gives a sequence where a tensor is needed");
  return id;
}

/// What Loop and Scan share. The body gives the state for the next iteration, and then an item for each
/// stack.
class Iterations {
 public:
  Iterations(Call& c, std::vector<ValueId> state) : state(std::move(state)), c_(c) {
    if (this->state.size() > c.output_count()) throw UserError("it has fewer outputs than carried values");
    stacks_.resize(c.output_count() - this->state.size());
  }

  void take(std::span<const ValueId> results) {
    if (results.size() != c_.output_count()) {
      throw UserError("it has {} outputs, but its body gives {}. Export the model again", c_.output_count(),
                      results.size());
    }
    std::ranges::copy(results.first(state.size()), state.begin());
    for (size_t i = 0; i < stacks_.size(); ++i)
      stacks_[i].push_back(tensor_output(results[state.size() + i]));
  }
  /// Whether stacks are wanted, and no iteration has shown the shapes of their items.
  bool lacks_shapes() const { return !stacks_.empty() && stacks_.front().empty(); }
  /// Takes only those shapes from `results`.
  void take_shapes(std::span<const ValueId> results) {
    const std::vector<ValueId> before = state;
    take(results);
    state = before;
    empty_ = true;
  }
  /// The state and the latest items.
  std::vector<ValueId> latest() const {
    std::vector<ValueId> values = state;
    for (const std::vector<ValueId>& stack : stacks_) {
      if (!stack.empty()) values.push_back(stack.back());
    }
    return values;
  }

  /// `axes` and `backwards` have an entry for each stack.
  ValueId finish(const Shape& axes, const Shape& backwards) {
    for (size_t i = 0; i < stacks_.size(); ++i) {
      if (backwards[i] != 0) std::ranges::reverse(stacks_[i]);
      const int64_t axis = checked_axis(axes[i], c_.rank(stacks_[i].front()) + 1);
      const ValueId all = c_.stack(stacks_[i], axis);
      state.push_back(empty_ ? c_.slice(all, axis, 0, 0) : all);
    }
    return with_outputs(c_, state);
  }
  size_t stack_count() const { return stacks_.size(); }

  std::vector<ValueId> state;

 private:
  Call& c_;
  std::vector<std::vector<ValueId>> stacks_;
  bool empty_ = false;
};

ValueId loop(Call& c) {
  const auto body = c.required<Subgraph>("body");
  if (body->outputs.empty()) throw UserError("its body has no outputs. Export the model again");
  const int64_t trips =
      c.has_input(0) ? c.known_integer(0, "trip count") : std::numeric_limits<int64_t>::max();
  std::vector<ValueId> initial;
  for (size_t i = 2; i < c.input_count(); ++i) initial.push_back(c.any_input(i));
  Iterations iterations(c, std::move(initial));
  const auto run = [&](int64_t trip) {
    std::vector<ValueId> inputs{c.scalar(static_cast<double>(trip), DType::i64), c.scalar(1, DType::boolean)};
    inputs.insert(inputs.end(), iterations.state.begin(), iterations.state.end());
    return c.run(*body, inputs);
  };
  // A loop that is given only a trip count ignores its body's condition.
  const bool conditional = c.has_input(1) || !c.has_input(0);
  ValueId condition = c.has_input(1) ? c.scalar_input(1) : c.scalar(1, DType::boolean);
  for (int64_t trip = 0; trip < trips; ++trip) {
    if (c.value_of(condition, "condition", iterations.latest()).real_at(0) == 0) break;
    const std::vector<ValueId> results = run(trip);
    iterations.take(std::span(results).subspan(1));
    if (conditional) condition = c.reshape(tensor_output(results.front()), {});
  }
  if (iterations.lacks_shapes()) {
    const std::vector<ValueId> results = run(0);
    iterations.take_shapes(std::span(results).subspan(1));
  }
  const Shape zeros(iterations.stack_count(), 0);
  return iterations.finish(zeros, zeros);
}

Shape list_of(Call& c, std::string_view name, size_t count) {
  const Shape values = c.find<Shape>(name).value_or(Shape(count, 0));
  check_length(values, count, name);
  return values;
}

ValueId scan(Call& c) {
  if (c.opset() < 9)
    throw UserError("it is supported from opset 9 on. Convert the model with onnx.version_converter");
  const auto body = c.required<Subgraph>("body");
  const std::vector<ValueId> given = c.inputs();
  const auto count = c.required<int64_t>("num_scan_inputs");
  if (count < 1 || count > std::ssize(given))
    throw UserError("it cannot scan {} of its {} inputs", count, given.size());
  const Shape axes = list_of(c, "scan_input_axes", count),
              backwards = list_of(c, "scan_input_directions", count);
  std::vector<ValueId> scanned(given.end() - count, given.end());
  for (int64_t i = 0; i < count; ++i) {
    scanned[i] = c.moved(scanned[i], checked_axis(axes[i], c.rank(scanned[i])), 0);
    if (c.shape(scanned[i])[0] != c.shape(scanned[0])[0])
      throw UserError("the inputs that it scans differ in length");
  }
  const int64_t length = c.shape(scanned[0])[0];
  Iterations iterations(c, {given.begin(), given.end() - count});
  const auto run = [&](int64_t step) {
    std::vector<ValueId> inputs = iterations.state;
    for (int64_t i = 0; i < count; ++i) {
      const Shape shape = c.shape(scanned[i]);
      inputs.push_back(length == 0 ? c.filled({shape.begin() + 1, shape.end()}, 0, c.type(scanned[i]))
                                   : c.item(scanned[i], 0, backwards[i] != 0 ? length - 1 - step : step));
    }
    return c.run(*body, inputs);
  };
  for (int64_t step = 0; step < length; ++step) iterations.take(run(step));
  if (iterations.lacks_shapes()) iterations.take_shapes(run(0));
  return iterations.finish(list_of(c, "scan_output_axes", iterations.stack_count()),
                           list_of(c, "scan_output_directions", iterations.stack_count()));
}

constexpr Converter table[] = {
    {"If", branch},
    {"Loop", loop},
    {"Scan", scan},
};

}  // namespace

std::span<const Converter> control_converters() { return table; }

}  // namespace ridgeline::importer
