// Any matmul. Its operands need not be constant, so each block of b is packed just before it is multiplied.

#include <array>

#include "backends/cpu/products/algorithm.h"
#include "backends/cpu/products/gemm_of_doubles.h"
#include "backends/cpu/products/matrix_batch.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

/// a and b have any strides. The output is row-major, and the residual's matrices lie as the output's do.
class GemmKernel final : public HostKernel {
 public:
  GemmKernel(const MatMul& op, const Problem& problem, int threads)
      : panels_(problem.input(MatMul::a)->shape.back(), problem.outputs[0].shape.back()),
        epilogue_(op.epilogue),
        batch_(problem, problem.input(MatMul::residual)),
        chunk_(ceil_div(a_.rows, ceil_div(a_.rows, most_rows))),
        column_teams_(
            batch_.matrices % threads == 0 ? 1 : panels_.column_teams(batch_.matrices * a_.rows, threads)),
        threads_(threads) {
    by_dots_ = a_.column_stride == 1 && b_.row_stride == 1 && panels_.depth() >= lanes &&
               std::min(a_.rows, panels_.columns()) <= few_lines;
  }

  int64_t workspace_bytes() const override { return threads_ * scratch_floats() * int64_t{sizeof(float)}; }

  void run(const Arguments& arguments) const override {
    in_teams(threads_, column_teams_, batch_.matrices * a_.rows, panels_.count(),
             [&](Range rows, Range panels, int thread) {
               float* scratch = static_cast<float*>(arguments.workspace) + thread * scratch_floats();
               batch_.each_run(rows.begin, rows.end, chunk_, [&](int64_t row, int64_t count) {
                 multiply(arguments, row, count, panels, scratch);
               });
             });
  }

 private:
  /// The most rows that share one packing of b.
  static constexpr int64_t most_rows = 384;
  /// Up to this many rows or columns, dot products are quicker than transposing b.
  static constexpr int64_t few_lines = 2;
  /// Up to this many rows, a b that needs no transposing is read where it lies.
  static constexpr int64_t few_rows = 24;

  /// The last row of a block is read as whole vectors.
  int64_t block_floats() const { return panels_.part() * panels_.width() + lanes; }
  int64_t scratch_floats() const {
    return by_dots_ ? 0
                    : round_up(block_floats() + (a_.column_stride == 1 ? 0 : chunk_ * panels_.part()), lanes);
  }

  /// `row` is counted through the whole batch, and the `count` rows from it are of one matrix.
  void multiply(const Arguments& arguments, int64_t row, int64_t count, Range panels, float* scratch) const {
    const int64_t columns = panels_.columns(), column = panels_.first_column(panels.begin);
    const MatrixBatch::Offsets offsets = batch_.offsets_of(row);
    const float* a = floats_of(arguments, MatMul::a) + offsets.a;
    const float* b = floats_of(arguments, MatMul::b) + offsets.b;
    const float* residual = shifted(floats_of(arguments, MatMul::residual), offsets.residual + column);
    PanelProduct whole{.c = static_cast<float*>(arguments.outputs[0]) + row * columns + column,
                       .a = a,
                       .panel = b,
                       .rows = count,
                       .columns = panels_.first_column(panels.end) - column,
                       .depth = panels_.depth(),
                       .c_stride = columns,
                       .a_stride = a_.row_stride,
                       .bias = shifted(floats_of(arguments, MatMul::bias), column),
                       .addend = residual,
                       .activation = epilogue_.finish()};
    if (by_dots_) {
      whole.panel += column * b_.column_stride;
      whole.panel_stride = b_.column_stride;
      return routines_.multiply_columns(whole);
    }
    panels_.each_block(whole, panels.begin, panels.end, [&](PanelProduct block, int64_t top, int64_t panel) {
      block.a += top * a_.column_stride;
      if (a_.column_stride != 1) {
        float* copy = scratch + block_floats();
        if (panel == panels.begin)
          elements_.load(copy, block.a, DType::f32, {count, block.depth, a_.row_stride, a_.column_stride});
        block.a = copy;
        block.a_stride = block.depth;
      }
      block.panel = b + top * b_.row_stride + panels_.first_column(panel) * b_.column_stride;
      block.panel_stride = b_.row_stride;
      const bool in_place = b_.column_stride == 1 && b_.row_stride != 0 && block.columns % lanes == 0 &&
                            (count <= few_rows || b_.row_stride == block.columns);
      if (!in_place) {
        elements_.load(scratch, block.panel, DType::f32,
                       {block.depth, block.columns, b_.row_stride, b_.column_stride});
        std::fill_n(scratch + block.depth * block.columns, lanes, 0.F);
        block.panel = scratch;
        block.panel_stride = block.columns;
      }
      block.ahead = block.panel;
      block.ahead_floats = 0;
      routines_.multiply(block);
    });
  }

