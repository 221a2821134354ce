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

}  // namespace ridgeline::cpu
