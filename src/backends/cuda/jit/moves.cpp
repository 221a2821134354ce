// The kernels that move data: Concat, Pad, Gather and Resize, and CumSum with them.

#include <algorithm>

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/stages.h"
#include "ops/operators/resize.h"

namespace ridgeline::cuda {
namespace {

ElementLoop loop_over_output(const Request& request) {
  return {request.output().shape, request.output().layout.strides, request.tactic};
}

/// Reads `operand`, which has the loop's rank, at `coordinates`.
std::string load_at(const ElementLoop& loop, std::string_view name, const Operand& operand,
                    const std::vector<std::string>& coordinates, std::string_view to = "r") {
  const Shape strides = effective_strides(operand);
  return loop.load(name, operand, strides, offset_text(operand.shape, strides, coordinates), to);
}

std::string fill(std::string_view value) {
  return fmt::format("{{ UNROLL for (int i = 0; i < L; ++i) r[i] = convert<W>({}); }}\n", value);
}

std::string padded_index(Pad::Mode mode, std::string_view index, int64_t size) {
  switch (mode) {
    case Pad::Mode::constant: break;
    case Pad::Mode::edge: return fmt::format("min(max({}, idx(0)), idx({}))", index, size - 1);
    case Pad::Mode::wrap: return fmt::format("({0} % {1} + {1}) % {1}", index, size);
    case Pad::Mode::reflect:
      if (size == 1) return "0";
      return fmt::format("{1} - fn_abs(idx(fn_abs({0}) % {2} - {1}))", index, size - 1, 2 * (size - 1));
  }
  return std::string(index);
}

}  // namespace

Stage stage_of(const Concat& op, const Request& request) {
  ElementLoop loop = loop_over_output(request);
  const auto splits_a_vector = [&](const auto& input) { return input->shape[op.axis] % loop.vector() != 0; };
  if (loop.is_inner(op.axis) && std::ranges::any_of(request.problem.inputs, splits_a_vector))
    loop.separate_lanes();
  Source source(request.problem, request.tactic, request.target);
  std::string body;
  int64_t start = 0;
  for (size_t i = 0; i < request.problem.inputs.size(); ++i) {
    const int64_t size = request.input(i).shape[op.axis];
    if (size == 0) continue;
    const std::string name = fmt::format("x{}", i);
    source.bind_input(name, i);
    std::vector<std::string> coordinates = loop.coordinates();
    coordinates[op.axis] += fmt::format(" - {}", start);
    body += fmt::format("if (uidx({}) < {}) {}", coordinates[op.axis], size,
                        load_at(loop, name, request.input(i), coordinates));
    start += size;
  }
  return loop.finish(source, body, request.output());
}

Stage stage_of(const Pad& op, const Request& request) {
  const Operand& x = request.input();
  ElementLoop loop = loop_over_output(request);
  Source source(request.problem, request.tactic, request.target);
  source.bind_input("x", 0);
  std::vector<std::string> coordinates = loop.coordinates();
  std::string inside = "true";
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    if (op.begin[axis] == 0 && op.end[axis] == 0) continue;
    if (loop.is_inner(axis)) loop.separate_lanes();
    coordinates[axis] =
        padded_index(op.mode, fmt::format("idx(c{} - {})", axis, op.begin[axis]), x.shape[axis]);
    if (op.mode == Pad::Mode::constant)
      inside += fmt::format(" && uidx({}) < {}", coordinates[axis], x.shape[axis]);
  }
  return loop.finish(source,
                     fmt::format("if ({}) {}else {}", inside, load_at(loop, "x", x, coordinates),
                                 fill(real_literal(op.value))),
                     request.output());
}