  const PanelRoutines& routines_ = panel_routines();
  const ElementRoutines& elements_ = element_routines();
  Panels panels_;
  EpilogueProgram epilogue_;
  MatrixBatch batch_;
  const Tile &a_ = batch_.a, &b_ = batch_.b;
  int64_t chunk_, column_teams_;
  bool by_dots_;
  int threads_;
};

/// Runs a kernel of the transposed product.
class SwappedKernel final : public HostKernel {
 public:
  explicit SwappedKernel(KernelPointer inner) : inner_(std::move(inner)) {}

  int64_t workspace_bytes() const override { return inner_->workspace_bytes(); }
  void run(const Arguments& arguments) const override {
    Arguments swapped = arguments;
    std::swap(swapped.inputs[MatMul::a], swapped.inputs[MatMul::b]);
    inner_->run(swapped);
  }

 private:
  KernelPointer inner_;
};

/// A matrix that lies by columns times one column, as one row times a matrix that lies by rows.
std::optional<Problem> as_one_row(const Problem& problem) {
  const Operand* a = problem.input(MatMul::a);
  if (problem.outputs[0].shape.back() != 1 || stride_from_end(a, 2) != 1 || stride_from_end(a, 1) <= 1 ||
      problem.input(MatMul::bias) != nullptr || problem.input(MatMul::residual) != nullptr ||
      !lies_row_major(problem.outputs[0]))
    return std::nullopt;
  Problem turned = problem;
  std::swap(turned.inputs[MatMul::a], turned.inputs[MatMul::b]);
  for (Operand* matrices : {&*turned.inputs[MatMul::a], &*turned.inputs[MatMul::b], turned.outputs.data()}) {
    for (Shape* values : {&matrices->shape, &matrices->layout.strides})
      std::iter_swap(values->end() - 2, values->end() - 1);
  }
  return turned;
}

bool has_doubles(const Problem& problem) { return problem.outputs[0].type == DType::f64; }

const MatMul& gemm_op(const Problem& problem) {
  const auto* matmul = std::get_if<MatMul>(&problem.op);
  if (matmul == nullptr) throw UserError("it takes only matmuls");
  require_all_of(has_doubles(problem) ? DType::f64 : DType::f32, problem);
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input && input->layout.block != 0) throw UserError("it takes no blocked channels");
  }
  return *matmul;
}

std::vector<Settings> gemm_settings(const Problem& problem, const LayerKnobs& /*knobs*/, Depth /*depth*/) {
  gemm_op(problem);
  return {{}};
}

Standing gemm_standing(const Problem& problem) {
  // oneDNN would fill each vector with one or two columns, where dot products fill it with the depth.
  const int64_t columns = problem.outputs[0].shape.back();
  const bool is_thin = columns == 1 || (columns == 2 && stride_from_end(problem.input(MatMul::b), 2) == 1);
  const bool leads = has_doubles(problem) || suits_stand_in(problem) || is_thin;
  return leads ? Standing::ahead : Standing::beside;
}

KernelPointer make_gemm(const Problem& problem, const Tactic& tactic, int threads) {
  check_setting_names(tactic, {"threaded", "threshold"});
  const MatMul& op = gemm_op(problem);
  if (has_doubles(problem)) return make_gemm_of_doubles(op, problem, threads);
  if (const std::optional<Problem> turned = as_one_row(problem))
    return std::make_shared<SwappedKernel>(std::make_shared<GemmKernel>(op, *turned, threads));
  const Shape& shape = problem.outputs[0].shape;
  const Operand *bias = problem.input(MatMul::bias), *residual = problem.input(MatMul::residual);
  const bool adds_in_place =
      residual == nullptr || ((shape.back() == 1 || stride_from_end(residual, 1) == 1) &&
                              (shape.end()[-2] == 1 || stride_from_end(residual, 2) == shape.back()));
  if (adds_in_place && (bias == nullptr || lies_row_major(*bias)) && lies_row_major(problem.outputs[0]))
    return std::make_shared<GemmKernel>(op, problem, threads);
  Problem wanted = problem;
  want_row_major(wanted.outputs[0], DType::f32);
  if (bias != nullptr) want_row_major(*wanted.inputs[MatMul::bias], DType::f32);
  if (!adds_in_place) wanted.inputs[MatMul::residual] = wanted.outputs[0];
  return staged(problem, wanted, std::make_shared<GemmKernel>(op, wanted, threads), threads);
}

}  // namespace

const Algorithm gemm_algorithm{"gemm",
                               [](const Tactic&) { return "register blocks, packed as they are met"; },
                               gemm_settings, make_gemm, gemm_standing};

}  // namespace ridgeline::cpu
