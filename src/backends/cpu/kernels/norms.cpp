// Norm and Softmax: each row is read once, and stays in the cache for its later passes.

#include <algorithm>

#include "backends/cpu/kernels/bands.h"
#include "backends/cpu/kernels/epilogue.h"
#include "backends/cpu/kernels/line_kernel.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

/// Gives the rows of dense operands as floats: in place if they are f32, else in the workspace.
class RowKernel : public HostKernel {
 public:
  int64_t workspace_bytes() const override {
    return converts_ ? threads_ * buffers * round_up(length_, lanes) * int64_t{sizeof(float)} : 0;
  }

 protected:
  static constexpr int64_t buffers = 2;

  RowKernel(const Problem& problem, int64_t length, int threads)
      : problem_(problem),
        length_(length),
        rows_(element_count(problem.outputs[0].shape) / length),
        threads_(threads) {
    for (const std::optional<Operand>& input : problem.inputs)
      converts_ |= input && input->type != DType::f32;
    for (const Operand& output : problem.outputs) converts_ |= output.type != DType::f32;
  }

  float* buffer(const Arguments& arguments, int thread, int index) const {
    if (!converts_) return nullptr;
    return static_cast<float*>(arguments.workspace) + (thread * buffers + index) * round_up(length_, lanes);
  }

  /// Null if the input is left out.
  const float* read(const Arguments& arguments, size_t input, int64_t row, float* buffer) const {
    const Operand* operand = problem_.input(input);
    if (operand == nullptr) return nullptr;
    const void* first = arguments.inputs[input];
    if (operand->type == DType::f32) return static_cast<const float*>(first) + row * length_;
    elements_.load(buffer, advanced(first, row * length_, sizeof(Half)), operand->type, {1, length_});
    return buffer;
  }

  /// Where to compute a row of an output, which `write` is then given.
  float* place(const Arguments& arguments, size_t output, int64_t row, float* buffer) const {
    if (problem_.outputs[output].type != DType::f32) return buffer;
    return static_cast<float*>(arguments.outputs[output]) + row * length_;
  }

  void write(const Arguments& arguments, size_t output, int64_t row, const float* values,
             int64_t rows = 1) const {
    const DType type = problem_.outputs[output].type;
    if (type == DType::f32) return;
    elements_.store(advanced(arguments.outputs[output], row * length_, size_of(type)), values, type,
                    {1, rows * length_});
  }

  const ElementRoutines& elements_ = element_routines();
  const RowRoutines& routines_ = row_routines();
  Problem problem_;
  int64_t length_;
  int64_t rows_;
  int threads_;
  bool converts_ = false;
};

std::optional<Program> program_of(const Pointwise& epilogue) {
  return epilogue.program.empty() ? std::nullopt : std::optional(checked_program(epilogue));
}

class NormKernel final : public RowKernel {
 public:
  NormKernel(const FusedNorm& op, const Problem& problem, int64_t length, int threads)
      : RowKernel(problem, length, threads), op_(op) {}

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, rows_, [&](int64_t begin, int64_t end, int thread) {
      float* first = buffer(arguments, thread, 0);
      float* second = buffer(arguments, thread, 1);
      NormRow row{.scale = read(arguments, Norm::scale, 0, nullptr),
                  .bias = read(arguments, Norm::bias, 0, nullptr),
                  .count = length_,
                  .epsilon = static_cast<float>(op_.norm.epsilon),
                  .centre = op_.norm.kind == Norm::Kind::layer};
      const float* scales = read(arguments, Norm::output_scales, 0, nullptr);
      const float* zeros = read(arguments, Norm::output_zero, 0, nullptr);
      const size_t floats = op_.keep_floats ? problem_.outputs.size() - 1 : 0;
      for (int64_t r = begin; r < end; ++r) {
        row.x = read(arguments, Norm::x, r, first);
        row.residual = read(arguments, Norm::residual, r, second);
        row.out = place(arguments, floats, r, first);
        row.sum = op_.keep_sum ? place(arguments, 1, r, second) : row.out;
        if (op_.keep_sum && row.residual == nullptr) {
          std::copy_n(row.x, length_, row.sum);
        } else if (!converts_ && !epilogue_ && length_ <= longest_in_bands) {
          return routines_.norm_rows(row, end - begin);
        }
        const auto [mean, squares] = routines_.moments(row);
        routines_.normalise(row, mean, squares / length_);
        if (epilogue_) run_on_rows(*epilogue_, row.out, 1, length_, 0);
        if (scales == nullptr || op_.keep_floats) write(arguments, floats, r, row.out);
        if (op_.keep_sum) write(arguments, 1, r, row.sum);
        if (scales == nullptr) continue;
        if (routines_.has_nan(row.out, length_)) report(arguments.fault);
        routines_.levels(first, row.out, scales, zeros, length_, op_.norm.output);
        write(arguments, 0, r, first);
      }
    });
  }

 private:
  static constexpr int64_t longest_in_bands = 512;

  FusedNorm op_;
  std::optional<Program> epilogue_ = program_of(op_.norm.epilogue);
};

