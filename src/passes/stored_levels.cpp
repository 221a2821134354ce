#include "passes/stored_levels.h"

#include <algorithm>

#include "ir/emit.h"
#include "ops/infer.h"
#include "passes/constant_facts.h"

namespace ridgeline::passes {
namespace {

/// Longer than any exporter's recipe for a weight.
constexpr int longest_recipe = 24;

Constant derived(Op op, const OptionalConstants& inputs) {
  OptionalTypes types;
  for (const std::optional<Constant>& input : inputs)
    types.emplace_back(TensorType{input->type(), input->shape()});
  const TensorType type = infer_outputs(op, types)[0];
  return recipe_of({std::move(op), inputs}, type);
}

Constant f32_scalar(double value) { return Constant(Tensor::of_reals(DType::f32, {1, 1}, {value})); }

/// A number for each `group` of each column, as an f32 matrix that broadcasts to N,groups.
struct Factors {
  Constant values;
  int64_t group;

  bool is_whole_column() const { return values.shape()[1] == 1; }
};

std::optional<Factors> combined(Fn fn, const std::optional<Factors>& left,
                                const std::optional<Factors>& right) {
  if (!left || !right ||
      (left->group != right->group && !left->is_whole_column() && !right->is_whole_column()))
    return std::nullopt;
  return Factors{derived(Pointwise::apply(fn, {DType::f32, DType::f32}), {left->values, right->values}),
                 std::min(left->group, right->group)};
}

/// (levels - zeros) * steps, with a row for each column of the weights.
struct Affine {
  Constant levels;
  /// Nothing stands for 0, and for 1.
  std::optional<Factors> zeros, steps;

  int64_t columns() const { return levels.shape()[0]; }
  int64_t depth() const { return levels.shape()[1]; }
  int64_t group() const { return std::min(zeros ? zeros->group : depth(), steps ? steps->group : depth()); }
  bool has_one_grid() const {
    return !zeros || !steps || zeros->is_whole_column() || steps->is_whole_column() ||
           zeros->group == steps->group;
  }
  /// One of the two, at its full size.
  Constant spread(const std::optional<Factors>& factors, double otherwise) const {
    return derived(Expand{Shape{columns(), ceil_div(depth(), group())}},
                   {factors ? factors->values : f32_scalar(otherwise)});
  }
};

/// The size of the blocks, if `indices` are 0, 0 ... 1, 1 ... for `count` of them.
std::optional<int64_t> block_of(const Constant& indices, int64_t count) {
  const std::vector<double> values = indices.load().reals();
  const int64_t block = std::ranges::count(values, 0.0);
  if (indices.shape().size() != 1 || block == 0 || ceil_div(std::ssize(values), block) != count)
    return std::nullopt;
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    if (static_cast<int64_t>(values[i]) != i / block) return std::nullopt;
  }
  return block;
}

/// Follows the recipe of a matrix whose dimension `axis` is the depth.
class Tracer {
 public:
  explicit Tracer(int64_t axis, int steps_left = longest_recipe) : axis_(axis), steps_left_(steps_left) {}

  std::optional<Affine> trace(const Constant& matrix) const {
    if (matrix.shape().size() != 2 || steps_left_ == 0) return std::nullopt;
    if (matrix.type() == DType::u8 || matrix.type() == DType::i8) return Affine{by_column(matrix)};
    const Origin* origin = matrix.origin();
    if (origin == nullptr) return std::nullopt;
    const Tracer next(axis_, steps_left_ - 1);
    if (const auto* transpose = std::get_if<Transpose>(&origin->op))
      return Tracer(transpose->order[axis_], steps_left_ - 1).trace(*origin->inputs[0]);
    if (const auto* concat = std::get_if<Concat>(&origin->op))
      return concat->axis != axis_ ? next.joined(origin->inputs) : std::nullopt;
    const auto* pointwise = std::get_if<Pointwise>(&origin->op);
    // Any narrower integer could wrap.
    if (pointwise == nullptr || (!is_float(matrix.type()) && matrix.type() != DType::i32))
      return std::nullopt;
    return next.computed(*pointwise, origin->inputs, matrix);
  }

