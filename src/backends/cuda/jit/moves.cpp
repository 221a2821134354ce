// The kernels that move data: Concat, Pad, Gather and Resize, and CumSum with them.

#include <algorithm>
#include <bit>

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/stages.h"
#include "ops/operators/resize.h"

namespace ridgeline::cuda {
namespace {

/// Reads `operand`, which has the loop's rank, at `coordinates`.
std::string load_at(Source& source, const ElementLoop& loop, std::string_view name, const Operand& operand,
                    const std::vector<std::string>& coordinates, std::string_view to = "r") {
  const Extents strides = strides_of(operand);
  return loop.load({name, operand, strides, source.offset(strides, coordinates)}, to);
}

std::string fill(std::string_view value) {
  return text("{ UNROLL for (int i = 0; i < L; ++i) r[i] = convert<W>(", value, "); }\n");
}

std::string padded_index(Source& source, Pad::Mode mode, std::string_view index, Extent size) {
  const Extent last = size + -1;
  switch (mode) {
    case Pad::Mode::constant: break;
    case Pad::Mode::edge: return text("min(max(", index, ", idx(0)), idx(", source.size_text(last), "))");
    case Pad::Mode::wrap: return fmt::format("({0} % {1} + {1}) % {1}", index, source.size_text(size));
    case Pad::Mode::reflect: {
      if (size.is(1)) return "0";
      const std::string period = source.size_text((last * 2).at_least_one());
      return fmt::format("{1} - fn_abs(idx(fn_abs({0}) % {2} - {1}))", index, source.size_text(last), period);
    }
  }
  return std::string(index);
}

/// How a Resize reads one axis of its input. `index` and `weight` are expressions for the tap `k<axis>`.
struct AxisTaps {
  Extent count;
  std::string setup, index, weight;
};

/// From tables in the source. Nothing if the axis passes through.
std::optional<AxisTaps> listed_taps(Source& source, const Resize& op, size_t axis, int64_t size) {
  const ResizeTaps taps = resize_taps(op, axis, size);
  if (taps.is_identity(size)) return std::nullopt;
  source.append(fmt::format("__device__ __align__(16) const idx taps{}[] = {{{}}};\n", axis,
                            fmt::join(taps.indices, ",")));
  const std::string tap =
      taps.count == 1 ? text("c", axis) : text("c", axis, " * ", taps.count, " + k", axis);
  if (taps.count > 1) {
    source.append(fmt::format("__device__ __align__(16) const f32 weights{}[] = {{{:a}}};\n", axis,
                              fmt::join(taps.weights, ",")));
  }
  return {{taps.count, "", text("taps", axis, "[", tap, "]"), text("weights", axis, "[", tap, "]")}};
}

/// By kernels/taps.cuh.
std::optional<AxisTaps> computed_taps(Source& source, const Resize& op, size_t axis, Extent from, Extent to) {
  const auto scale = static_cast<float>(op.scales[axis]);
  const bool unchanged = scale == 1 && from.value == to.value, open = from.open || to.open;
  if (unchanged && !open) return std::nullopt;
  Extent count = 1;
  if (op.mode != Resize::Mode::nearest) {
    Resize one_output = op;
    one_output.sizes[axis] = 1;
    count = {unchanged ? 1 : resize_taps(one_output, axis, 2).count, open};
  }
  const std::string name = text("taps", axis), tap = count.is(1) ? "0" : text("k", axis);
  source.number(text("scale", axis), std::bit_cast<uint32_t>(scale), "f32");
  std::string setup = text("const Taps ", name, "(c", axis, ", scale", axis);
  for (const Extent size : {from, to, count}) append_text(setup, ", ", source.size_text(size));
  return {{count, setup + ");\n", text(name, ".index(", tap, ")"), text(name, ".weight(", tap, ")")}};
}

void define_taps(Source& source, const Resize& op) {
  source.define("MODE", name_of(op.mode));
  source.define("COORDINATES", name_of(op.coordinates));
  source.define("ROUNDING", name_of(op.rounding));
  source.define("CUBIC_A", real_literal(op.cubic_a));
  source.constant("EXCLUDE_OUTSIDE", op.exclude_outside ? 1 : 0);
  source.constant("ANTIALIAS", op.antialias ? 1 : 0);
  source.append(kernel_file("taps"));
}

}  // namespace

Stage stage_of(const Concat& op, const Request& request) {
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  const auto splits_a_vector = [&](const auto& input) {
    return size_at(*input, op.axis).unit % loop.vector() != 0;
  };
  if (loop.is_inner(op.axis) && std::ranges::any_of(request.problem.inputs, splits_a_vector))
    loop.separate_lanes();
  std::string body;
  std::vector<std::string> coordinates = loop.coordinates();
  Extent start = 0;
  for (size_t i = 0; i < request.problem.inputs.size(); ++i) {
    const Extent size = size_at(request.input(i), op.axis);
    if (size.is(0)) continue;
    const std::string name = text("x", i);
    source.bind_input(name, i);
    coordinates[op.axis] = text(loop.coordinates()[op.axis], " - ", source.size_text(start));
    append_text(body, "if (uidx(", coordinates[op.axis], ") < ", source.size_text(size), ") ");
    body += load_at(source, loop, name, request.input(i), coordinates);
    start = start + size;
  }
  return loop.finish(body, request.output());
}

Stage stage_of(const Pad& op, const Request& request) {
  const Operand& x = request.input();
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  source.bind_input("x", 0);
  std::vector<std::string> coordinates = loop.coordinates();
  std::string inside = "true";
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const Extent size = size_at(x, axis), begin{op.begin[axis], size.open || loop.sizes()[axis].open};
    if (begin.is(0) && op.end[axis] == 0) continue;
    if (loop.is_inner(axis)) loop.separate_lanes();
    coordinates[axis] =
        padded_index(source, op.mode, text("idx(c", axis, " - ", source.size_text(begin), ")"), size);
    if (op.mode == Pad::Mode::constant)
      append_text(inside, " && uidx(", coordinates[axis], ") < ", source.size_text(size));
  }
  return loop.finish(text("if (", inside, ") ", load_at(source, loop, "x", x, coordinates), "else ",
                          fill(real_literal(op.value))),
                     request.output());
}

