#include "passes/open_bands.h"

#include <algorithm>
#include <set>

#include "base/strides.h"
#include "ops/evaluate.h"
#include "passes/match.h"
#include "passes/ramps.h"

namespace ridgeline::passes {
namespace {

/// More nodes than any model has between a comparison and its mask.
constexpr int most_band_steps = 14;

/// Matrices whose elements depend only on their diagonal, which is counted from the one that ends in the last
/// corner. They keep one value over each run of those.
struct Diagonals {
  /// Where each run but the first starts.
  std::set<int64_t> starts;
  /// One for each run.
  Tensor values;

  int64_t run_of(int64_t diagonal) const {
    return std::distance(starts.begin(), starts.upper_bound(diagonal));
  }

  /// The values of these finer runs.
  Tensor values_from(const std::set<int64_t>& finer) const {
    Shape runs{0};
    for (const int64_t start : finer) runs.push_back(run_of(start));
    return evaluate(Gather{0}, {values, Tensor::of_integers(DType::i64, {std::ssize(runs)}, runs)})[0];
  }
};

class DiagonalFinder {
 public:
  DiagonalFinder(const Rewriter& graph, Size rows, Size columns)
      : graph_(graph), rows_(std::move(rows)), columns_(std::move(columns)) {}

  std::optional<Diagonals> of(ValueId id, int depth) const {
    if (const std::optional<Constant> constant = graph_.constant(id)) {
      const std::optional<Tensor>& only = facts_of(*constant).uniform;
      return only ? std::optional(Diagonals{{}, evaluate(Reshape{{1}}, {only})[0]}) : std::nullopt;
    }
    const Node* node = graph_.producer(id);
    if (node == nullptr || depth == 0) return std::nullopt;
    const bool adds_dimensions =
        graph_.made_by<Reshape>(id) &&
        with_rank(graph_.shape(node->inputs[0]), graph_.rank(id)) == graph_.shape(id);
    if (adds_dimensions || graph_.made_by<Expand>(id)) return of(node->inputs[0], depth - 1);
    const std::optional<Call> call = call_of(graph_, id);
    if (!call) return std::nullopt;
    if (call->fn == Fn::less || call->fn == Fn::less_equal) {
      if (std::optional<Diagonals> found = compared(*call)) return found;
    }
    std::vector<Diagonals> operands;
    for (const ValueId input : node->inputs) {
      std::optional<Diagonals> operand = of(input, depth - 1);
      if (!operand) return std::nullopt;
      operands.push_back(*std::move(operand));
    }
    return combined(node->op, operands);
  }

 private:
  static Diagonals combined(const Op& op, const std::vector<Diagonals>& operands) {
    std::set<int64_t> starts;
    for (const Diagonals& operand : operands) starts.insert(operand.starts.begin(), operand.starts.end());
    OptionalTensors values;
    for (const Diagonals& operand : operands) values.emplace_back(operand.values_from(starts));
    return {starts, evaluate(op, values)[0]};
  }

  /// Where `margin` is not negative.
  std::optional<Diagonals> not_negative(const Ramp& margin) const {
    for (const int64_t sign : {1, -1}) {
      Sizes steps(margin.steps.size());
      steps.back() = sign;
      steps.end()[-2] = -sign;
      const Size on_main = margin.first + (columns_ - rows_) * sign;
      if (margin.steps != steps || !on_main.is_fixed()) continue;
      const int64_t spare = on_main;
      return Diagonals{{sign > 0 ? -spare : spare + 1},
                       Tensor::of_integers(DType::boolean, {2}, sign > 0 ? Shape{0, 1} : Shape{1, 0})};
    }
    return std::nullopt;
  }

  /// Either side may be the magnitude of a ramp, and is then compared with both signs.
  std::optional<Diagonals> compared(const Call& call) const {
    const Sizes shape = graph_.shape(call.node->outputs[0]);
    if (shape.size() < 2 || shape.end()[-2] != rows_ || shape.back() != columns_) return std::nullopt;
    std::vector<ValueId> sides = call.operands;
    std::optional<size_t> magnitude;
    for (size_t side = 0; side < 2 && !magnitude; ++side) {
      if (const auto inner = call_of(graph_, sides[side], Fn::abs))
        sides[*(magnitude = side)] = inner->operands[0];
    }
    std::vector<Diagonals> halves;
    for (const int64_t sign : magnitude ? Shape{1, -1} : Shape{1}) {
      Ramp margin{call.fn == Fn::less ? -1 : 0, Sizes(shape.size())};
      for (size_t side = 0; side < 2; ++side) {
        const std::optional<Ramp> ramp = ramp_of(graph_, sides[side], shape);
        if (!ramp) return std::nullopt;
        margin = summed(margin, (side == 0 ? -1 : 1) * (magnitude == side ? sign : 1), *ramp);
      }
      std::optional<Diagonals> half = not_negative(margin);
      if (!half) return std::nullopt;
      halves.push_back(*std::move(half));
    }
    if (!magnitude) return halves[0];
    const Fn both = magnitude == 0U ? Fn::logical_and : Fn::logical_or;
    return combined(Pointwise::apply(both, {DType::boolean, DType::boolean}), halves);
  }

  const Rewriter& graph_;
  Size rows_, columns_;
};

}  // namespace

std::optional<ConstantFacts::Band> open_band_of(const Rewriter& graph, ValueId id, const Size& rows,
                                                const Size& columns) {
  // The diagonal of the last corner must cross every row.
  if (!surely_at_most(rows, columns)) return std::nullopt;
  const std::optional<Diagonals> found = DiagonalFinder(graph, rows, columns).of(id, most_band_steps);
  if (!found) return std::nullopt;
  const std::vector<double> values = found->values.reals();
  const Shape starts(found->starts.begin(), found->starts.end());
  int64_t first = found->run_of(0), last = first;
  const double seen = values[first];
  while (first > 0 && values[first - 1] == seen) --first;
  while (last < std::ssize(starts) && values[last + 1] == seen) ++last;
  ConstantFacts::Band band{seen, first > 0 ? values.front() : values.back()};
  if (first > 0) band.behind = -starts[first - 1];
  if (last < std::ssize(starts)) band.ahead = starts[last] - 1;
  const bool is_band =
      seen != band.hidden && std::ranges::count(values, band.hidden) + last - first + 1 == std::ssize(values);
  return is_band ? std::optional(band) : std::nullopt;
}

}  // namespace ridgeline::passes
