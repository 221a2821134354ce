#include "ops/fusions/fused_gemm.h"

#include <algorithm>

#include "base/strides.h"

namespace ridgeline {
namespace {

/// The step that gives the first input of `step`, if it is a `T`.
template <class T>
const Composite::Step* step_before(const Composite& op, const Composite::Step* step) {
  if (step == nullptr || step->inputs.empty() || step->inputs[0] >= 0) return nullptr;
  const Composite::Step& before = op.body.at(Composite::result_of(step->inputs[0]));
  return std::holds_alternative<T>(before.op) ? &before : nullptr;
}

/// Adds the taps that `index` depends on, and describes the branch by them. False if they disagree.
bool find_taps(const Composite& op, int64_t index, FusedGemm::Branch& branch) {
  if (index <= op.main) return false;
  const Composite::Step& step = op.body.at(index);
  const auto* transpose = std::get_if<Transpose>(&step.op);
  if (transpose == nullptr) {
    return std::ranges::all_of(step.inputs, [&](int64_t source) {
      const int64_t earlier = Composite::result_of(source);
      return source >= 0 || (earlier < index && find_taps(op, earlier, branch));
    });
  }
  const Composite::Step* reshaping = step_before<Reshape>(op, &step);
  const Composite::Step* slicing = step_before<Slice>(op, reshaping);
  if (slicing == nullptr) return false;
  const auto& slice = std::get<Slice>(slicing->op);
  const Sizes& shape = std::get<Reshape>(reshaping->op).shape;
  const int64_t start = slice.starts.back(), stride = slice.steps.back(), count = slice.sizes.back();
  auto column_axes = std::ssize(shape);
  for (int64_t covered = 1; covered < count && column_axes > 0;) covered *= int64_t{shape[--column_axes]};
  const Shape axes = inverse_order(transpose->order);
  if (branch.taps.empty()) {
    branch.paired = stride == 2;
    branch.first_column = branch.paired ? start / 2 * 2 : start;
    branch.columns = count * stride;
    branch.row_axes.assign(axes.begin(), axes.begin() + column_axes);
    branch.column_axes.assign(axes.begin() + column_axes, axes.end());
  }
  branch.taps.push_back({index, start != branch.first_column});
  return stride == (branch.paired ? 2 : 1) && count * stride == branch.columns &&
         start >= branch.first_column && start < branch.first_column + stride;
}

}  // namespace

std::optional<FusedGemm> FusedGemm::of(const Op& op) {
  const auto* composite = std::get_if<Composite>(&op);
  if (composite == nullptr || composite->name != name || !is_gemm(op)) return std::nullopt;
  FusedGemm fused{.has_prologue = composite->main > 0};
  for (size_t output = 0; output < composite->results.size(); ++output) {
    const int64_t result = composite->results[output];
    if (result <= composite->main) break;
    Branch branch{.output = output, .parts = {result}};
    const Composite::Step& last = composite->body.at(result);
    if (const auto* concat = std::get_if<Concat>(&last.op)) {
      branch.axis = concat->axis;
      branch.parts.clear();
      for (const int64_t source : last.inputs) branch.parts.push_back(Composite::result_of(source));
    }
    if (!find_taps(*composite, result, branch) || branch.taps.empty()) return std::nullopt;
    fused.branches.push_back(std::move(branch));
  }
  return fused;
}

bool FusedGemm::is_paired() const { return std::ranges::any_of(branches, &Branch::paired); }

}  // namespace ridgeline
