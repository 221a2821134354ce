// Scatter and Top, whose threads write to places that the data decides. No two write to the same one.

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {
namespace {

/// The element of `operand` at the loop's coordinates, but at `index` along `axis`.
std::string element(Source& source, std::string_view name, const Operand& operand, const ElementLoop& loop,
                    int64_t axis, std::string index) {
  std::vector<std::string> at = loop.coordinates();
  at[axis] = std::move(index);
  return text(name, "[", source.offset(strides_of(operand), at), "]");
}

}  // namespace

/// A copy of the data, and then a thread for each line of updates, which it applies in order.
Recipe recipe_of(const Scatter& op, const Request& request) {
  const Operand& data = request.input(Scatter::data);
  const Operand& indices = request.input(Scatter::indices);
  const Operand& updates = request.input(Scatter::updates);
  const Pointwise copy = Pointwise::copy(data.type);
  const Problem copying{.op = copy, .inputs = {data}, .outputs = {request.output()}};
  Recipe recipe;
  recipe.stages.push_back(stage_of(copy, {copying, request.tactic, request.target}));
  recipe.stages.back().only_copies = true;
  Extents lines = sizes_of(updates);
  if (count_of(lines).is(0)) return recipe;

  const Extent steps = std::exchange(lines[op.axis], 1);
  Source source(request.problem, request.tactic, request.target);
  const ElementLoop loop(source, lines, strides_of(request.output()), request.tactic,
                         ElementLoop::Vectors::none);
  source.bind_input("indices", Scatter::indices);
  source.bind_input("updates", Scatter::updates);
  source.bind_output("y");
  const std::string target = element(source, "y", request.output(), loop, op.axis, "idx(index)");
  std::string value = text("W(widen(", element(source, "updates", updates, loop, op.axis, "step"), "))");
  if (op.reduction != Scatter::Reduction::none)
    value = text("fn_", name_of(op.reduction), "(W(widen(", target, ")), ", value, ")");
  const std::string index = element(source, "indices", indices, loop, op.axis, "step");
  const std::string size = source.size_text(size_at(data, op.axis));
  recipe.stages.push_back(loop.finish_bare(
      text("for (idx step = 0; step < ", source.size_text(steps), "; ++step) {\ni64 index = ", index,
           ";\nif (index < 0) index += ", size, ";\nif (u64(index) < ", size, ") ", target,
           " = convert<y_t>(", value, ");\nelse report(fault);\n}\n")));
  return recipe;
}

Stage counting_stage(const Top& op, const Request& request) {
  const Operand& x = request.input();
  Source source(request.problem, request.tactic, request.target);
  const ElementLoop loop(source, sizes_of(x), Extents(x.shape.size()), request.tactic,
                         ElementLoop::Vectors::none);
  source.bind_input("x", 0);
  source.bind_output("y");
  const std::string& place = loop.coordinates()[op.axis];
  const std::string own = element(source, "x", x, loop, op.axis, place);
  const std::string other = element(source, "x", x, loop, op.axis, "step");
  const std::string result = element(source, "y", request.output(), loop, op.axis, "rank");
  const std::string count = source.size_text(size_at(request.output(), op.axis));
  return loop.finish_bare(text("const auto own = widen(", own,
                               ");\nidx rank = 0;\nfor (idx step = 0; step < ",
                               source.size_text(size_at(x, op.axis)), " && rank < ", count,
                               "; ++step) {\nconst auto other = widen(", other,
                               ");\nconst bool above = other > own || (other != other && own == own);\n"
                               "const bool below = other < own || (own != own && other == other);\nrank += ",
                               op.largest ? "above" : "below", " || (!above && !below && step < ", place,
                               ");\n}\nif (rank < ", count, ") ", result, " = ", place, ";\n"));
}

}  // namespace ridgeline::cuda
