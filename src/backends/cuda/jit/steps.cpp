// The generic tactics that run other operators' kernels in turn.

#include <algorithm>

#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/generators.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline::cuda {
namespace {

/// A second launch costs about as much as reading this many elements on each multiprocessor.
constexpr int64_t reads_a_launch = 50'000;

/// Whether it is two pools, each along some of the axes.
bool is_separable(const Pool& op) {
  return op.kernel.back() > 1 && element_count(op.kernel) > op.kernel.back();
}

/// `op` along the axes from `first` up to `last`, and nothing along the others.
Pool along(Pool op, size_t first, size_t last) {
  for (size_t i = 0; i < op.kernel.size(); ++i) {
    if (i >= first && i < last) continue;
    op.kernel[i] = op.strides[i] = op.dilations[i] = 1;
    op.pads_begin[i] = op.pads_end[i] = 0;
  }
  return op;
}

/// A pool's input after the pass along the last axis.
Operand half_pooled(const Problem& problem) {
  const Operand& x = *problem.inputs[0];
  Extents sizes = sizes_of(x);
  sizes.back() = size_at(problem.outputs[0], sizes.size() - 1);
  const bool rounds = std::get<Pool>(problem.op).kind == Pool::Kind::average && computes_in_f32(x.type);
  return dense_operand(rounds ? DType::f32 : x.type, sizes, order_of(x));
}

/// The tactic of a step. The whole's tactic does not name it, so it must not depend on sizes that are open.
Tactic step_tactic(const Problem& step, const Target& target) {
  if (is_open(step)) {
    const bool serial = is_matrix_op(step.op);
    const auto vector = std::min<int64_t>(8, 16 / static_cast<int64_t>(size_of(step.outputs[0].type)));
    return {"",
            {{"vector", serial ? 1 : vector},
             {"block", 256},
             {"threads", 32},
             {"across", 8},
             {"along", 32},
             {"split", 1}}};
  }
  const Route route = Route().with(knobs::reduce_split, "1");
  const Tactic tactic = generic_generator.offer(step, {route}, target).candidates.at(0).tactic;
  return tactic.get("separable") == 0 ? tactic
                                      : offer_elements(step, {}, {route}, target).candidates.at(0).tactic;
}

/// A result that only later steps read. Nothing tells which of its sizes follow the problem's open ones.
Operand inner_result(const TensorType& type, const Problem& problem) {
  Extents sizes;
  for (const int64_t size : type.shape) sizes.emplace_back(size, is_open(problem));
  return dense_operand(type.type, sizes);
}

}  // namespace

void append_step(Recipe& recipe, const Problem& step, const std::vector<Slot>& inputs, Slot output,
                 const Request& request) {
  Tactic tactic = step_tactic(step, request.target);
  for (const char* name : {"overlap", "fast", "any_size"}) tactic.settings[name] = request.tactic.get(name);
  Recipe own = generic_generator.generate(step, tactic, request.target);
  if (own.stages.size() != 1 || own.workspace_bytes > 0)
    refuse(request.tactic, "a step needs memory of its own");
  Stage& stage = own.stages[0];
  for (Slot& slot : stage.parameters) {
    if (slot.kind != Slot::Kind::fault)
      slot = slot.kind == Slot::Kind::input ? inputs.at(slot.index) : output;
  }
  recipe.stages.push_back(std::move(stage));
}

Recipe recipe_of(const Composite& op, const Request& request) {
  const Problem& problem = request.problem;
  const Types types = op.step_types(OptionalTypes(problem.inputs.begin(), problem.inputs.end()));
  Recipe recipe;
  std::vector<Operand> results;
  std::vector<Slot> places;
  for (size_t i = 0; i < op.body.size(); ++i) {
    const Composite::Step& step = op.body[i];
    const std::vector<std::optional<Operand>> inputs =
        Composite::gather(step.inputs, problem.inputs, results);
    std::vector<Slot> slots;
    for (const int64_t source : step.inputs)
      slots.push_back(source >= 0 ? Slot::input(source) : places[Composite::result_of(source)]);
    if (const auto output = std::ranges::find(op.results, i); output != op.results.end()) {
      results.push_back(problem.outputs[output - op.results.begin()]);
      places.push_back(Slot::output(output - op.results.begin()));
    } else {
      results.push_back(inner_result(types[i], problem));
      places.push_back(Slot::workspace(recipe.workspace_bytes));
      recipe.workspace_bytes += round_up(types[i].bytes(), 256);
    }
    append_step(recipe, {step.op, problem.precision, inputs, {results[i]}}, slots, places[i], request);
  }
  return recipe;
}

Recipe recipe_of(const Pool& op, const Request& request) {
  if (request.tactic.get("separable") == 0) return Recipe::of(pool_stage(op, request));
  if (!is_separable(op)) refuse(request.tactic, "its window has only one dimension");
  const Problem& problem = request.problem;
  const Operand between = half_pooled(problem);
  const size_t last = op.kernel.size() - 1;
  Recipe recipe{.workspace_bytes = between.bytes()};
  append_step(recipe, {along(op, last, last + 1), problem.precision, problem.inputs, {between}},
              {Slot::input(0)}, Slot::workspace(), request);
  append_step(recipe, {along(op, 0, last), problem.precision, {between}, problem.outputs},
              {Slot::workspace()}, Slot::output(0), request);
  return recipe;
}

Offer offer_pool(const Problem& problem, const Tactic& base, const LayerKnobs& knobs, const Target& target) {
  const auto& op = std::get<Pool>(problem.op);
  Offer offer = offer_elements(problem, base, knobs, target);
  if (!is_separable(op)) return offer;
  add_candidate(offer, base, {{"separable", 1}}, "along the rows, and then down the columns");
  const int64_t outputs = element_count(problem.outputs[0].shape), taps = element_count(op.kernel);
  const int64_t reads =
      element_count(half_pooled(problem).shape) * (op.kernel.back() + 2) + outputs * taps / op.kernel.back();
  if (taps > 64 || outputs * taps - reads > reads_a_launch * target.multiprocessors)
    std::rotate(offer.candidates.begin(), offer.candidates.end() - 1, offer.candidates.end());
  return offer;
}

}  // namespace ridgeline::cuda
