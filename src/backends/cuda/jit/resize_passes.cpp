// A Resize that interpolates many outputs between two inputs along its output's innermost dimension, as ends
// a segmentation network. A thread cannot read vectors there, so a first pass does the other dimensions,
// while the tensor is still small, and leaves few taps that lie close together.

#include "backends/cuda/jit/extents.h"
#include "backends/cuda/jit/settings.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {
namespace {

/// Below these, the first pass would cost more than it saves.
constexpr int64_t least_growth = 4, fewest_outputs = 1 << 20;

/// The last of the output's order that is not always 1.
size_t innermost_of(const Operand& y) {
  Shape order = order_of(y);
  std::erase_if(order, [&](int64_t axis) { return size_at(y, axis).is(1); });
  return order.empty() ? 0 : order.back();
}

bool interpolates_images(const Resize& op, const Problem& problem) {
  return op.mode != Resize::Mode::nearest && computes_in_f32(problem.outputs[0].type) &&
         op.scales.size() >= 4;
}

}  // namespace

Offer offer_resize(const Problem& problem, const Tactic& base, const LayerKnobs& knobs,
                   const Target& target) {
  const Operand& y = problem.outputs[0];
  const size_t inner = innermost_of(y);
  if (!interpolates_images(std::get<Resize>(problem.op), problem) ||
      element_count(y.shape) < fewest_outputs ||
      y.shape[inner] < least_growth * problem.inputs[0]->shape[inner]) {
    return offer_elements(problem, base, knobs, target);
  }
  Offer offer;
  add_candidate(offer, base, {{"separable", 1}}, "across the lines, and then along them");
  return offer;
}

Recipe recipe_of(const Resize& op, const Request& request) {
  if (request.tactic.get("separable") == 0) return Recipe::of(resize_stage(op, request));
  const Problem& problem = request.problem;
  if (!interpolates_images(op, problem)) refuse(request.tactic, "it does not interpolate images of floats");
  const Operand& y = request.output();
  const size_t inner = innermost_of(y);
  Extents sizes = sizes_of(y);
  sizes[inner] = size_at(request.input(), inner);
  const Operand between = dense_operand(DType::f32, sizes, order_of(y));
  Resize across = op, along = op;
  across.sizes = between.shape;
  for (size_t axis = 0; axis < op.scales.size(); ++axis) (axis == inner ? across : along).scales[axis] = 1;

  Recipe recipe{.workspace_bytes = between.bytes()};
  append_step(recipe, {across, problem.precision, problem.inputs, {between}}, {Slot::input(0)},
              Slot::workspace(), request);
  append_step(recipe, {along, problem.precision, {between}, problem.outputs}, {Slot::workspace()},
              Slot::output(0), request);
  return recipe;
}

}  // namespace ridgeline::cuda
