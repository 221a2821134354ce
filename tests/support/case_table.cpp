#include "support/case_table.h"

#include "base/hash.h"
#include "ops/infer.h"

namespace ridgeline::testing {
namespace {

template <class Field, class Value>
Slot with(Slot slot, Field Slot::* field, Value value) {
  slot.*field = std::move(value);
  return slot;
}

Operand operand_of(const Slot& slot, DType usual, const Shape& shape) {
  const DType type = slot.type.value_or(usual);
  const int64_t alignment = slot.is_aligned ? 16 : static_cast<int64_t>(size_of(type));
  return {{type, shape}, slot.layout(shape), alignment, slot.is_constant};
}

/// Whether open sizes give `row` a kernel that they give it in no other precision.
bool is_worth_opening(const KernelCase& row) {
  const Problem& problem = row.problem;
  if (problem.precision == Precision::bf16) return false;
  if (std::holds_alternative<Conv>(problem.op))
    return is_channels_last(problem.outputs[0].shape, problem.outputs[0].layout);
  if (problem.precision == Precision::tf32) return false;
  return main_as<Attention>(problem.op) != nullptr ||
         is_matrix_op(problem.op) != (problem.precision == Precision::fp32);
}

void add_open_rows(std::vector<KernelCase>& all, const CaseTable& table) {
  for (const KernelCase& row : table.cases) {
    if (is_worth_opening(row)) all.push_back(opened(row));
  }
  if (!table.once() && table.precision != Precision::fp16) return;
  for (const auto& [batch, length] : {std::pair(1, 1), {1, 5}, {2, 150}})
    std::ranges::move(open_cases(table.precision, batch, length), std::back_inserter(all));
}

}  // namespace

Slot Slot::as(DType type) const { return with(*this, &Slot::type, type); }
Slot Slot::of(Fill fill) const { return with(*this, &Slot::fill, std::move(fill)); }
Slot Slot::constant() const { return with(*this, &Slot::is_constant, true); }
Slot Slot::misaligned() const { return with(*this, &Slot::is_aligned, false); }
Slot Slot::channels_last() const { return with(*this, &Slot::layout, Layout::channels_last); }

Slot Slot::within(int64_t channels) const {
  return with(*this, &Slot::layout, [channels](Shape shape) {
    shape[1] = channels;
    return Layout::channels_last(shape);
  });
}

Slot Slot::blocked(int64_t block) const {
  return with(*this, &Slot::layout, [block](const Shape& shape) { return Layout::blocked(shape, block); });
}

Slot Slot::nested(const Shape& order) const {
  return with(*this, &Slot::layout,
              [order](const Shape& shape) { return Layout{strides_in_order(shape, order)}; });
}

Slot Slot::strided(const Shape& strides) const {
  return with(*this, &Slot::layout, [strides](const Shape&) { return Layout{strides}; });
}

Slot in(Shape shape) { return {.shape = std::move(shape)}; }
Slot out() { return {}; }
Slot absent() { return {}; }

KernelCase& CaseTable::add(const std::string& name, Op op, const std::vector<Slot>& inputs,
                           std::vector<Slot> outputs) {
  KernelCase row{std::string(op_name(op)) + "_" + name, {std::move(op), precision}};
  if (!once()) row.name += "_" + std::string(name_of(precision));
  std::vector<std::optional<TensorType>> types;
  for (const Slot& slot : inputs) {
    row.fills.push_back(slot.fill);
    row.problem.inputs.push_back(slot.shape ? std::optional(operand_of(slot, real, *slot.shape))
                                            : std::nullopt);
    types.emplace_back(row.problem.inputs.back());
  }
  const std::vector<TensorType> inferred = infer_outputs(row.problem.op, types);
  outputs.resize(inferred.size());
  for (size_t i = 0; i < inferred.size(); ++i) {
    row.problem.outputs.push_back(operand_of(outputs[i], inferred[i].type, inferred[i].shape));
  }
  return cases.emplace_back(std::move(row));
}

OptionalTensors KernelCase::make_inputs() const {
  OptionalTensors inputs(fills.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    const Operand* operand = problem.input(i);
    if (operand == nullptr) continue;
    // Through memory and back, since elements that the layout puts in one place must be equal.
    const Reach reach = reach_of(operand->shape, operand->layout);
    const Tensor memory(operand->type, {reach.end - reach.begin});
    std::byte* first = memory.bytes().data() - reach.begin * static_cast<int64_t>(size_of(operand->type));
    scatter_elements(fills[i](operand->type, operand->shape, hash_of(name).low + i), first, operand->layout);
    inputs[i] = gather_elements(first, *operand, operand->layout);
  }
  return inputs;
}

std::vector<KernelCase> kernel_cases(const DeviceInfo& info) {
  std::vector<KernelCase> all;
  for (const Precision precision : info.precisions) {
    CaseTable table(precision, info.channel_block);
    if (precision == Precision::int8) {
      add_quantised_cases(table, info.weight_bits);
    } else if (precision == Precision::fp8) {
      add_fp8_cases(table);
    } else {
      add_conv_cases(table);
      add_matmul_cases(table);
      add_attention_cases(table);
      add_window_cases(table, info.kind == DeviceKind::cuda);
      if (table.once()) add_block_cases(table);
      if (table.once() && info.kind != DeviceKind::cuda) add_packed_cases(table);
    }
    if (info.kind == DeviceKind::cuda && (precision == Precision::fp16 || is_8_bit(precision)))
      add_tile_cases(table);
    if (info.kind == DeviceKind::cuda && precision == Precision::fp16) add_volume_cases(table);
    if (info.kind == DeviceKind::cuda ? precision == Precision::fp16 : info.kind == DeviceKind::cpu)
      add_level_cases(table, info.kind == DeviceKind::cuda);
    if (precision != Precision::tf32 && !is_8_bit(precision)) {  // They change only products.
      add_pointwise_cases(table);
      add_line_cases(table);
      add_group_norm_cases(table);
      add_move_cases(table);
      add_search_cases(table);
      add_recurrent_cases(table);
      if (info.kind == DeviceKind::cuda) add_mean_cases(table);
      if (info.kind == DeviceKind::cuda) add_gap_cases(table);
      if (info.kind == DeviceKind::cuda) add_large_move_cases(table);
    }
    if (info.kind == DeviceKind::cuda) add_gpu_packed_cases(table);
    if (info.kind == DeviceKind::cuda) add_open_rows(all, table);
    // These have open rows of their own, since their steps say which sizes are open.
    if (info.kind == DeviceKind::cuda && precision != Precision::tf32 && !is_8_bit(precision))
      add_fusion_cases(table);
    if (info.kind == DeviceKind::cuda && precision > Precision::tf32 && precision != Precision::fp8)
      add_chain_cases(table);
    for (KernelCase& row : table.cases) all.push_back(std::move(row));
  }
  return all;
}

Pointwise mish() {
  Pointwise made;
  const int64_t x = made.input(0, DType::f32);
  made.results = {made.call(Fn::mul, {x, made.call(Fn::tanh, {made.call(Fn::softplus, {x})})})};
  return made;
}

Pointwise elu() {
  Pointwise made;
  const int64_t x = made.input(0, DType::f32);
  const int64_t negative = made.call(Fn::less, {x, made.constant(0, DType::f32)});
  const int64_t below = made.call(Fn::sub, {made.call(Fn::exp, {x}), made.constant(1, DType::f32)});
  made.results = {made.call(Fn::select, {negative, below, x})};
  return made;
}

}  // namespace ridgeline::testing
