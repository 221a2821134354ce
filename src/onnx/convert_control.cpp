// If, Loop and Scan. A branch that is always taken is inlined, and a short loop is unrolled. The others
// become bodies, unless they pass what a body cannot, such as a tensor whose rank changes.

#include <algorithm>
#include <limits>
#include <utility>

#include "onnx/appends.h"
#include "onnx/body.h"
#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

/// A loop is unrolled if its trips together have no more ONNX nodes than this, and are known.
constexpr int64_t most_unrolled_nodes = 256;
constexpr Symbol any_truth{.most = 1, .typical = 1};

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
  const Size taken = c.size_input(0, "condition", any_truth);
  if (taken.is_fixed()) return with_outputs(c, c.run(taken != 0 ? *yes : *no));
  const auto results_of = [&](const GraphRecord& graph, const Size& enters) {
    const Body body(c, graph, enters);
    return body.leave(body.run());
  };
  std::vector<ValueId> both = results_of(*yes, taken);
  const size_t count = both.size();
  std::ranges::copy(results_of(*no, is_equal(taken, 0)), std::back_inserter(both));
  if (both.size() != 2 * count)
    throw UserError("its branches have different numbers of outputs. Export the model again");
  return with_outputs(c, c.emit_all(Choose{.first = taken}, both));
}

void check_body_outputs(const Call& c, size_t count, size_t carried) {
  if (count != c.output_count() || count < carried)
    throw UserError("it has {} outputs, but its body gives {}. Export the model again", c.output_count(),
                    count);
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
    check_body_outputs(c_, results.size(), state.size());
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

  /// The state and the stacks. `axes` and `backwards` have an entry for each stack.
  std::vector<ValueId> results(const Shape& axes, const Shape& backwards) const {
    std::vector<ValueId> values = state;
    for (size_t i = 0; i < stacks_.size(); ++i) {
      std::vector<ValueId> items = stacks_[i];
      if (backwards[i] != 0) std::ranges::reverse(items);
      const int64_t axis = checked_axis(axes[i], c_.rank(items.front()) + 1);
      const ValueId all = c_.stack(std::move(items), axis);
      values.push_back(empty_ ? c_.slice(all, axis, 0, 0) : all);
    }
    return values;
  }
  std::vector<ValueId> results() const { return results(Shape(stacks_.size(), 0), Shape(stacks_.size(), 0)); }

  std::vector<ValueId> state;

 private:
  Call& c_;
  std::vector<std::vector<ValueId>> stacks_;
  bool empty_ = false;
};

struct TripResults {
  ValueId condition = no_value;
  /// What it carries on, and then the items to stack.
  std::vector<ValueId> values;
  /// To be joined along their first axes.
  std::vector<ValueId> joined;
};
using Trip = std::function<TripResults(const Body&, ValueId number, const std::vector<ValueId>& state)>;

/// Up to `trips`, while the conditions hold. Gives the state, the stacks and what is joined.
std::vector<ValueId> planned_loop(Call& c, const GraphRecord& graph, const Size& trips, const Size& enters,
                                  std::vector<ValueId> state, const Trip& trip,
                                  const std::vector<ValueId>& given = {}) {
  const int64_t carried = std::ssize(state);
  // Kernels read the trip's number from a tensor, and sizes from a symbol.
  state.push_back(c.scalar(0, DType::i64));
  const Body body(c, graph, min_of(enters, is_at_most(1, trips)), state, given);
  const ValueId number = body.carried().back();
  c.sizes().note(number, {{body.trip()}});
  auto [condition, results, joined] = trip(body, number, {body.carried().begin(), body.carried().end() - 1});
  const Size goes_on = c.sizes_of(c.reshape(tensor_output(condition), {}), "condition", any_truth).front();
  results.insert(results.begin() + carried, c.shifted(number, 1));
  results = body.leave(results, min_of(goes_on, is_at_most(body.trip() + 2, trips)),
                       std::ssize(results) - carried - 1,
                       goes_on == 1 && enters == 1 ? max_of(trips, 0) : body.trip(), joined);
  results.erase(results.begin() + carried);
  return results;
}

/// What `planned` gives, unless the loop is short enough for `unrolled`, or cannot be planned.
ValueId either_way(Call& c, const std::function<std::vector<ValueId>(int64_t most_trips)>& unrolled,
                   const std::function<std::vector<ValueId>()>& planned) {
  const int64_t few =
      most_unrolled_nodes / std::max<int64_t>(std::ssize(c.required<Subgraph>("body")->nodes), 1);
  std::vector<ValueId> results;
  const bool done = !c.is_staged() && (c.scopes().attempt([&] { results = unrolled(few); }) ||
                                       c.scopes().attempt([&] { results = planned(); }));
  return with_outputs(c, done ? results : unrolled(std::numeric_limits<int64_t>::max()));
}

