// Scatter and Top, whose threads write to places that the data decides. No two write to the same one.

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {
namespace {

Tactic without_vectors(Tactic tactic) {
  tactic.settings["vector"] = 1;
  return tactic;
}

/// The element of `operand` at the loop's coordinates, but at `index` along `axis`.
std::string element(std::string_view name, const Operand& operand, const ElementLoop& loop, int64_t axis,
                    std::string index) {
  std::vector<std::string> at = loop.coordinates();
  at[axis] = std::move(index);
  return fmt::format("{}[{}]", name, offset_text(operand.shape, operand.layout.strides, at));
}

}  // namespace

/// A copy of the data, and then a thread for each line of updates, which it applies in order.
Recipe recipe_of(const Scatter& op, const Request& request) {
  const Operand& data = request.input(Scatter::data);
  const Operand& indices = request.input(Scatter::indices);
  const Operand& updates = request.input(Scatter::updates);
  const Pointwise copy = Pointwise::copy(data.type);
  const Problem copying{.op = copy, .inputs = {data}, .outputs = {request.output()}};
  Recipe recipe{{stage_of(copy, {copying, request.tactic, request.target})}};
  if (element_count(updates.shape) == 0) return recipe;

  Shape lines = updates.shape;
  lines[op.axis] = 1;
  const ElementLoop loop(lines, request.output().layout.strides, without_vectors(request.tactic));
  Source source(request.problem, request.tactic, request.target);
  source.bind_input("indices", Scatter::indices);
  source.bind_input("updates", Scatter::updates);
  source.bind_output("y");
  const std::string target = element("y", request.output(), loop, op.axis, "idx(index)");
  std::string value = fmt::format("W(widen({}))", element("updates", updates, loop, op.axis, "step"));
  if (op.reduction != Scatter::Reduction::none)
    value = fmt::format("fn_{}(W(widen({})), {})", name_of(op.reduction), target, value);
  recipe.stages.push_back(loop.finish_bare(
      source, fmt::format("for (idx step = 0; step < {0}; ++step) {{\ni64 index = {1};\n"
                          "if (index < 0) index += {2};\nif (u64(index) < {2}) {3} = "
                          "convert<y_t>({4});\nelse report(fault);\n}}\n",
                          updates.shape[op.axis], element("indices", indices, loop, op.axis, "step"),
                          data.shape[op.axis], target, value)));
  return recipe;
}

/// A thread for each element counts those of its line that come before it, and stops once too many do.
Stage stage_of(const Top& op, const Request& request) {
  const Operand& x = request.input();
  const ElementLoop loop(x.shape, row_major_strides(x.shape), without_vectors(request.tactic));
  Source source(request.problem, request.tactic, request.target);
  source.bind_input("x", 0);
  source.bind_output("y");
  const std::string& place = loop.coordinates()[op.axis];
  return loop.finish_bare(
      source, fmt::format("const auto own = widen({0});\nidx rank = 0;\n"
                          "for (idx step = 0; step < {1} && rank < {2}; ++step) {{\n"
                          "const auto other = widen({3});\n"
                          "const bool above = other > own || (other != other && own == own);\n"
                          "const bool below = other < own || (own != own && other == other);\n"
                          "rank += {4} || (!above && !below && step < {5});\n}}\n"
                          "if (rank < {2}) {6} = {5};\n",
                          element("x", x, loop, op.axis, place), x.shape[op.axis], op.count,
                          element("x", x, loop, op.axis, "step"), op.largest ? "above" : "below", place,
                          element("y", request.output(), loop, op.axis, "rank")));
}

}  // namespace ridgeline::cuda