Stage stage_of(const Gather& op, const Request& request) {
  const Operand& data = request.input(0);
  const Operand& indices = request.input(1);
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  // The output's dimensions [first, last) are those of the indices; the others, and under `elements` all but
  // `axis`, are those of the data.
  const auto rank = static_cast<int64_t>(indices.shape.size());
  const int64_t first = op.elements ? 0 : op.axis;
  const int64_t last = first + rank;
  for (int64_t axis = first; axis < last; ++axis) {
    if (loop.is_inner(axis)) loop.separate_lanes();
  }
  Extents strides = strides_of(data);
  const Extent step = strides[op.axis];
  strides.insert(strides.erase(strides.begin() + op.axis), op.elements ? 1 : rank, 0);
  std::string offset = loop.offset(strides);
  append_text(offset, " + idx(index) * ", source.size_text(step));
  strides.push_back(step);

  source.bind_input("data", 0);
  source.bind_input("indices", 1);
  const std::string place = source.offset(strides_of(indices), std::span(loop.coordinates()).first(last));
  const std::string size = source.size_text(size_at(data, op.axis));
  return loop.finish(
      text("i64 index = indices[", place, "];\nif (index < 0) index += ", size, ";\nif (u64(index) < ", size,
           ") ", loop.load({"data", data, strides, offset}, "r"), "else {\nreport(fault);\n",
           fill(is_float(data.type) ? "not_a_number()" : "0"), "}\n"),
      request.output());
}

Stage stage_of(const CumSum& op, const Request& request) {
  const Operand& x = request.input();
  const Operand& y = request.output();
  Extents lines = sizes_of(y);
  lines[op.axis] = 1;
  Source source(request.problem, request.tactic, request.target);
  const ElementLoop loop(source, lines, strides_of(y), request.tactic, ElementLoop::Vectors::none);
  source.bind_input("x", 0);
  source.bind_output("y");
  source.size("LENGTH", size_at(x, op.axis));
  std::vector<std::string> at = loop.coordinates();
  at[op.axis] = op.reverse ? "LENGTH - 1 - step" : "step";
  const std::string from = source.offset(strides_of(x), at), to = source.offset(strides_of(y), at);
  // One thread adds a whole line, so a float sum is kept in double to hold its error down.
  return loop.finish_bare(text("using Sum = ", is_float(x.type) ? "f64" : "W",
                               ";\nSum sum = 0;\nfor (idx step = 0; step < LENGTH; ++step) {\n"
                               "const Sum before = sum;\nsum = fn_add(sum, Sum(widen(x[",
                               from, "])));\ny[", to, "] = convert<y_t>(", op.exclusive ? "before" : "sum",
                               ");\n}\n"));
}

Stage resize_stage(const Resize& op, const Request& request) {
  const Operand& x = request.input();
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  source.bind_input("x", 0);
  const bool computes = is_open(request.problem);
  if (computes) define_taps(source, op);
  std::vector<std::string> coordinates = loop.coordinates();
  std::string setup, tap_loops;
  std::string weight = "Sum(1)";
  for (size_t axis = 0; axis < x.shape.size(); ++axis) {
    const std::optional<AxisTaps> taps =
        computes ? computed_taps(source, op, axis, size_at(x, axis), loop.sizes()[axis])
                 : listed_taps(source, op, axis, x.shape[axis]);
    if (!taps) continue;
    if (loop.is_inner(axis)) loop.separate_lanes();
    setup += taps->setup;
    coordinates[axis] = taps->index;
    if (taps->count.is(1)) continue;
    append_text(tap_loops, taps->count.open ? "_Pragma(\"unroll 1\")" : "UNROLL", " for (int k", axis,
                " = 0; k", axis, " < ", source.size_text(taps->count), "; ++k", axis, ")\n");
    append_text(weight, " * ", taps->weight);
  }
  if (tap_loops.empty())
    return loop.finish(setup + load_at(source, loop, "x", x, coordinates), request.output());
  return loop.finish(
      text(setup, "using Sum = decltype(real(W()));\nSum sums[L] = {};\n", tap_loops, "{\nW values[L];\n",
           load_at(source, loop, "x", x, coordinates, "values"),
           "UNROLL for (int i = 0; i < L; ++i) sums[i] += ", weight, " * values[i];\n}\n", fill("sums[i]")),
      request.output());
}

}  // namespace ridgeline::cuda
