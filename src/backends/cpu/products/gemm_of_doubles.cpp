#include "backends/cpu/products/gemm_of_doubles.h"

#include "backends/cpu/kernels/elementwise.h"
#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/products/matrix_batch.h"
#include "backends/cpu/products/panels.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

/// The output is row-major. The bias, the residual and the epilogue take a second pass over it.
class DoubleGemmKernel final : public HostKernel {
 public:
  DoubleGemmKernel(const MatMul& op, const Problem& problem, int threads)
      : batch_(problem, nullptr), threads_(threads) {
    const int64_t rows = batch_.matrices * batch_.a.rows;
    column_teams_ =
        batch_.matrices % threads == 0 ? 1 : best_column_teams(rows, batch_.b.columns, width, threads, 0);
    Pointwise ending;
    std::vector<Operand> operands = problem.outputs;
    int64_t total = ending.input(0, DType::f64);
    for (const size_t input : {MatMul::bias, MatMul::residual}) {
      if (problem.input(input) == nullptr) continue;
      total = ending.call(Fn::add, {total, ending.input(std::ssize(operands), DType::f64)});
      operands.push_back(*problem.input(input));
      addends_.push_back(input);
    }
    ending.results = {append_epilogue(ending, total, op.epilogue)};
    if (ending.program.size() > 1)
      ending_.emplace(ending, operands, problem.outputs, Schedule().tile, threads);
  }

  int64_t workspace_bytes() const override { return threads_ * scratch_size() * int64_t{sizeof(double)}; }

  void run(const Arguments& arguments) const override {
    in_teams(threads_, column_teams_, batch_.matrices * batch_.a.rows, ceil_div(batch_.b.columns, width),
             [&](Range rows, Range panels, int thread) {
               double* scratch = static_cast<double*>(arguments.workspace) + thread * scratch_size();
               batch_.each_run(rows.begin, rows.end, most_rows, [&](int64_t row, int64_t count) {
                 multiply(arguments, row, count, panels, scratch);
               });
             });
    if (!ending_) return;
    std::array<const void*, 3> operands{arguments.outputs[0]};
    for (size_t i = 0; i < addends_.size(); ++i) operands[i + 1] = arguments.inputs[addends_[i]];
    ending_->run(operands.data(), arguments.outputs.data());
  }

 private:
  /// A block of b has so many rows and columns, and meets so many rows of a.
  static constexpr int64_t deepest = 128, width = 32, most_rows = 192;
  static constexpr int64_t vector = lanes * sizeof(float) / sizeof(double);
  /// Up to this many rows, b is read where it lies.
  static constexpr int64_t few_rows = 12;

  /// A block's last row is read as whole vectors. The sums of a last panel that is not whole vectors follow
  /// it.
  int64_t block_size() const { return std::min(deepest, batch_.b.rows) * width + vector; }
  int64_t scratch_size() const { return block_size() + std::min(most_rows, batch_.a.rows) * width; }

  void multiply(const Arguments& arguments, int64_t row, int64_t count, Range panels, double* scratch) const {
    const Tile &a = batch_.a, &b = batch_.b;
    const MatrixBatch::Offsets offsets = batch_.offsets_of(row);
    double* const out = static_cast<double*>(arguments.outputs[0]) + row * b.columns;
    for (int64_t top = 0; top < b.rows; top += deepest) {
      for (int64_t left = panels.begin * width; left < std::min(panels.end * width, b.columns);
           left += width) {
        const int64_t columns = std::min(width, b.columns - left), padded = round_up(columns, vector);
        const bool is_whole = columns == padded;
        Product<double> block{
            .c = is_whole ? out + left : scratch + block_size(),
            .a = static_cast<const double*>(arguments.inputs[MatMul::a]) + offsets.a + top * a.column_stride,
            .b = static_cast<const double*>(arguments.inputs[MatMul::b]) + offsets.b + top * b.row_stride +
                 left * b.column_stride,
            .rows = count,
            .columns = padded,
            .depth = std::min(deepest, b.rows - top),
            .c_stride = is_whole ? b.columns : padded,
            .a_row_stride = a.row_stride,
            .a_depth_stride = a.column_stride,
            .b_stride = b.row_stride,
            .accumulate = top > 0};
        if (!is_whole || b.column_stride != 1 || count > few_rows) {
          integers_.load(reinterpret_cast<int64_t*>(scratch), block.b, DType::f64,
                         {block.depth, columns, b.row_stride, b.column_stride});
          std::fill_n(scratch + block.depth * columns, vector, 0.);
          block.b = scratch;
          block.b_stride = columns;
        }
        matrices_.multiply_doubles(block);
        for (int64_t r = 0; !is_whole && top + deepest >= b.rows && r < count; ++r)
          std::copy_n(block.c + r * padded, columns, out + r * b.columns + left);
      }
    }
  }

  const MatrixRoutines& matrices_ = matrix_routines();
  const IntegerRoutines& integers_ = integer_routines();
  MatrixBatch batch_;
  /// The inputs that `ending_` reads after the sums.
  std::vector<size_t> addends_;
  std::optional<Elementwise> ending_;
  int64_t column_teams_;
  int threads_;
};

}  // namespace

KernelPointer make_gemm_of_doubles(const MatMul& op, const Problem& problem, int threads) {
  Problem wanted = problem;
  want_row_major(wanted.outputs[0], DType::f64);
  return staged(problem, wanted, std::make_shared<DoubleGemmKernel>(op, wanted, threads), threads);
}

}  // namespace ridgeline::cpu