Stage stage_of(const Gather& op, const Request& request) {
  const Operand& data = request.input(0);
  const Operand& indices = request.input(1);
  ElementLoop loop = loop_over_output(request);
  // The output's dimensions [first, last) are those of the indices; the others, and under `elements` all but
  // `axis`, are those of the data.
  const auto rank = static_cast<int64_t>(indices.shape.size());
  const int64_t first = op.elements ? 0 : op.axis;
  const int64_t last = first + rank;
  for (int64_t axis = first; axis < last; ++axis) {
    if (loop.is_inner(axis)) loop.separate_lanes();
  }
  Shape strides = effective_strides(data);
  const int64_t step = strides[op.axis];
  strides.insert(strides.erase(strides.begin() + op.axis), op.elements ? 1 : rank, 0);
  Source source(request.problem, request.tactic, request.target);
  std::string offset = source.offset(request.output().shape, strides, loop.coordinates());
  offset += " + idx(index) * " + source.size_text(step);
  strides.push_back(step);

  source.bind_input("data", 0);
  source.bind_input("indices", 1);
  const std::vector<std::string> at(loop.coordinates().begin() + first, loop.coordinates().begin() + last);
  const std::string place = source.offset(indices.shape, indices.layout.strides, at);
  return loop.finish(
      source,
      fmt::format("i64 index = indices[{0}];\nif (index < 0) index += {1};\nif (u64(index) < {1}) {2}else "
                  "{{\nreport(fault);\n{3}}}\n",
                  place, source.size_text(data.shape[op.axis]), loop.load("data", data, strides, offset, "r"),
                  fill(is_float(data.type) ? "not_a_number()" : "0")),
      request.output());
}

Stage stage_of(const CumSum& op, const Request& request) {
  const Operand& x = request.input();
  const Operand& y = request.output();
  Shape lines = y.shape;
  lines[op.axis] = 1;
  Tactic scalar = request.tactic;
  scalar.settings["vector"] = 1;
  const ElementLoop loop(lines, y.layout.strides, scalar);
  Source source(request.problem, request.tactic, request.target);
  source.bind_input("x", 0);
  source.bind_output("y");
  source.constant("LENGTH", x.shape[op.axis]);
  std::vector<std::string> at = loop.coordinates();
  at[op.axis] = op.reverse ? "LENGTH - 1 - step" : "step";
  // One thread adds a whole line, so a float sum is kept in double to hold its error down.
  return loop.finish_bare(
      source, fmt::format("using Sum = {};\nSum sum = 0;\nfor (idx step = 0; step < LENGTH; ++step) {{\n"
                          "const Sum before = sum;\nsum = fn_add(sum, Sum(widen(x[{}])));\n"
                          "y[{}] = convert<y_t>({});\n}}\n",
                          is_float(x.type) ? "f64" : "W", offset_text(x.shape, x.layout.strides, at),
                          offset_text(y.shape, y.layout.strides, at), op.exclusive ? "before" : "sum"));
}

Stage stage_of(const Resize& op, const Request& request) {
  const Operand& x = request.input();
  ElementLoop loop = loop_over_output(request);
  Source source(request.problem, request.tactic, request.target);
  source.bind_input("x", 0);
  std::vector<std::string> coordinates = loop.coordinates();
  std::string tap_loops;
  std::string weight = "Sum(1)";
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const ResizeTaps taps = resize_taps(op, axis, x.shape[axis]);
    if (taps.is_identity(x.shape[axis])) continue;
    if (loop.is_inner(axis)) loop.separate_lanes();
    source.append(fmt::format("__device__ __align__(16) const idx taps{}[] = {{{}}};\n", axis,
                              fmt::join(taps.indices, ",")));
    const std::string tap =
        taps.count == 1 ? fmt::format("c{}", axis) : fmt::format("c{0} * {1} + k{0}", axis, taps.count);
    coordinates[axis] = fmt::format("taps{}[{}]", axis, tap);
    if (taps.count == 1) continue;
    source.append(fmt::format("__device__ __align__(16) const f32 weights{}[] = {{{:a}}};\n", axis,
                              fmt::join(taps.weights, ",")));
    tap_loops += fmt::format("UNROLL for (int k{0} = 0; k{0} < {1}; ++k{0})\n", axis, taps.count);
    weight += fmt::format(" * weights{}[{}]", axis, tap);
  }
  if (tap_loops.empty()) return loop.finish(source, load_at(loop, "x", x, coordinates), request.output());
  return loop.finish(
      source,
      fmt::format("using Sum = decltype(real(W()));\nSum sums[L] = {{}};\n{}{{\nW values[L];\n{}"
                  "UNROLL for (int i = 0; i < L; ++i) sums[i] += {} * values[i];\n}}\n{}",
                  tap_loops, load_at(loop, "x", x, coordinates, "values"), weight, fill("sums[i]")),
      request.output());
}

}  // namespace ridgeline::cuda
