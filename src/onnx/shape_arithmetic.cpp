#include "onnx/shape_arithmetic.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include <bit>
#include "ops/evaluate.h"
#include "ops/op_sizes.h"

namespace ridgeline::importer {
namespace {

/// A float is followed only as a multiple of one over this, which FP32 holds exactly at the sizes of real
/// tensors.
constexpr int64_t finest_fraction = 1024;

struct Fraction {
  Size top;
  int64_t bottom = 1;
};

bool is_small_and_fixed(const Sizes& shape) {
  return shape.is_fixed() && element_count(shape) <= most_known_sizes;
}

std::optional<KnownElements> elements_of(const Graph& graph, const OpenSizes& sizes, ValueId id) {
  if (const KnownElements* known = sizes.known(id)) return *known;
  if (!graph[id].constant || !is_small_and_fixed(graph[id].shape)) return std::nullopt;
  const Tensor tensor = graph[id].constant->load();
  if (!is_float(tensor.type())) return KnownElements{tensor.integers()};
  KnownElements elements;
  const std::vector<double> reals = tensor.reals();
  const auto is_whole = [&](double real) {
    return std::abs(real) < 0x1p24 && std::trunc(real * elements.denominator) == real * elements.denominator;
  };
  for (; !std::ranges::all_of(reals, is_whole); elements.denominator *= 2) {
    if (elements.denominator == finest_fraction) return std::nullopt;
  }
  for (const double real : reals)
    elements.numerators.emplace_back(static_cast<int64_t>(real * elements.denominator));
  return elements;
}

/// The numbers from `first` on, in that shape.
Tensor counting(const Shape& shape, int64_t first) {
  Shape numbers(element_count(shape));
  std::iota(numbers.begin(), numbers.end(), first);
  return Tensor::of_integers(DType::i64, shape, numbers);
}

Size truncated(const Size& a, const Size& b) {
  // The general form names its operands many times and has no bounds, so sizes made from it soon grow too
  // long.
  if (b.least() > 0) return a % b == 0 ? a / b : max_of(a, 0) / b - max_of(-a, 0) / b;
  const auto size_of = [](const Size& x) { return max_of(x, -x); };
  const Size quotient = size_of(a) / size_of(b);
  return choice_of(is_equal(is_at_most(0, a), is_at_most(0, b)), quotient, -quotient);
}

std::optional<Fraction> computed(const Instruction& step, const std::vector<Fraction>& given) {
  // Over one denominator.
  const int64_t bottom =
      std::accumulate(given.begin(), given.end(), int64_t{1},
                      [](int64_t all, const Fraction& one) { return std::lcm(all, one.bottom); });
  const auto at = [&](size_t i) { return given[i].top * (bottom / given[i].bottom); };
  const Size a = at(0), b = at(std::min<size_t>(1, given.size() - 1));
  const bool reals = is_float(step.type);
  if (bottom > finest_fraction || step.type == DType::f16 || step.type == DType::bf16) return std::nullopt;
  if (!reals && step.type != DType::i64 && step.type != DType::i32 && step.type != DType::boolean)
    return std::nullopt;
  // A quotient by 3 is rounded, so only its whole part can be trusted. A small whole number added
  // leaves that so.
  constexpr int64_t largest_shift = 1 << 20;
  const bool shifts = (step.fn == Fn::add || step.fn == Fn::sub) &&
                      std::min(given[0].bottom, given[1].bottom) == 1 &&
                      std::max(std::abs(a.constant_term()), std::abs(b.constant_term())) < largest_shift;
  const bool rounds = step.fn == Fn::cast || step.fn == Fn::floor || step.fn == Fn::ceil;
  if (!std::has_single_bit<uint64_t>(bottom) && !rounds && !shifts) return std::nullopt;
  switch (step.fn) {
    case Fn::cast:
      if (step.type == DType::i32 && a.is_fixed() && a != static_cast<int32_t>(a)) return std::nullopt;
      if (reals) return given[0];
      return Fraction{step.type == DType::boolean ? 1 - is_equal(a, 0) : truncated(a, bottom)};
    case Fn::add: return Fraction{a + b, bottom};
    case Fn::sub: return Fraction{a - b, bottom};
    case Fn::mul: return Fraction{given[0].top * given[1].top, given[0].bottom * given[1].bottom};
    case Fn::div:
      if (!reals) return Fraction{truncated(a, b)};
      if (!b.is_fixed() || b <= 0) return std::nullopt;
      return Fraction{a, b};
    case Fn::mod: return reals || b.least() < 1 ? std::nullopt : std::optional(Fraction{a % b});
    case Fn::min: return Fraction{min_of(a, b), bottom};
    case Fn::max: return Fraction{max_of(a, b), bottom};
    case Fn::relu: return Fraction{max_of(a, 0), bottom};
    case Fn::neg: return Fraction{-a, bottom};
    case Fn::abs: return Fraction{max_of(a, -a), bottom};
    case Fn::floor: return Fraction{a / bottom};
    case Fn::ceil: return Fraction{ceil_div(a, bottom)};
    case Fn::equal: return Fraction{is_equal(a, b)};
    case Fn::less: return Fraction{is_at_most(a + 1, b)};
    case Fn::less_equal: return Fraction{is_at_most(a, b)};
    case Fn::logical_not: return Fraction{1 - a};
    case Fn::logical_and: return Fraction{min_of(a, b)};
    case Fn::logical_or: return Fraction{max_of(a, b)};
    case Fn::select: return Fraction{choice_of(a, b, at(2)), bottom};
    default: return std::nullopt;
  }
}

class Arithmetic {
 public:
  Arithmetic(const Graph& graph, const std::vector<ValueId>& inputs, std::vector<KnownElements> given,
             Shape output)
      : graph_(graph), inputs_(inputs), given_(std::move(given)), output_(std::move(output)) {}

