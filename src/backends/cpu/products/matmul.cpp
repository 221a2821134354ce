// Matmuls by a constant matrix, and 1x1 convolutions, whose pixels are the rows of one.

#include <cmath>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/settings.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "knobs/cpu_knobs.h"
#include "ops/fusions/gated_conv.h"

namespace ridgeline::cpu {
namespace {

/// Rows of a that lie evenly, in runs: a strided convolution has one for each row of its output.
struct PanelGeometry {
  int64_t rows = 0, depth = 0, columns = 0;
  int64_t a_stride = 0;
  int64_t run_rows = 0, run_stride = 0;
  /// The runs that make up an item of the batch, and the distance between those.
  int64_t item_runs = 1, item_stride = 0;
  /// Whether the weights hold each column together.
  bool transposed = false;
  bool gated = false;
  EpilogueProgram epilogue;
};

/// The distance between the rows of all of a's matrices, if they are dense and lie evenly.
std::optional<int64_t> even_row_stride(const Operand& a) {
  if (a.shape.back() > 1 && a.layout.strides.back() != 1) return std::nullopt;
  int64_t rows = 1, stride = 0;
  for (size_t axis = a.shape.size() - 1; axis-- > 0; rows *= a.shape[axis]) {
    if (a.shape[axis] == 1) continue;
    if (rows == 1) stride = a.layout.strides[axis];
    if (a.layout.strides[axis] != rows * stride) return std::nullopt;
  }
  return stride;
}

bool lies_as_output(const Operand* residual, const Operand& c) {
  return residual == nullptr || (residual->shape == c.shape && lies_row_major(*residual));
}

/// A matmul's a and residual may suit it at some sizes alone, such as a batch of 1. At the others this is the
/// problem on copies of them.
std::optional<Problem> on_even_rows(const Problem& problem) {
  if (!std::holds_alternative<MatMul>(problem.op)) return std::nullopt;
  const bool even = even_row_stride(*problem.input(MatMul::a)).has_value();
  const bool adds = lies_as_output(problem.input(MatMul::residual), problem.outputs[0]);
  if (even && adds) return std::nullopt;
  Problem wanted = problem;
  if (!even) want_row_major(*wanted.inputs[MatMul::a], problem.input(MatMul::a)->type);
  if (!adds) wanted.inputs[MatMul::residual] = problem.outputs[0];
  return wanted;
}

PanelGeometry matmul_geometry(const MatMul& op, const Problem& problem) {
  const Operand& a = *problem.input(MatMul::a);
  const Operand& c = problem.outputs[0];
  if (problem.input(MatMul::b)->shape.size() != 2) throw UserError("it takes only one matrix of weights");
  if (!lies_row_major(c) || !lies_as_output(problem.input(MatMul::residual), c))
    throw UserError("it takes only a row-major output, and a residual like it");
  const std::optional<int64_t> stride = even_row_stride(a);
  if (!stride) throw UserError("it takes only dense rows that lie evenly");
  const int64_t rows = element_count(a.shape) / a.shape.back();
  return {.rows = rows,
          .depth = a.shape.back(),
          .columns = c.shape.back(),
          .a_stride = *stride,
          .run_rows = rows,
          .epilogue = EpilogueProgram(op.epilogue)};
}

PanelGeometry image_geometry(const Problem& problem, const Pointwise& epilogue, const Shape& strides) {
  const Shape& x = problem.input(Conv::x)->shape;
  const Shape& y = problem.outputs[0].shape;
  const int64_t rows = element_count(y) / y[1];
  PanelGeometry geometry{rows, x[1], y[1], x[1], rows};
  geometry.transposed = true;
  geometry.epilogue = EpilogueProgram(epilogue);
  geometry.item_stride = element_count(x) / x[0];
  if (element_count(strides) > 1) {
    if (x.size() != 4) throw UserError("it takes strides only in two dimensions");
    geometry.a_stride = strides[1] * x[1];
    geometry.run_rows = y[3];
    geometry.run_stride = strides[0] * x[3] * x[1];
    geometry.item_runs = y[2];
  }
  require_channels_last(problem, {Conv::x, Conv::residual});
  return geometry;
}

PanelGeometry panel_geometry(const Problem& problem) {
  const auto* conv = std::get_if<Conv>(&problem.op);
  const auto* matmul = std::get_if<MatMul>(&problem.op);
  const std::optional<GatedConv> gated = GatedConv::of(problem.op);
  if (matmul == nullptr && !gated && (conv == nullptr || !is_1x1(*conv, problem.input(Conv::w)->shape))) {
    throw UserError("it takes only matmuls and 1x1 convolutions");
  }
  require_plain_floats(problem);
  if (matmul != nullptr) return matmul_geometry(*matmul, problem);
  if (conv != nullptr) return image_geometry(problem, conv->epilogue, conv->strides);
  const Shape& x = problem.input(GatedConv::x)->shape;
  if (problem.input(GatedConv::gate)->shape != Shape{x[0], x[1], 1, 1} ||
      !is_1x1(plain_1x1({}), problem.input(Conv::w)->shape))
    throw UserError("it takes only a gate for each channel of a 1x1 convolution");
  require_channels_last(problem, {GatedConv::gate});
  PanelGeometry geometry = image_geometry(problem, gated->epilogue, {});
  geometry.run_rows /= problem.outputs[0].shape[0];
  geometry.gated = true;
  return geometry;
}

class PanelKernel final : public HostKernel {
 public:
  PanelKernel(const PanelGeometry& geometry, int64_t chunk, bool by_rows, int threads)
      : geometry_(geometry),
        panels_(geometry.depth, geometry.columns),
        chunk_(ceil_div(geometry.run_rows, ceil_div(geometry.run_rows, chunk))),
        threads_(threads),
        column_teams_(by_rows ? 1 : panels_.column_teams(geometry.rows, threads)) {}

