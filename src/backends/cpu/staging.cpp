#include "backends/cpu/staging.h"

#include <fmt/format.h>

#include "backends/cpu/kernels/copy.h"

namespace ridgeline::cpu {
namespace {

bool same_form(const Operand& a, const Operand& b) {
  return a.type == b.type && a.shape == b.shape && same_places(a.shape, a.layout, b.layout);
}

/// `axis_at` gives the dimension that is nested at each place, outermost first.
bool is_dense_in_order(const Operand& operand, const auto& axis_at) {
  int64_t stride = 1;
  for (size_t place = operand.shape.size(); place-- > 0; stride *= operand.shape[axis_at(place)]) {
    const size_t axis = axis_at(place);
    if (operand.shape[axis] > 1 && operand.layout.strides[axis] != stride) return false;
  }
  return true;
}

int64_t room_for(const Operand& operand) { return round_up(operand.bytes(), 256); }

class StagedKernel final : public HostKernel {
 public:
  StagedKernel(const Problem& problem, const Problem& wanted, KernelPointer inner, int threads)
      : inner_(std::move(inner)), packed_as_(problem.inputs.size()), bytes_(inner_->workspace_bytes()) {
    const auto reserve = [&](const Operand& operand) {
      const int64_t offset = round_up(bytes_, 256);
      bytes_ = offset + room_for(operand);
      return offset;
    };
    for (size_t i = 0; i < problem.inputs.size(); ++i) {
      const Operand* given = problem.input(i);
      const Operand* form = wanted.input(i);
      if (given == nullptr || same_form(*given, *form)) continue;
      if (form->constant) {
        packed_as_[i] = form->type;
      } else {
        before_.push_back({i, reserve(*form), Copy(*given, *form, threads)});
      }
    }
    for (size_t i = 0; i < problem.outputs.size(); ++i) {
      const Operand& form = wanted.outputs[i];
      if (same_form(problem.outputs[i], form)) continue;
      after_.push_back({i, reserve(form), Copy(form, problem.outputs[i], threads)});
    }
  }

  int64_t workspace_bytes() const override { return bytes_; }
  int launch_count() const override {
    return inner_->launch_count() + static_cast<int>(before_.size() + after_.size());
  }

  std::string packing(size_t input) const override {
    if (!packed_as_[input]) return inner_->packing(input);
    return fmt::format("as {} {}", name_of(*packed_as_[input]), inner_->packing(input));
  }
  Tensor pack(size_t input, const Tensor& constant) const override {
    const Tensor converted = packed_as_[input] ? constant.converted(*packed_as_[input]) : constant;
    return inner_->packing(input).empty() ? converted : inner_->pack(input, converted);
  }

  void run(const Arguments& arguments) const override {
    // Its lists keep their memory from launch to launch. A kernel that is staged within this one finds it
    // empty.
    thread_local Arguments spare;
    Arguments inner = std::move(spare);
    redirect(inner, arguments);
    between_copies(arguments, [&] { inner_->run(inner); });
    spare = std::move(inner);
  }

  std::function<void()> bind(const Arguments& arguments) const override {
    Arguments inner;
    redirect(inner, arguments);
    return [this, arguments, run_inner = inner_->bind(inner)] { between_copies(arguments, run_inner); };
  }

 private:
  struct Stage {
    size_t operand;
    /// In the workspace, after the inner kernel's own.
    int64_t offset;
    Copy copy;

    void* place(const Arguments& arguments) const {
      return static_cast<std::byte*>(arguments.workspace) + offset;
    }
  };

  void redirect(Arguments& inner, const Arguments& arguments) const {
    inner = arguments;
    for (const Stage& stage : before_) inner.inputs[stage.operand] = stage.place(arguments);
    for (const Stage& stage : after_) inner.outputs[stage.operand] = stage.place(arguments);
  }

  void between_copies(const Arguments& arguments, const auto& run_inner) const {
    for (const Stage& stage : before_)
      stage.copy.run(arguments.inputs[stage.operand], stage.place(arguments));
    run_inner();
    for (const Stage& stage : after_)
      stage.copy.run(stage.place(arguments), arguments.outputs[stage.operand]);
  }

  KernelPointer inner_;
  std::vector<std::optional<DType>> packed_as_;
  std::vector<Stage> before_, after_;
  int64_t bytes_;
};

}  // namespace

bool lies_row_major(const Operand& operand) {
  if (operand.layout.block != 0) return is_row_major(operand.shape, operand.layout);
  return is_dense_in_order(operand, [](size_t place) { return place; });
}

bool lies_channels_last(const Operand& operand) {
  const size_t rank = operand.shape.size();
  if (operand.layout.block != 0 || rank < 3) return is_channels_last(operand.shape, operand.layout);
  return is_dense_in_order(operand, [rank](size_t place) { return place == 0 ? 0 : place % (rank - 1) + 1; });
}

void want(Operand& operand, DType type, const Layout& layout) {
  operand.constant = operand.constant && same_places(operand.shape, operand.layout, layout);
  operand.type = type;
  operand.layout = layout;
}

Layout layout_like(const Operand& model, const Shape& shape) {
  if (model.layout.block != 0) return Layout::blocked(shape, model.layout.block);
  return {strides_in_order(shape, dimension_order(model.shape, model.layout))};
}

int64_t staging_bytes(const Problem& problem, const Problem& wanted) {
  int64_t bytes = 0;
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    const Operand* form = wanted.input(i);
    if (form != nullptr && !form->constant && !same_form(*problem.input(i), *form)) bytes += room_for(*form);
  }
  for (size_t i = 0; i < problem.outputs.size(); ++i) {
    if (!same_form(problem.outputs[i], wanted.outputs[i])) bytes += room_for(wanted.outputs[i]);
  }
  return bytes;
}

KernelPointer staged(const Problem& problem, const Problem& wanted, KernelPointer inner, int threads) {
  bool same = std::ranges::equal(problem.outputs, wanted.outputs, same_form);
  for (size_t i = 0; i < problem.inputs.size(); ++i) {
    same = same && (problem.input(i) == nullptr || same_form(*problem.input(i), *wanted.input(i)));
  }
  if (same) return inner;
  return std::make_shared<StagedKernel>(problem, wanted, std::move(inner), threads);
}

}  // namespace ridgeline::cpu
