#pragma once

#include "backends/host/host_device.h"

// A kernel is written for the types and layouts that make it fast. It takes all others by staging: operands
// are copied through the workspace, or for constants converted when they are packed.

namespace ridgeline::cpu {

using KernelPointer = std::shared_ptr<const HostKernel>;

/// A kernel that has to prepare for its arguments.
class BindingKernel : public HostKernel {
 public:
  void run(const Arguments& arguments) const final { bind(arguments)(); }
  std::function<void()> bind(const Arguments& arguments) const override = 0;
};

/// As `is_row_major` and `is_channels_last`, but quick enough to ask of every new shape.
bool lies_row_major(const Operand& operand);
bool lies_channels_last(const Operand& operand);

/// The stride of `operand` as it broadcasts, along the dimension that is `back` from the end. Null gives 0.
inline int64_t stride_from_end(const Operand* operand, size_t back) {
  if (operand == nullptr || back > operand->shape.size() || operand->shape.end()[-back] == 1) return 0;
  return operand->layout.strides.end()[-back];
}

/// Changes `operand` into the form that a kernel wants. `layout` is dense.
void want(Operand& operand, DType type, const Layout& layout);
inline void want_row_major(Operand& operand, DType type) {
  want(operand, type, Layout::row_major(operand.shape));
}

/// `layout` for a dense tensor of `shape` whose dimensions lie in the order of `model`'s, blocked if it is.
Layout layout_like(const Operand& model, const Shape& shape);

/// The workspace that `staged` adds to its inner kernel's. It is 0 only if nothing is copied.
int64_t staging_bytes(const Problem& problem, const Problem& wanted);

/// A kernel for `problem` out of `inner`, which computes `wanted`. The two differ in their operands' types
/// and layouts, and an input of `wanted` may be broadcast. It is `inner` itself if they do not differ.
KernelPointer staged(const Problem& problem, const Problem& wanted, KernelPointer inner, int threads);

/// `make(form)`, staged. `form` is `problem` with all operands row-major, its inputs of `input_types` and its
/// outputs of `output_type`.
KernelPointer on_row_major(const Problem& problem, std::initializer_list<DType> input_types,
                           DType output_type, int threads, const auto& make) {
  const auto is_as = [](const Operand& operand, DType type) {
    return operand.type == type && lies_row_major(operand);
  };
  bool suits = true;
  for (size_t i = 0; i < problem.inputs.size(); ++i)
    suits = suits && (!problem.inputs[i] || is_as(*problem.inputs[i], input_types.begin()[i]));
  for (const Operand& output : problem.outputs) suits = suits && is_as(output, output_type);
  if (suits) return make(problem);
  Problem wanted = problem;
  for (size_t i = 0; i < wanted.inputs.size(); ++i) {
    if (wanted.inputs[i]) want_row_major(*wanted.inputs[i], input_types.begin()[i]);
  }
  for (Operand& output : wanted.outputs) want_row_major(output, output_type);
  return staged(problem, wanted, make(wanted), threads);
}

}  // namespace ridgeline::cpu