/// For a few long rows of f32. Each is cut into a piece for every thread, and the pieces' moments are pooled.
class SplitNormKernel final : public RowKernel {
 public:
  SplitNormKernel(const FusedNorm& op, const Problem& problem, int64_t length, int threads)
      : RowKernel(problem, length, threads),
        op_(op),
        piece_(round_up(ceil_div(length, threads), lanes)),
        pieces_(ceil_div(length, piece_)) {}

  int64_t workspace_bytes() const override { return rows_ * pieces_ * int64_t{sizeof(Moments)}; }

  void run(const Arguments& arguments) const override {
    auto* const moments = static_cast<Moments*>(arguments.workspace);
    parallel_ranges(threads_, rows_ * pieces_, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t i = begin; i < end; ++i) {
        const NormRow piece = piece_of(arguments, i);
        if (op_.keep_sum && piece.residual == nullptr) std::copy_n(piece.x, piece.count, piece.sum);
        moments[i] = routines_.moments(piece);
      }
    });
    parallel_ranges(threads_, rows_ * pieces_, [&](int64_t begin, int64_t end, int /*thread*/) {
      for (int64_t i = begin; i < end; ++i) {
        const auto [mean, squares] = pooled(moments + i / pieces_ * pieces_);
        const NormRow piece = piece_of(arguments, i);
        routines_.normalise(piece, mean, squares / length_);
        if (epilogue_) run_on_rows(*epilogue_, piece.out, 1, piece.count, 0);
      }
    });
  }

 private:
  int64_t count_of(int64_t piece) const { return std::min(piece_, length_ - piece * piece_); }

  NormRow piece_of(const Arguments& arguments, int64_t index) const {
    const int64_t row = index / pieces_, start = index % pieces_ * piece_;
    const auto from = [&](size_t input, int64_t r) {
      const float* first = read(arguments, input, r, nullptr);
      return first != nullptr ? first + start : nullptr;
    };
    return {.out = place(arguments, 0, row, nullptr) + start,
            .x = from(Norm::x, row),
            .residual = from(Norm::residual, row),
            .sum = place(arguments, op_.keep_sum ? 1 : 0, row, nullptr) + start,
            .scale = from(Norm::scale, 0),
            .bias = from(Norm::bias, 0),
            .count = count_of(index % pieces_),
            .epsilon = static_cast<float>(op_.norm.epsilon),
            .centre = op_.norm.kind == Norm::Kind::layer};
  }

  Moments pooled(const Moments* pieces) const {
    Moments whole{0, 0};
    for (int64_t i = 0; i < pieces_; ++i) whole.mean += pieces[i].mean * count_of(i) / length_;
    for (int64_t i = 0; i < pieces_; ++i) {
      const double apart = pieces[i].mean - whole.mean;
      whole.squares += pieces[i].squares + apart * apart * count_of(i);
    }
    return whole;
  }

  FusedNorm op_;
  std::optional<Program> epilogue_ = program_of(op_.norm.epilogue);
  int64_t piece_, pieces_;
};