  std::optional<KnownElements> of(const Pointwise& op) const {
    std::vector<Shape> places;
    for (const ValueId id : inputs_)
      places.push_back(evaluate(Expand{output_}, {counting(graph_[id].shape, 0)})[0].integers());
    std::vector<Fraction> results;
    for (int64_t i = 0; i < element_count(output_); ++i) {
      std::vector<Fraction> steps;
      for (const Instruction& step : op.program) {
        std::vector<Fraction> operands;
        for (const int64_t earlier : step.operands) operands.push_back(steps[earlier]);
        std::optional<Fraction> result;
        if (step.fn == Fn::input) {
          result = {given_[step.integer].numerators[places[step.integer][i]],
                    given_[step.integer].denominator};
        } else if (!operands.empty()) {
          result = computed(step, operands);
        }
        if (!result) return std::nullopt;
        steps.push_back(*result);
      }
      results.push_back(steps[op.results[0]]);
    }
    return joined(results);
  }

  std::optional<KnownElements> of(const Reduce& op) const {
    using enum Reduce::Kind;
    const Sizes& all = given_[0].numerators;
    if (element_count(output_) != 1 || all.empty() || given_[0].denominator != 1) return std::nullopt;
    if (op.kind != sum && op.kind != prod && op.kind != min && op.kind != max) return std::nullopt;
    const auto join = [&](const Size& a, const Size& b) {
      return op.kind == sum ? a + b : op.kind == prod ? a * b : op.kind == min ? min_of(a, b) : max_of(a, b);
    };
    return KnownElements{{std::accumulate(all.begin() + 1, all.end(), all[0], join)}};
  }

  /// For an operator that only moves elements. It moves their places instead.
  std::optional<KnownElements> moved(const Op& op) const {
    OptionalTensors places;
    std::vector<Fraction> pool;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      const Value& input = graph_[inputs_[i]];
      if (i == 1 && indexed_axis(op)) {
        if (!input.constant) return std::nullopt;
        places.emplace_back(input.constant->load());
        continue;
      }
      places.emplace_back(counting(input.shape, std::ssize(pool)));
      for (const Size& top : given_[i].numerators) pool.push_back({top, given_[i].denominator});
    }
    std::vector<Fraction> results;
    for (const int64_t place : evaluate(op, places)[0].integers()) results.push_back(pool.at(place));
    return joined(results);
  }

 private:
  static KnownElements joined(const std::vector<Fraction>& fractions) {
    KnownElements all;
    for (const Fraction& one : fractions) all.denominator = std::lcm(all.denominator, one.bottom);
    for (const Fraction& one : fractions)
      all.numerators.push_back(one.bottom == all.denominator ? one.top
                                                             : one.top * (all.denominator / one.bottom));
    return all;
  }

  const Graph& graph_;
  const std::vector<ValueId>& inputs_;
  std::vector<KnownElements> given_;
  Shape output_;
};

}  // namespace

std::optional<KnownElements> known_result(const Graph& graph, const OpenSizes& sizes, const Op& op,
                                          const std::vector<ValueId>& inputs, const ValueType& output) {
  if (std::ranges::none_of(inputs, [&](ValueId id) { return sizes.known(id) != nullptr; }) ||
      !is_small_and_fixed(output.shape) || has_symbols(op)) {
    return std::nullopt;
  }
  std::vector<KnownElements> given;
  for (const ValueId id : inputs) {
    std::optional<KnownElements> elements = id == no_value ? std::nullopt : elements_of(graph, sizes, id);
    if (!elements) return std::nullopt;
    given.push_back(*std::move(elements));
  }
  const auto* scatter = std::get_if<Scatter>(&op);
  const bool moves = is_view(op) || std::holds_alternative<Concat>(op) ||
                     std::holds_alternative<Gather>(op) ||
                     (scatter != nullptr && scatter->reduction == Scatter::Reduction::none);
  // Sizes saturate where integers would wrap.
  const auto is_huge = [](const KnownElements& elements) {
    return std::ranges::any_of(elements.numerators, [](const Size& size) {
      return size.is_fixed() && (size > Size::limit || size < -Size::limit);
    });
  };
  const auto* pointwise = std::get_if<Pointwise>(&op);
  const auto only_selects = [](const Instruction& step) {
    return step.fn == Fn::input || step.fn == Fn::min || step.fn == Fn::max || step.fn == Fn::select;
  };
  if (!moves && std::ranges::any_of(given, is_huge) &&
      (pointwise == nullptr || !std::ranges::all_of(pointwise->program, only_selects)))
    return std::nullopt;
  const Arithmetic arithmetic(graph, inputs, std::move(given), output.shape);
  if (pointwise != nullptr) return arithmetic.of(*pointwise);
  if (const auto* reduce = std::get_if<Reduce>(&op)) return arithmetic.of(*reduce);
  return moves ? arithmetic.moved(op) : std::nullopt;
}

}  // namespace ridgeline::importer