 private:
  Constant by_column(const Constant& matrix) const {
    return axis_ == 1 ? matrix : derived(Transpose{{1, 0}}, {matrix});
  }

  /// `operand`, which broadcasts to a matrix of that depth.
  std::optional<Factors> factors(const Constant& operand, int64_t depth) const {
    const Shape shape = with_rank(operand.shape(), 2);
    if (shape[axis_] == 1)
      return Factors{by_column(derived(Reshape{shape}, {operand.converted(DType::f32)})), depth};
    const auto* gather = operand.origin() != nullptr ? std::get_if<Gather>(&operand.origin()->op) : nullptr;
    if (gather == nullptr || *gather != Gather{axis_} || operand.shape().size() != 2) return std::nullopt;
    const Constant& blocks = *operand.origin()->inputs[0];
    const std::optional<int64_t> block = block_of(*operand.origin()->inputs[1], blocks.shape()[axis_]);
    return block ? std::optional(Factors{by_column(blocks.converted(DType::f32)), *block}) : std::nullopt;
  }

  std::optional<Affine> applied(Fn fn, std::optional<Affine> affine, const Constant& operand) const {
    if (!affine || (fn == Fn::sub && (affine->steps || affine->zeros))) return std::nullopt;
    const Factors unchanged{f32_scalar(fn == Fn::sub ? 0 : 1), affine->depth()};
    std::optional<Factors>& changed = fn == Fn::sub ? affine->zeros : affine->steps;
    changed = combined(fn == Fn::sub ? Fn::add : fn, changed.value_or(unchanged),
                       factors(operand, affine->depth()));
    return changed && affine->has_one_grid() ? affine : std::nullopt;
  }

  std::optional<Affine> computed(const Pointwise& op, const OptionalConstants& inputs,
                                 const Constant& result) const {
    const auto operand = [&](size_t i) {
      return inputs[i]->shape() == result.shape() ? trace(*inputs[i]) : std::nullopt;
    };
    const DType from = inputs[0]->type(), to = result.type();
    if (inputs.size() == 1) {
      const bool keeps_values = is_float(to) || !is_float(from);
      return keeps_values && (op == Pointwise::cast(from, to) || op == Pointwise::copy(from)) ? operand(0)
                                                                                              : std::nullopt;
    }
    if (op == Pointwise::dequantise(from, to))
      return applied(Fn::mul, applied(Fn::sub, operand(0), *inputs[2]), *inputs[1]);
    if (inputs.size() != 2) return std::nullopt;
    for (const Fn fn : {Fn::sub, Fn::mul, Fn::div}) {
      Pointwise call = Pointwise::apply(fn, {from, inputs[1]->type()});
      call.program.back().type = to;
      if (op != call || (fn != Fn::sub && !is_float(to))) continue;
      const std::optional<Affine> affine = applied(fn, operand(0), *inputs[1]);
      return affine || fn != Fn::mul ? affine : applied(fn, operand(1), *inputs[0]);
    }
    return std::nullopt;
  }

  std::optional<Affine> joined(const OptionalConstants& parts) const {
    OptionalConstants levels, zeros, steps;
    int64_t group = 0;
    for (const std::optional<Constant>& part : parts) {
      const std::optional<Affine> affine = trace(*part);
      if (!affine || (group != 0 && (affine->group() != group || affine->levels.type() != levels[0]->type())))
        return std::nullopt;
      group = affine->group();
      levels.emplace_back(affine->levels);
      zeros.emplace_back(affine->spread(affine->zeros, 0));
      steps.emplace_back(affine->spread(affine->steps, 1));
    }
    return Affine{derived(Concat{0}, levels), Factors{derived(Concat{0}, zeros), group},
                  Factors{derived(Concat{0}, steps), group}};
  }

