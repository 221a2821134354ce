#include "backends/cpu/onednn/rewrites.h"

#include <fmt/format.h>

#include <algorithm>

#include "backends/cpu/kernels/elementwise.h"

namespace ridgeline::cpu {
namespace {

static_assert(int{Conv::w} == int{MatMul::b} && int{Conv::output_zero} == int{MatMul::output_zero});

class RewrittenKernel final : public BindingKernel {
 public:
  RewrittenKernel(const Problem& problem, Rewrite rewrite, KernelPointer inner, int threads)
      : rewrite_(std::move(rewrite)), inner_(std::move(inner)) {
    if (!rewrite_.margin) return;
    const Operand& x = *problem.inputs[0];
    pad_ = Elementwise::copy(x, {x, rewrite_.padded, static_cast<int64_t>(size_of(x.type))}, threads);
  }

  int64_t workspace_bytes() const override { return inner_->workspace_bytes() + rewrite_.workspace_bytes(); }
  int launch_count() const override { return inner_->launch_count() + (pad_ ? 1 : 0); }

  std::string packing(size_t input) const override {
    return arranges(input) ? fmt::format("{} {}", rewrite_.arrangement, inner_->packing(input))
                           : inner_->packing(input);
  }
  Tensor pack(size_t input, const Tensor& constant) const override {
    const Tensor given = arranges(input) ? rewrite_.arrange(constant) : constant;
    return inner_->packing(input).empty() ? given : inner_->pack(input, given);
  }

  std::function<void()> bind(const Arguments& arguments) const override {
    if (!pad_) return inner_->bind(arguments);
    std::byte* const padded =
        static_cast<std::byte*>(arguments.workspace) + round_up(inner_->workspace_bytes(), 256);
    Arguments inner = arguments;
    inner.inputs[0] = padded;
    return [this, padded, x = arguments.inputs[0], run_inner = inner_->bind(inner)] {
      std::fill_n(padded, rewrite_.problem.inputs[0]->bytes(), std::byte{0});
      pad_->run(x, padded + *rewrite_.margin);
      run_inner();
    };
  }

 private:
  bool arranges(size_t input) const { return input == Conv::w && !rewrite_.arrangement.empty(); }

  Rewrite rewrite_;
  KernelPointer inner_;
  std::optional<Elementwise> pad_;
};

bool is_dense(const Operand* operand) { return is_row_major(operand->shape, operand->layout); }

bool has_plain_levels(const Problem& problem) {
  return problem.input(Conv::scales) != nullptr && problem.input(Conv::w)->constant &&
         is_dense(problem.input(Conv::w));
}

/// Puts each output's filter at its own group's place among the merged inputs.
Tensor spread(const Tensor& weights, const Shape& shape, int64_t group_outputs, int64_t count) {
  const Tensor merged(weights.type(), shape);
  std::ranges::fill(merged.bytes(), std::byte{0});
  const int64_t filter = std::ssize(weights.bytes()) / shape[0];
  for (int64_t out = 0; out < shape[0]; ++out) {
    const int64_t place = out * count + out / group_outputs % count;
    std::ranges::copy(weights.bytes().subspan(out * filter, filter), merged.bytes().data() + place * filter);
  }
  return merged;
}

/// `weights` holds a byte for each of K x N, and `shape` is N,K,1,1.
Tensor transposed(const Tensor& weights, const Shape& shape) {
  const Tensor filters(weights.type(), shape);
  const auto from = weights.bytes(), to = filters.bytes();
  for (int64_t n = 0; n < shape[0]; ++n) {
    for (int64_t k = 0; k < shape[1]; ++k) to[n * shape[1] + k] = from[k * shape[0] + n];
  }
  return filters;
}

}  // namespace

std::optional<Rewrite> with_merged_groups(const Problem& problem, int64_t count) {
  Problem merged = problem;
  Conv* conv = std::get_if<Conv>(&merged.op);
  if (conv == nullptr || !has_plain_levels(problem) || conv->groups % count != 0) return std::nullopt;
  Operand& weights = *merged.inputs[Conv::w];
  const int64_t group_outputs = weights.shape[0] / conv->groups;
  conv->groups /= count;
  weights.shape[1] *= count;
  weights.layout = Layout::row_major(weights.shape);
  return Rewrite{merged, fmt::format("{} groups of {} merged", count, group_outputs),
                 [shape = weights.shape, group_outputs, count](const Tensor& given) {
                   return spread(given, shape, group_outputs, count);
                 }};
}

std::optional<Rewrite> as_convolution(const Problem& problem) {
  const MatMul* matmul = std::get_if<MatMul>(&problem.op);
  if (matmul == nullptr || !has_plain_levels(problem)) return std::nullopt;
  const Shape& matrix = problem.input(MatMul::b)->shape;
  const Operand* residual = problem.input(MatMul::residual);
  if (matrix.size() != 2 || (residual != nullptr && residual->shape != problem.outputs[0].shape))
    return std::nullopt;

  Problem made = problem;
  made.op = Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}, 1, matmul->epilogue, matmul->quantised};
  Operand& x = *made.inputs[Conv::x];
  const bool copies = !is_dense(&x) && !x.constant;
  if (copies) want_row_major(x, x.type);
  const Layout rows = x.layout;
  std::vector<Operand*> images{&x, made.outputs.data()};
  if (residual != nullptr) images.push_back(&*made.inputs[Conv::residual]);
  if (!std::ranges::all_of(images, is_dense)) return std::nullopt;
  for (Operand* image : images) {
    image->shape = {1, image->shape.back(), 1, element_count(image->shape) / image->shape.back()};
    image->layout = Layout::channels_last(image->shape);
  }
  const Shape filters{matrix[1], matrix[0], 1, 1};
  made.inputs[Conv::w]->shape = filters;
  made.inputs[Conv::w]->layout = Layout::row_major(filters);
  return Rewrite{made, "transposed", [filters](const Tensor& given) { return transposed(given, filters); },
                 copies ? std::optional<int64_t>(0) : std::nullopt, rows};
}

std::optional<Rewrite> with_padded_input(const Problem& problem) {
  Rewrite rewrite{problem};
  Conv* conv = std::get_if<Conv>(&rewrite.problem.op);
  if (conv == nullptr) return std::nullopt;
  Operand& x = *rewrite.problem.inputs[Conv::x];
  if (!is_float(x.type) || x.constant) return std::nullopt;
  for (size_t i = 0; i < conv->strides.size(); ++i) {
    if (conv->pads_begin[i] < 0 || conv->pads_end[i] < 0) return std::nullopt;
    x.shape[i + 2] += conv->pads_begin[i] + conv->pads_end[i];
  }
  x.layout = Layout::channels_last(x.shape);
  x.alignment = 16;
  int64_t before = 0;
  for (size_t i = 0; i < conv->strides.size(); ++i) {
    before += conv->pads_begin[i] * x.layout.strides[i + 2];
    conv->pads_begin[i] = conv->pads_end[i] = 0;
  }
  rewrite.margin = before * static_cast<int64_t>(size_of(x.type));
  rewrite.padded = x.layout;
  return rewrite;
}

KernelPointer rewritten(const Problem& problem, Rewrite rewrite, KernelPointer inner, int threads) {
  return std::make_shared<RewrittenKernel>(problem, std::move(rewrite), std::move(inner), threads);
}

}  // namespace ridgeline::cpu
