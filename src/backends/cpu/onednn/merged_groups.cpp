#include "backends/cpu/onednn/merged_groups.h"

#include <fmt/format.h>

#include <algorithm>

namespace ridgeline::cpu {
namespace {

class MergingKernel final : public BindingKernel {
 public:
  MergingKernel(const Problem& problem, int64_t count, KernelPointer inner)
      : inner_(std::move(inner)),
        shape_(problem.input(Conv::w)->shape),
        group_outputs_(shape_[0] / std::get<Conv>(problem.op).groups),
        count_(count) {}

  int64_t workspace_bytes() const override { return inner_->workspace_bytes(); }
  int launch_count() const override { return inner_->launch_count(); }

  std::string packing(size_t input) const override {
    if (input != Conv::w) return inner_->packing(input);
    return fmt::format("{} groups of {} merged {}", count_, group_outputs_, inner_->packing(input));
  }
  Tensor pack(size_t input, const Tensor& constant) const override {
    const Tensor given = input == Conv::w ? spread(constant) : constant;
    return inner_->packing(input).empty() ? given : inner_->pack(input, given);
  }

  std::function<void()> bind(const Arguments& arguments) const override { return inner_->bind(arguments); }

 private:
  /// Puts each output's filter at its own group's place among the merged inputs.
  Tensor spread(const Tensor& weights) const {
    Shape shape = shape_;
    shape[1] *= count_;
    const Tensor merged(weights.type(), shape);
    std::ranges::fill(merged.bytes(), std::byte{0});
    const int64_t filter = std::ssize(weights.bytes()) / shape[0];
    for (int64_t out = 0; out < shape[0]; ++out) {
      const int64_t place = out * count_ + out / group_outputs_ % count_;
      std::ranges::copy(weights.bytes().subspan(out * filter, filter),
                        merged.bytes().data() + place * filter);
    }
    return merged;
  }

  KernelPointer inner_;
  Shape shape_;
  int64_t group_outputs_, count_;
};

}  // namespace

std::optional<Problem> with_merged_groups(const Problem& problem, int64_t count) {
  Problem merged = problem;
  Conv* conv = std::get_if<Conv>(&merged.op);
  if (conv == nullptr || problem.input(Conv::scales) == nullptr || conv->groups % count != 0)
    return std::nullopt;
  Operand& weights = *merged.inputs[Conv::w];
  if (!weights.constant || !is_row_major(weights.shape, weights.layout)) return std::nullopt;
  conv->groups /= count;
  weights.shape[1] *= count;
  weights.layout = Layout::row_major(weights.shape);
  return merged;
}

KernelPointer merging_groups(const Problem& problem, int64_t count, KernelPointer inner) {
  return std::make_shared<MergingKernel>(problem, count, std::move(inner));
}

}  // namespace ridgeline::cpu