  int64_t axis_;
  int steps_left_;
};

/// `levels` plus `offset`, as u8 that wrap.
Constant raised(const Constant& levels, int offset) {
  if (levels.type() == DType::u8) return levels;
  return {DType::u8, levels.shape(), combine(levels.id(), hash_of("raised by " + std::to_string(offset))),
          [=] {
            const Tensor from = levels.load();
            Tensor to(DType::u8, from.shape());
            std::ranges::transform(from.elements<int8_t>(), to.elements<uint8_t>().begin(),
                                   [&](int8_t level) { return static_cast<uint8_t>(level + offset); });
            return to;
          }};
}

/// In that many bits, if they hold the levels, and the zeros are then whole numbers from 0 to 255.
std::optional<PackedMatrix> packed_in(const Affine& affine, int64_t bits) {
  const int middle = 1 << (bits - 1), offset = affine.levels.type() == DType::i8 ? middle : 0;
  const Constant levels = raised(affine.levels, offset);
  if (bits == 4 && levels.largest_finite() > 15) return std::nullopt;
  const auto zeros_plus = [&](double amount) {
    return combined(Fn::add, affine.zeros.value_or(Factors{f32_scalar(0), affine.depth()}),
                    Factors{f32_scalar(amount), affine.depth()});
  };
  const ConstantFacts& from_middle = facts_of(zeros_plus(offset - middle)->values);
  if (!std::isfinite(from_middle.largest_whole) ||
      zeros_plus(offset - 127.5)->values.largest_finite() > 127.5)
    return std::nullopt;
  PackedMatrix matrix{bits == 4 ? in_nibbles(levels) : levels, affine.spread(affine.steps, 1), std::nullopt,
                      bits, affine.group()};
  if (from_middle.largest_whole > 0)
    matrix.zeros = affine.spread(zeros_plus(offset), 0).converted(DType::i16);
  return matrix;
}

}  // namespace

std::optional<PackedMatrix> stored_levels(const Constant& weights) {
  const std::optional<Affine> affine = Tracer(0).trace(weights);
  if (!affine || affine->group() > PackedMatMul::deepest_group ||
      (affine->group() % least_group != 0 && affine->group() < affine->depth())) {
    return std::nullopt;
  }
  const std::optional<PackedMatrix> narrow = packed_in(*affine, 4);
  return narrow ? narrow : packed_in(*affine, 8);
}

PackedMatrix regrouped(const PackedMatrix& matrix, int64_t depth, int64_t group) {
  std::vector<double> owners;
  for (int64_t first = 0; first < depth; first += group)
    owners.push_back(std::floor(static_cast<double>(first) / static_cast<double>(matrix.group)));
  const Constant indices(Tensor::of_reals(DType::i64, {std::ssize(owners)}, owners));
  PackedMatrix finer = matrix;
  finer.group = group;
  finer.steps = derived(Gather{1}, {matrix.steps, indices});
  if (matrix.zeros) finer.zeros = derived(Gather{1}, {matrix.zeros, indices});
  return finer;
}

Constant in_nibbles(const Constant& levels) {
  const int64_t rows = levels.shape()[0], length = levels.shape()[1];
  const Shape shape{rows, ceil_div(length, 2)};
  return {DType::u8, shape, combine(levels.id(), hash_of("in nibbles")), [=] {
            const Tensor given = levels.load();
            Tensor packed(DType::u8, shape);
            for (int64_t row = 0; row < rows; ++row) {
              const uint8_t* from = given.elements<uint8_t>().data() + row * length;
              uint8_t* to = packed.elements<uint8_t>().data() + row * shape[1];
              for (int64_t i = 0; i < length / 2; ++i) to[i] = from[2 * i] | from[2 * i + 1] << 4;
              if (length % 2 != 0) to[length / 2] = from[length - 1];
            }
            return packed;
          }};
}

}  // namespace ridgeline::passes