class SoftmaxKernel final : public RowKernel {
 public:
  SoftmaxKernel(const Softmax& op, const Problem& problem, int threads)
      : RowKernel(problem, problem.outputs[0].shape[op.axis], threads), log_(op.log) {}

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, rows_, [&](int64_t begin, int64_t end, int thread) {
      if (turns({rows_, length_})) return run_turned(arguments, begin, end);
      float* values = buffer(arguments, thread, 0);
      for (int64_t r = begin; r < end; ++r) {
        float* out = place(arguments, 0, r, values);
        routines_.softmax(out, read(arguments, 0, r, values), length_, log_);
        write(arguments, 0, r, out);
      }
    });
  }

 private:
  void run_turned(const Arguments& arguments, int64_t begin, int64_t end) const {
    const auto finish = [&](float* columns, int64_t first, int64_t count) {
      alignas(64) Band values;
      routines_.softmax_columns(columns, length_, count, log_);
      float* out = place(arguments, 0, first, values.data());
      elements_.load(out, columns, DType::f32, {count, length_, 1, count});
      write(arguments, 0, first, out, count);
    };
    for_each_band(arguments.inputs[0], problem_.inputs[0]->type, length_, begin, end, finish);
  }

  bool log_;
};

KernelPointer softmax_of_doubles(const Softmax& op, const Problem& form, int threads) {
  const Lines lines(form.outputs[0].shape, op.axis);
  return line_kernel<double, double>(
      lines, lines.length, threads,
      [log = op.log](const double* x, int64_t stride, int64_t length, double* out) {
        const int64_t end = length * stride;
        // A NaN that the maximum drops still reaches the total.
        double largest = x[0], total = 0;
        for (int64_t i = 0; i < end; i += stride) largest = std::max(largest, x[i]);
        for (int64_t i = 0; i < end; i += stride) {
          const double shifted = x[i] - largest, weight = std::exp(shifted);
          out[i] = log ? shifted : weight;
          total += weight;
        }
        const double shift = log ? std::log(total) : 0;
        for (int64_t i = 0; i < end; i += stride) out[i] = log ? out[i] - shift : out[i] / total;
      });
}

}  // namespace

KernelPointer make_kernel(const FusedNorm& fused, const Problem& problem, const Schedule& schedule) {
  const Norm& op = fused.norm;
  require_floats(problem);
  Problem wanted = problem;
  const Operand& output = problem.outputs[0];
  // The rows may come in any order, as long as it is the same in all.
  Shape order = dimension_order(output.shape, output.layout);
  std::erase_if(order, [&](int64_t axis) { return axis >= op.axis; });
  int64_t length = 1;
  for (int64_t axis = op.axis; axis < std::ssize(output.shape); ++axis) {
    order.push_back(axis);
    length *= output.shape[axis];
  }
  const Layout layout{strides_in_order(output.shape, order)};
  for (size_t i = 0; i < wanted.inputs.size(); ++i) {
    std::optional<Operand>& input = wanted.inputs[i];
    if (!input) continue;
    if (i != Norm::x && i != Norm::residual) {
      want_row_major(*input, DType::f32);
    } else {
      want(*input, schedule.split ? DType::f32 : input->type, layout);
    }
  }
  for (Operand& result : wanted.outputs) want(result, schedule.split ? DType::f32 : result.type, layout);
  const KernelPointer kernel =
      schedule.split
          ? KernelPointer(std::make_shared<SplitNormKernel>(fused, wanted, length, schedule.threads))
          : std::make_shared<NormKernel>(fused, wanted, length, schedule.threads);
  return staged(problem, wanted, kernel, schedule.threads);
}

KernelPointer make_kernel(const Softmax& op, const Problem& problem, const Schedule& schedule) {
  if (problem.outputs[0].type == DType::f64) {
    return on_row_major(problem, {DType::f64}, DType::f64, schedule.threads,
                        [&](const Problem& form) { return softmax_of_doubles(op, form, schedule.threads); });
  }
  require_floats(problem);
  Problem wanted = problem;
  Operand& output = wanted.outputs[0];
  Shape order = dimension_order(output.shape, output.layout);
  std::erase(order, op.axis);
  order.push_back(op.axis);
  want(output, output.type, {strides_in_order(output.shape, order)});
  want(*wanted.inputs[0], wanted.inputs[0]->type, output.layout);
  return staged(problem, wanted, std::make_shared<SoftmaxKernel>(op, wanted, schedule.threads),
                schedule.threads);
}

}  // namespace ridgeline::cpu