  int64_t workspace_bytes() const override { return threads_ * scratch_floats() * int64_t{sizeof(float)}; }

  std::string packing(size_t input) const override {
    return input == Conv::w ? panels_.name() + (geometry_.transposed ? " from columns" : "") : "";
  }
  Tensor pack(size_t /*input*/, const Tensor& constant) const override {
    Tensor packed = zero_floats(panels_.floats());
    panels_.pack(packed.elements<float>().data(), constant.elements<float>().data(),
                 geometry_.transposed ? 1 : geometry_.columns, geometry_.transposed ? geometry_.depth : 1);
    return packed;
  }

  void run(const Arguments& arguments) const override {
    in_teams(threads_, column_teams_, geometry_.rows, panels_.count(),
             [&](Range rows, Range panels, int thread) {
               multiply(arguments, rows, panels,
                        static_cast<float*>(arguments.workspace) + thread * scratch_floats());
             });
  }

 private:
  /// A gate multiplies whichever is much the smaller: a thread's rows of an item, or the weights.
  bool gates_weights() const {
    return geometry_.gated &&
           std::min(geometry_.run_rows, geometry_.rows / threads_) >= 2 * geometry_.columns;
  }
  /// Whether the rows and their results are too many for the second cache.
  bool streams() const {
    return geometry_.depth >= 32 &&
           geometry_.rows * (geometry_.depth + geometry_.columns) > 8 * second_cache_floats * threads_;
  }
  int64_t scratch_floats() const {
    return geometry_.gated ? round_up(gates_weights() ? panels_.floats() : chunk_ * geometry_.depth, lanes)
                           : 0;
  }

  void multiply(const Arguments& arguments, Range rows, Range panels, float* scratch) const {
    const PanelGeometry& g = geometry_;
    const int64_t column = panels_.first_column(panels.begin);
    for (int64_t row = rows.begin, count = 0; row < rows.end; row += count) {
      const int64_t run = row / g.run_rows, item = run / g.item_runs;
      const int64_t left = std::min(rows.end, (run + 1) * g.run_rows) - row;
      count = ceil_div(left, ceil_div(left, chunk_));
      const float* a = floats_of(arguments, Conv::x) + item * g.item_stride +
                       run % g.item_runs * g.run_stride + row % g.run_rows * g.a_stride;
      const float* gate = shifted(floats_of(arguments, GatedConv::gate), item * g.depth);
      if (gates_weights()) {
        if (row == rows.begin || row % g.run_rows == 0)
          panels_.scale(scratch, floats_of(arguments, Conv::w), gate);
      } else if (g.gated) {
        routines_.scale_columns(scratch, a, gate, count, g.depth);
        a = scratch;
      }
      const int64_t corner = row * g.columns + column;
      panels_.multiply({.c = static_cast<float*>(arguments.outputs[0]) + corner,
                        .a = a,
                        .panel = gates_weights() ? scratch : floats_of(arguments, Conv::w),
                        .rows = count,
                        .c_stride = g.columns,
                        .a_stride = g.a_stride,
                        .bias = shifted(floats_of(arguments, Conv::bias), column),
                        .addend = shifted(floats_of(arguments, Conv::residual), corner),
                        .activation = g.epilogue.finish(),
                        .fetches_c = streams()},
                       panels.begin, panels.end);
    }
  }

  const PanelRoutines& routines_ = panel_routines();
  PanelGeometry geometry_;
  Panels panels_;
  /// The most rows that meet all the weights together.
  int64_t chunk_;
  int threads_;
  int64_t column_teams_;
};

std::vector<Settings> panel_settings(const Problem& problem, const LayerKnobs& knobs, Depth depth) {
  const bool open = is_open(problem);
  const PanelGeometry geometry = panel_geometry(open ? on_even_rows(problem).value_or(problem) : problem);
  if (!geometry.gated) require_chosen(problem, knobs, knobs::cpu_matmul_provider, depth);
  if (depth == Depth::likely && std::holds_alternative<MatMul>(problem.op) && geometry.columns == 1 &&
      geometry.depth >= lanes)
    throw UserError("it would fill each vector with one column");
  const auto with = [&](int64_t rows, bool by_rows = false) {
    Settings result{{"rows", open ? rows : std::min(rows, geometry.run_rows)}};
    if (by_rows) result["by_rows"] = 1;
    return result;
  };
  const int64_t rows = *knobs.number(knobs::cpu_matmul_rows);
  std::vector others{with(rows, geometry.rows > 1 && !open), with(384), with(48)};
  if (depth == Depth::all) others.insert(others.end(), {with(12), with(144)});
  return distinct(with(rows), others);
}

KernelPointer make_panel(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold", "rows", "by_rows"});
  const std::optional<Problem> wanted = on_even_rows(problem);
  const KernelPointer kernel = std::make_shared<PanelKernel>(panel_geometry(wanted ? *wanted : problem),
                                                             checked_setting(tactic, "rows", 144, 1, 4096),
                                                             checked_flag(tactic, "by_rows"), threads);
  return wanted ? staged(problem, *wanted, kernel, threads) : kernel;
}

}  // namespace

const Algorithm panels_algorithm{
    "panels", [](const Tactic&) { return "register blocks on packed, prefetched weights"; }, panel_settings,
    make_panel};

}  // namespace ridgeline::cpu