void check_unrolled(int64_t trips, int64_t most_trips) {
  if (trips > most_trips) throw UserError("it is too long to unroll");
}

ValueId loop(Call& c) {
  const auto graph = c.required<Subgraph>("body");
  if (graph->outputs.empty()) throw UserError("its body has no outputs. Export the model again");
  const Size trips = c.has_input(0) ? min_of(c.size_input(0, "trip count"), Size::limit) : Size(Size::limit);
  std::vector<ValueId> initial;
  for (size_t i = 2; i < c.input_count(); ++i) initial.push_back(c.any_input(i));
  // A loop that is given only a trip count ignores its body's condition.
  const bool conditional = c.has_input(1) || !c.has_input(0);
  const ValueId yes = c.scalar(1, DType::boolean), first_condition = c.has_input(1) ? c.scalar_input(1) : yes;
  const auto inputs_of = [&](ValueId number, std::vector<ValueId> state) {
    state.insert(state.begin(), {number, yes});
    return state;
  };
  const auto unrolled = [&](int64_t most_trips) {
    Iterations iterations(c, initial);
    const auto run = [&](int64_t trip) {
      return c.run(*graph, inputs_of(c.scalar(trip, DType::i64), iterations.state));
    };
    ValueId condition = first_condition;
    for (int64_t trip = 0; trip < int64_t{trips}; ++trip) {
      if (c.value_of(condition, "condition", iterations.latest()).real_at(0) == 0) break;
      check_unrolled(trip + 1, most_trips);
      const std::vector<ValueId> results = run(trip);
      iterations.take(std::span(results).subspan(1));
      if (conditional) condition = c.reshape(tensor_output(results.front()), {});
    }
    if (iterations.lacks_shapes()) {
      const std::vector<ValueId> results = run(0);
      iterations.take_shapes(std::span(results).subspan(1));
    }
    return iterations.results();
  };
  Appends appends(c, initial);
  const Trip trip = [&](const Body& body, ValueId number, const std::vector<ValueId>& state) {
    const std::vector<ValueId> all = body.run(inputs_of(number, appends.within(state)));
    TripResults results{conditional ? all.front() : yes, {all.begin() + 1, all.end()}};
    check_body_outputs(c, results.values.size(), initial.size());
    results.joined = appends.take(body, results.values);
    return results;
  };
  return either_way(c, unrolled, [&] {
    const Size enters = c.sizes_of(first_condition, "condition", any_truth).front();
    return appends.outputs(planned_loop(c, *graph, trips, enters, appends.tensors(), trip));
  });
}

Shape list_of(Call& c, std::string_view name, size_t count) {
  const Shape values = c.find<Shape>(name).value_or(Shape(count, 0));
  check_length(values, count, name);
  return values;
}

/// Runs the body along the first axis of `scanned`.
Iterations scan_items(Call& c, std::vector<ValueId> state, const std::vector<ValueId>& scanned,
                      const Shape& backwards) {
  const auto body = c.required<Subgraph>("body");
  const int64_t length = c.shape(scanned[0])[0];
  if (std::ranges::any_of(scanned, [&](ValueId x) { return !assume_equal(c.shape(x)[0], length); }))
    throw UserError("the inputs that it scans differ in length");
  Iterations iterations(c, std::move(state));
  const auto run = [&](int64_t step) {
    std::vector<ValueId> inputs = iterations.state;
    for (size_t i = 0; i < scanned.size(); ++i) {
      const Sizes shape = c.shape(scanned[i]);
      inputs.push_back(length == 0 ? c.filled({shape.begin() + 1, shape.end()}, 0, c.type(scanned[i]))
                                   : c.item(scanned[i], 0, backwards[i] != 0 ? length - 1 - step : step));
    }
    return c.run(*body, inputs);
  };
  for (int64_t step = 0; step < length; ++step) iterations.take(run(step));
  if (iterations.lacks_shapes()) iterations.take_shapes(run(0));
  return iterations;
}

/// Of the `given` inputs, the last so many are scanned.
size_t scanned_count(Call& c, size_t given) {
  const auto count = c.required<int64_t>("num_scan_inputs");
  if (count < 1 || std::cmp_greater(count, given))
    throw UserError("it cannot scan {} of its {} inputs", count, given);
  return count;
}

