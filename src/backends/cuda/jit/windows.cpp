// The kernels in which a thread sums over a window by itself: Pool, and the last resort for Conv and MatMul.

#include "backends/cuda/jit/element_loop.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {
namespace {

/// Loops over the taps `k2`, `k3`, ... of a window on `x`.
struct Window {
  std::string loops;
  /// x's coordinates at a tap.
  std::vector<std::string> coordinates;
  /// Whether the tap lies in x, and whether it lies in x with its padding.
  std::string inside = "true";
  std::string inside_padding = "true";
};

template <class Windowed>
Window window_of(Source& source, const Windowed& op, const Shape& kernel, const Operand& x,
                 const ElementLoop& loop) {
  Window window{.coordinates = loop.coordinates()};
  const bool unroll = element_count(kernel) <= 25;
  for (size_t i = 0; i < kernel.size(); ++i) {
    const size_t axis = i + 2;
    append_text(window.loops, unroll ? "UNROLL " : "", "for (idx k", axis, " = 0; k", axis, " < ", kernel[i],
                "; ++k", axis, ")\n");
    const std::string& at = window.coordinates[axis] =
        text("c", axis, " * ", op.strides[i], " - ", op.pads_begin[i], " + k", axis, " * ", op.dilations[i]);
    append_text(window.inside, " && uidx(", at, ") < ", source.size_text(size_at(x, axis)));
    append_text(window.inside_padding, " && ", at, " < ",
                source.size_text(size_at(x, axis) + op.pads_end[i]));
  }
  return window;
}

std::string element(Source& source, std::string_view name, const Extents& strides,
                    const std::vector<std::string>& coordinates) {
  return text("widen(", name, "[", source.offset(strides, coordinates), "])");
}

/// The statement that adds the product of two elements to `sum`.
std::string multiply_add(const Problem& problem, const std::string& a, const std::string& b) {
  const std::string_view zero = problem.input(Conv::input_zero) != nullptr ? " - *input_zero" : "";
  return fmt::format("sum = fn_add(sum, fn_mul(Sum({}{}), Sum({})));\n", a, zero, b);
}

/// The kernel that runs `sum_up`, which adds to `sum`, and then the epilogue.
Stage finish_product(Source& source, const Request& request, ElementLoop& loop, std::string_view sum_up,
                     size_t bias_axis) {
  loop.separate_lanes();
  const Problem& problem = request.problem;
  source.bind_input("a", 0);
  source.bind_input("b", 1);
  source.bind_input("input_zero", Conv::input_zero);
  source.epilogue();
  std::string body = fmt::format("using Sum = {};\nSum sum = 0;\n{}r[0] = W(sum);\n",
                                 problem.precision == Precision::int8 ? "i32" : "W", sum_up);
  const auto apply = [&](std::string_view fn, std::string_view name, size_t index) {
    if (problem.input(index) == nullptr) return;
    source.bind_input(name, index);
    const Operand& operand = request.input(index);
    const std::string value =
        index == Conv::residual ? element(source, name, strides_of(operand, loop.sizes()), loop.coordinates())
                                : element(source, name, strides_of(operand), {loop.coordinates()[bias_axis]});
    append_text(body, "r[0] = ", fn, "(r[0], W(", value, "));\n");
  };
  apply("fn_mul", "scales", Conv::scales);
  apply("fn_add", "bias", Conv::bias);
  apply("fn_add", "residual", Conv::residual);
  body += "r[0] = activate(r[0]);\n";
  apply("fn_mul", "output_scales", Conv::output_scales);
  apply("fn_add", "output_zero", Conv::output_zero);
  if (problem.writes_levels()) body += "report_nan<1>(fault, r);\n";
  if (problem.writes_levels() && !is_float(request.output().type)) body += "r[0] = rint(r[0]);\n";
  return loop.finish(body, request.output());
}

}  // namespace

Stage pool_stage(const Pool& op, const Request& request) {
  const Operand& x = request.input();
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  if (!loop.is_inner(0) && !loop.is_inner(1)) loop.separate_lanes();
  source.bind_input("x", 0);
  const Window window = window_of(source, op, op.kernel, x, loop);
  const Extents strides = strides_of(x);
  const bool is_max = op.kind == Pool::Kind::max;
  return loop.finish(
      fmt::format(
          "UNROLL for (int i = 0; i < L; ++i) r[i] = {};\nidx taps = 0;\n{}{{\ntaps += {};\n"
          "if ({}) {{\nW values[L];\n{}UNROLL for (int i = 0; i < L; ++i) r[i] = {}(r[i], "
          "values[i]);\n}}\n}}\n{}",
          is_max ? "lowest<W>()" : "0", window.loops,
          op.count_padding ? window.inside_padding : window.inside, window.inside,
          loop.load({"x", x, strides, source.offset(strides, window.coordinates)}, "values"),
          is_max ? "fn_max" : "fn_add",
          is_max ? "" : "UNROLL for (int i = 0; i < L; ++i) r[i] = fn_div(r[i], W(fn_max(taps, idx(1))));\n"),
      request.output());
}

Stage stage_of(const Conv& op, const Request& request) {
  const Operand& x = request.input(Conv::x);
  const Operand& w = request.input(Conv::w);
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  Window window = window_of(source, op, {w.shape.begin() + 2, w.shape.end()}, x, loop);
  window.coordinates[1] = fmt::format("c1 / {} * {} + k1", w.shape[0] / op.groups, w.shape[1]);
  std::vector<std::string> tap{"c1"};
  for (size_t axis = 1; axis < w.shape.size(); ++axis) tap.push_back(fmt::format("k{}", axis));
  return finish_product(
      source, request, loop,
      fmt::format("{}if ({}) for (idx k1 = 0; k1 < {}; ++k1) {}", window.loops, window.inside, w.shape[1],
                  multiply_add(request.problem, element(source, "a", strides_of(x), window.coordinates),
                               element(source, "b", strides_of(w), tap))),
      1);
}

Stage stage_of(const MatMul& /*op*/, const Request& request) {
  Source source(request.problem, request.tactic, request.target);
  ElementLoop loop(source, request.output(), request.tactic);
  const size_t last = request.output().shape.size() - 1;
  std::vector<std::string> in_a = loop.coordinates();
  std::vector<std::string> in_b = loop.coordinates();
  in_a[last] = in_b[last - 1] = "k";
  const Operand& a = request.input(MatMul::a);
  const Extent depth = size_at(a, a.shape.size() - 1);
  Extents of_a = loop.sizes(), of_b = loop.sizes();
  of_a[last] = of_b[last - 1] = depth;
  const std::string left = element(source, "a", strides_of(a, of_a), in_a);
  const std::string right = element(source, "b", strides_of(request.input(MatMul::b), of_b), in_b);
  return finish_product(source, request, loop,
                        text("for (idx k = 0; k < ", source.size_text(depth), "; ++k) ",
                             multiply_add(request.problem, left, right)),
                        last);
}

}  // namespace ridgeline::cuda
