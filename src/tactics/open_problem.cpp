#include "tactics/open_problem.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <random>

#include "ops/infer.h"
#include "ops/op_sizes.h"

namespace ridgeline {
namespace {

uint32_t open_bits(const Sizes& sizes) {
  uint32_t bits = 0;
  for (size_t i = 0; i < sizes.size(); ++i) bits |= sizes[i].is_fixed() ? 0 : 1U << i;
  return bits;
}

Operand operand_of(const Value& value) {
  const Size offset = value.offset * size_of(value.type);
  int64_t alignment = 16;
  while (offset % alignment != 0) alignment /= 2;
  return {{value.type, value.shape.typical()},
          {value.layout.strides.typical(), value.layout.block},
          alignment,
          value.constant.has_value(),
          open_bits(value.shape),
          open_bits(value.layout.strides)};
}

}  // namespace

void OpenProblem::for_each_operand(const auto& visit) {
  for (std::optional<Operand>& input : problem_.inputs) {
    if (input) visit(*input);
  }
  std::ranges::for_each(problem_.outputs, visit);
}

OpenProblem::OpenProblem(const Graph& graph, const Node& node) : problem_{node.op, node.precision} {
  const auto note = [&](const Size& size) {
    if (!size.is_fixed()) sizes_.push_back(size);
  };
  const auto add = [&](ValueId id) {
    std::ranges::for_each(graph[id].shape, note);
    std::ranges::for_each(graph[id].layout.strides, note);
    return operand_of(graph[id]);
  };
  for (const ValueId id : node.inputs)
    problem_.inputs.push_back(id == no_value ? std::nullopt : std::optional(add(id)));
  for (const ValueId id : node.outputs) problem_.outputs.push_back(add(id));
  for_each_size(node.op, note);
  if (has_symbols(node.op) || std::holds_alternative<Resize>(node.op)) op_ = node.op;
  std::map<int64_t, Symbol> found;
  for (const Size& size : sizes_)
    size.for_each_symbol([&](const Symbol& symbol) { found[symbol.id] = symbol; });
  for (const auto& [id, symbol] : found) symbols_.push_back(symbol);
}

std::string OpenProblem::key() const { return fmt::format("{} {}", problem_.key(), fmt::join(sizes_, ",")); }

bool OpenProblem::bind(std::span<const int64_t> values) {
  bool changed = values_.size() != sizes_.size();
  values_.resize(sizes_.size());
  for (size_t i = 0; i < sizes_.size(); ++i) {
    const int64_t value = sizes_[i].at(values);
    changed = std::exchange(values_[i], value) != value || changed;
  }
  if (!changed) return false;
  auto next = values_.begin();
  const auto fill = [&](Shape& numbers, uint32_t open) {
    for (size_t i = 0; i < numbers.size(); ++i) numbers[i] = (open >> i & 1) != 0 ? *next++ : numbers[i];
  };
  for_each_operand([&](Operand& operand) {
    fill(operand.shape, operand.open), fill(operand.layout.strides, operand.open_strides);
  });
  if (!op_) return true;
  problem_.op = *op_;
  for_each_size(problem_.op, std::function<void(Size&)>(
                                 [&](Size& size) { size = size.is_fixed() ? size : Size(*next++); }));
  if (auto* resize = std::get_if<Resize>(&problem_.op)) resize->settle_scales(problem_.inputs[0]->shape);
  return true;
}

bool OpenProblem::try_values(const std::function<int64_t(const Symbol&)>& value_of) {
  Shape values(symbols_.empty() ? 0 : symbols_.back().id + 1);
  for (const Symbol& symbol : symbols_)
    values[symbol.id] = std::clamp(value_of(symbol), symbol.least, symbol.most);
  bind(values);
  bool has_work = true;
  for_each_operand([&](const Operand& operand) {
    for (size_t i = 0; i < operand.shape.size(); ++i)
      has_work = has_work && ((operand.open >> i & 1) == 0 || operand.shape[i] > 0);
  });
  try {
    return has_work &&
           std::ranges::equal(infer_outputs(problem_.op, {problem_.inputs.begin(), problem_.inputs.end()}),
                              problem_.outputs, {}, &TensorType::shape, &TensorType::shape);
  } catch (const UserError&) {
    return false;
  }
}

Problem problem_of(const Graph& graph, const Node& node) {
  OpenProblem open(graph, node);
  if (open.symbols().empty() || open.try_values(&Symbol::typical)) return open.problem();
  for (const int64_t size : {64, 256, 1024, 4096, 16384, 16, 4, 2, 1}) {
    if (open.try_values([size](const Symbol& /*symbol*/) { return size; })) return open.problem();
  }
  // Bounds that are read from tensors often differ from one another.
  if (open.try_values([](const Symbol& symbol) { return 64 * (symbol.id + 1); })) return open.problem();
  // A part must fit its whole, so some sizes stay typical while the others take a power of two.
  std::minstd_rand random;
  const auto drawn = [&](const Symbol& symbol) {
    const uint64_t power = random() % 16;
    return power < 10 ? int64_t{1} << power : symbol.typical;
  };
  for (int attempt = 0; attempt < 1000; ++attempt) {
    if (open.try_values(drawn)) return open.problem();
  }
  throw NeedsFixedSize("no sizes were found at which node '{}' has work to do", node.sources[0]);
}

}  // namespace ridgeline