/// In opset 8 every input has a batch axis, and each item of the batch may have its own length. Zeros fill
/// the stacks of the shorter ones.
ValueId scan_batch(Call& c) {
  const size_t count = scanned_count(c, std::max<size_t>(c.input_count(), 1) - 1),
               first_scanned = c.input_count() - count;
  const Shape backwards = list_of(c, "directions", count), whole = c.shape(c.input(first_scanned, 2));
  const int64_t batch = whole[0], longest = whole[1];
  if (batch == 0) throw UserError("its batch is empty");
  const Shape lengths = c.has_input(0) ? c.known_integers(0, "sequence_lens") : Shape(batch, longest);
  check_length(lengths, batch, "sequence_lens");
  std::vector<std::vector<ValueId>> outputs(c.output_count());
  for (int64_t b = 0; b < batch; ++b) {
    if (lengths[b] < 0 || lengths[b] > longest)
      throw UserError("its sequence_lens holds {}, but its inputs have {} steps", lengths[b], longest);
    std::vector<ValueId> state, scanned;
    for (size_t i = 1; i < c.input_count(); ++i) {
      const bool is_scanned = i >= first_scanned;
      const ValueId x = c.input(i, is_scanned ? 2 : 1);
      if (c.shape(x)[0] != batch || (is_scanned && c.shape(x)[1] != longest))
        throw UserError("its inputs differ in batch or length");
      const ValueId item = c.item(x, 0, b);
      (is_scanned ? scanned : state).push_back(is_scanned ? c.slice(item, 0, 0, lengths[b]) : item);
    }
    std::vector<ValueId> results = scan_items(c, state, scanned, backwards).results();
    for (size_t i = state.size(); i < results.size(); ++i) {
      Sizes rest = c.shape(results[i]);
      rest[0] = longest - lengths[b];
      results[i] = c.concat({results[i], c.filled(rest, 0, c.type(results[i]))}, 0);
    }
    for (size_t i = 0; i < results.size(); ++i) outputs[i].push_back(tensor_output(results[i]));
  }
  std::vector<ValueId> stacked;
  for (const std::vector<ValueId>& items : outputs) stacked.push_back(c.stack(items, 0));
  return with_outputs(c, stacked);
}

ValueId scan(Call& c) {
  if (c.opset() < 9) return scan_batch(c);
  std::vector<ValueId> state = c.inputs();
  const size_t count = scanned_count(c, state.size());
  const Shape axes = list_of(c, "scan_input_axes", count);
  std::vector<ValueId> scanned;
  for (size_t i = 0; i < count; ++i) {
    const ValueId x = state[state.size() - count + i];
    scanned.push_back(c.moved(x, checked_axis(axes[i], c.rank(x)), 0));
  }
  state.resize(state.size() - count);
  if (state.size() > c.output_count()) throw UserError("it has fewer outputs than carried values");
  const size_t stacks = c.output_count() - state.size();
  const Shape directions = list_of(c, "scan_input_directions", count),
              stack_axes = list_of(c, "scan_output_axes", stacks),
              stack_directions = list_of(c, "scan_output_directions", stacks);
  const Size length = c.shape(scanned[0])[0];
  const auto unrolled = [&](int64_t most_trips) {
    check_unrolled(length, most_trips);
    return scan_items(c, state, scanned, directions).results(stack_axes, stack_directions);
  };
  const Trip trip = [&](const Body& body, ValueId number, std::vector<ValueId> inputs) {
    for (const ValueId x : body.given()) inputs.push_back(c.gather(x, number));
    TripResults results{c.scalar(1, DType::boolean), body.run(inputs)};
    check_body_outputs(c, results.values.size(), state.size());
    return results;
  };
  return either_way(c, unrolled, [&] {
    std::vector<ValueId> in_order;
    for (size_t i = 0; i < count; ++i) {
      if (!assume_equal(c.shape(scanned[i])[0], length))
        throw UserError("the inputs that it scans differ in length");
      in_order.push_back(directions[i] != 0 ? c.reversed(scanned[i], 0) : scanned[i]);
    }
    std::vector<ValueId> results =
        planned_loop(c, *c.required<Subgraph>("body"), length, 1, state, trip, in_order);
    for (size_t i = 0; i < stacks; ++i) {
      ValueId& stack = results[state.size() + i];
      stack = c.moved(stack_directions[i] != 0 ? c.reversed(stack, 0) : stack, 0,
                      checked_axis(stack_axes[i], c.rank(stack)));
    }
    return results;
  });
}

constexpr Converter control_table[] = {
    {"If", branch},
    {"Loop", loop},
    {"Scan", scan},
};

}  // namespace

std::span<const Converter> control_converters() { return control_table; }

}  // namespace ridgeline::importer
