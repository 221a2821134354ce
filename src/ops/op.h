#pragma once

#include <variant>

#include "ops/operators/attention.h"
#include "ops/operators/composite.h"
#include "ops/operators/concat.h"
#include "ops/operators/control.h"
#include "ops/operators/conv.h"
#include "ops/operators/cumsum.h"
#include "ops/operators/det.h"
#include "ops/operators/expand.h"
#include "ops/operators/gather.h"
#include "ops/operators/group_norm.h"
#include "ops/operators/iota.h"
#include "ops/operators/matmul.h"
#include "ops/operators/non_zero.h"
#include "ops/operators/norm.h"
#include "ops/operators/packed_matmul.h"
#include "ops/operators/pad.h"
#include "ops/operators/plugin_op.h"
#include "ops/operators/pointwise.h"
#include "ops/operators/pool.h"
#include "ops/operators/recurrent.h"
#include "ops/operators/reduce.h"
#include "ops/operators/reshape.h"
#include "ops/operators/resize.h"
#include "ops/operators/scatter.h"
#include "ops/operators/slice.h"
#include "ops/operators/softmax.h"
#include "ops/operators/suppress.h"
#include "ops/operators/top.h"
#include "ops/operators/transpose.h"

// The operators. Each has its file in ops/operators, and ops/rules.h says what that must hold. Axes are never
// negative, and what sets a shape is a Size and no input. An input in [brackets] is optional.
//
// Once layouts are assigned, a kernel's output is dense, in any order of its dimensions. An input has any
// strides, zero and negative ones too, and a constant is row-major. Each device's generic kernels take all of
// these. An operator's LayoutRule says what its quick kernels expect, and where blocks and gaps may occur.

namespace ridgeline {

template <Operator... Ts>
using OneOf = std::variant<Ts...>;
using Op =
    OneOf<Pointwise, Conv, MatMul, Attention, Norm, GroupNorm, Softmax, Reduce, Pool, Resize, Concat, Pad,
          Gather, Scatter, Top, CumSum, Recurrent, Iota, NonZero, Suppress, Det, Reshape, Transpose, Slice,
          Expand, ReadSizes, Seed, Enter, Leave, Choose, Composite, PackedMatMul, PluginOp>;

struct Composite::Step {
  Op op;
  /// See `result_of`. An input that the composite is not given is left out.
  std::vector<int64_t> inputs;
  /// Bit i is set if dimension i of its result changes from call to call. A kernel is given numbers, and
  /// cannot tell that from those. Only the kernels that follow views need it.
  int64_t open = 0;

  bool operator==(const Step&) const = default;
  void fields(auto&& field) { field("op", op), field("inputs", inputs), field("open", open); }
};

std::string_view op_name(const Op& op);
Work work_of(const Op& op, const OptionalTypes& inputs, const Shape& output);
LayoutRule layout_rule(const Op& op);
PrecisionRule precision_rule(const Op& op);
/// False for an operator that has no such rule.
bool is_batch_axis(const Op& op, int64_t axis);

/// Once layouts are assigned a view runs no kernel. Where a copy is needed, it is a Pointwise of its own.
bool is_view(const Op& op);
/// Where that view of an input with these strides lies. Nothing if it takes a copy.
std::optional<View> view_of(const Op& op, const Sizes& from, const Sizes& strides);
/// Whether the host carries it out, between kernels. See ops/operators/control.h.
bool is_control(const Op& op);
/// Convolutions, matmuls and attention: the operators whose operands must have one type.
bool is_matrix_op(const Op& op);
/// Whether it, or a composite's main step, is a Conv, a MatMul or a PackedMatMul.
bool is_gemm(const Op& op);
/// Whether that is a PackedMatMul that rounds its input to 8 bits.
bool rounds_input(const Op& op);
/// If its second input holds indices into its first, their axis.
std::optional<int64_t> indexed_axis(const Op& op);
/// Input `indices` picks along `axis` of input `data`.
struct Lookup {
  size_t data, indices;
  int64_t axis;
};
/// That of an operator with an indexed axis, or those of a composite's steps, in their order.
std::vector<Lookup> lookups_of(const Op& op);
/// Those of a Conv or MatMul, else null.
const Quantised* quantised_of(const Op& op);
Quantised* quantised_of(Op& op);
/// Which input `output_scales` is, if the operator takes them. `output_zero` is the next.
std::optional<size_t> output_scales_index(const Op& op);

/// A composite's main step, or else the operator itself.
const Op& main_of(const Op& op);
/// Null unless that is a `T`.
template <class T>
const T* main_as(const Op& op) {
  return std::get_if<T>(&main_of(op));
}
/// That of the main step. Null if it takes none.
const Pointwise* epilogue_of(const Op& op);
Pointwise* epilogue_of(Op& op);

/// For std::visit: one callable made of several.
template <class... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};

}  // namespace ridgeline
