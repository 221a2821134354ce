#include "passes/fragile.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <ranges>
#include <utility>

#include "passes/gemm_layers.h"
#include "passes/match.h"

namespace ridgeline {
namespace {

using passes::is_copy;

/// A quarter of FP16's largest, which leaves room for inputs that were not sampled.
constexpr double most = 65504.0 / 4;
/// FP16's smallest normal number. Below it numbers lie `subnormal_step` apart, however small they are.
constexpr double least = 0x1p-14;
constexpr double subnormal_step = 0x1p-24;
/// The same step, relative to a normal number.
constexpr double relative_step = 0x1p-10;
/// A softmax turns its scores' absolute errors into relative ones. Scores this large are rounded by 0.1.
constexpr double coarse_score = 256;

/// What the layers after it make of a value.
struct Use {
  /// Whether anything but an attention's mask, which is always FP32, depends on it.
  bool as_data = false;
  /// Why it must be stored wide, or "".
  std::string reason;
  /// Whether large weights magnify its tiny channels, and so those of what it is made from.
  bool magnified = false;
};

/// Goes from the outputs to the inputs, since whether a small value matters depends on its readers.
class Finder {
 public:
  Finder(const Graph& graph, const std::vector<Range>& ranges)
      : graph_(graph), ranges_(ranges), uses_(graph.values.size()), scores_(graph.values.size()) {}

  std::vector<KeptWide> run() {
    std::vector<bool> is_port(graph_.values.size());
    for (const Port& port : graph_.outputs) {
      const ValueId storage = graph_.storage_of(port.value);
      is_port[storage] = true;
      uses_[storage] = {true, is_small(port.value) ? too_small("writes", port.value) : ""};
    }
    std::vector<KeptWide> fragile;
    for (const Node& node : std::views::reverse(graph_.nodes)) {
      if (is_view(node.op)) continue;
      std::string reason;
      for (const ValueId id : node.outputs) {
        // Only a matrix operator would narrow a value on its way to a port.
        if (!uses_[id].as_data || (is_port[id] && !is_matrix_op(node.op))) continue;
        if (reason.empty()) reason = is_large(id) ? too_large("writes", id) : uses_[id].reason;
      }
      const std::string for_inputs = visit_inputs(node);
      if (reason.empty() && is_matrix_op(node.op)) reason = for_inputs;
      if (!reason.empty() && !is_copy(node)) fragile.push_back({node.sources, std::move(reason)});
    }
    std::ranges::reverse(fragile);
    return fragile;
  }

 private:
  const Range& range(ValueId id) const { return ranges_[ranges_[id].count > 0 ? id : graph_.storage_of(id)]; }
  bool is_large(ValueId id) const { return range(id).peak > most; }
  bool is_small(ValueId id) const { return range(id).peak > 0 && range(id).lowest_peak < least; }
  /// Whether a subnormal's error is nothing beside it.
  bool is_ordinary(ValueId id) const {
    return id != no_value &&
           (graph_[id].constant ? graph_[id].constant->largest_finite() : range(id).lowest_peak) >= least;
  }

  std::string too_large(std::string_view verb, ValueId id) const {
    return fmt::format("on the samples it {} values up to {:.5g}, and fp16 ends at 65504", verb,
                       range(id).peak);
  }
  std::string too_small(std::string_view verb, ValueId id) const {
    return fmt::format("on a sample it {} nothing above {:.2g}, and fp16 loses digits below {:.2g}", verb,
                       range(id).lowest_peak, least);
  }
  static std::string too_coarse(double score) {
    return fmt::format("on the samples it leads to softmax scores of about {:.4g}, too coarse in fp16",
                       score);
  }

  /// Passes the node's needs on to its inputs. Returns why it cannot take one of them in FP16, or "".
  std::string visit_inputs(const Node& node) {
    const bool attention = std::holds_alternative<Attention>(node.op);
    const bool as_data = std::ranges::any_of(node.outputs, [&](ValueId id) { return uses_[id].as_data; });
    std::string reason;
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const ValueId id = node.inputs[i];
      if (id == no_value || graph_[id].constant || !as_data || (attention && i == Attention::mask)) continue;
      const ValueId storage = graph_.storage_of(id);
      Use& use = uses_[storage];
      use.as_data = true;
      if (is_copy(node)) {
        if (use.reason.empty()) use.reason = uses_[node.outputs[0]].reason;
        scores_[storage] = std::max(scores_[storage], scores_[node.outputs[0]]);
      } else if (is_large(id)) {
        reason = too_large("reads", id);
      } else if (is_small(id) && matters(node, i)) {
        use.reason = too_small("writes", id);
        reason = too_small("reads", id);
      } else if (const double weight = magnifying_weight(node, i); weight > 0) {
        use.magnified = true;
        reason = use.reason =
            fmt::format("weights up to {:.3g} magnify values that are too small for fp16", weight);
      }
      if (const Use& result = uses_[node.outputs[0]]; result.magnified && !precision_rule(node.op).rescales)
        use = result;
      if (const double score = score_from(node, i); score > coarse_score) {
        scores_[storage] = score;
        if (use.reason.empty()) use.reason = too_coarse(score);
        if (reason.empty()) reason = too_coarse(score);
      }
    }
    return reason;
  }

  /// The largest weight for input `index`, if it makes a subnormal's error show in the output. Else 0. This
  /// finds the channels that are tiny in a tensor that is not.
  double magnifying_weight(const Node& node, size_t index) const {
    if (index != Conv::x || !is_matrix_op(node.op)) return 0;
    const double weight = passes::largest_weight(graph_, node);
    const double typical = range(node.outputs[0]).typical();
    return typical > 0 && weight > 1 && subnormal_step * weight > relative_step * typical ? weight : 0;
  }

  /// The typical size of the softmax scores that input `index` is, or is a factor of. Else 0.
  double score_from(const Node& node, size_t index) const {
    const double typical = range(node.inputs[index]).typical();
    if (std::holds_alternative<Softmax>(node.op)) return typical;
    if (const auto* attention = std::get_if<Attention>(&node.op); attention && index != Attention::v) {
      const ValueId q = node.inputs[Attention::q];
      return attention->scale * std::sqrt(graph_[q].shape.back().typical()) * range(q).typical() *
             range(node.inputs[Attention::k]).typical();
    }
    const bool is_product = std::holds_alternative<MatMul>(node.op) &&
                            !graph_[node.inputs[MatMul::b]].constant &&
                            node.input(MatMul::residual) == no_value;
    const bool passes_on =
        is_product || (std::holds_alternative<Pointwise>(node.op) && typical > coarse_score);
    return passes_on ? scores_[node.outputs[0]] : 0;
  }

  /// Whether the digits that the small input `index` would lose show in what the node gives.
  bool matters(const Node& node, size_t index) const {
    const ValueId output = node.outputs[0];
    if (std::ranges::all_of(node.outputs, [&](ValueId id) { return is_small(id); })) {
      return std::ranges::any_of(node.outputs, [&](ValueId id) { return !uses_[id].reason.empty(); });
    }
    if (std::holds_alternative<Softmax>(node.op)) return false;
    if (const auto* pointwise = std::get_if<Pointwise>(&node.op)) return !is_drowned(node, *pointwise, index);
    if (main_as<Norm>(node.op) != nullptr) {
      return !is_ordinary(node.input(index == Norm::x ? Norm::residual : Norm::x));
    }
    if (!std::holds_alternative<Conv>(node.op) && !std::holds_alternative<MatMul>(node.op)) return true;
    if (index == Conv::residual) return false;
    const Value& weights = graph_[node.inputs[Conv::w]];
    if (!weights.constant) return true;
    const int64_t terms = std::holds_alternative<Conv>(node.op)
                              ? (element_count(weights.shape) / weights.shape[0]).typical()
                              : weights.shape[weights.shape.size() - 2].typical();
    const double error = subnormal_step * weights.constant->largest_finite() * std::sqrt(terms);
    return error > relative_step * std::min(range(output).typical(), range(output).lowest_peak);
  }

  /// Whether all that the program does with input `index` is to add it to another of ordinary size.
  bool is_drowned(const Node& node, const Pointwise& pointwise, size_t index) const {
    const auto is_it = [&](int64_t step) {
      return pointwise.program[step].fn == Fn::input &&
             std::cmp_equal(pointwise.program[step].integer, index);
    };
    const auto drowns = [&](int64_t step) {
      const Instruction& term = pointwise.program[step];
      return term.fn == Fn::input ? is_ordinary(node.inputs[term.integer]) : std::abs(term.real) >= least;
    };
    return std::ranges::none_of(pointwise.results, is_it) &&
           std::ranges::all_of(pointwise.program, [&](const Instruction& step) {
             return std::ranges::none_of(step.operands, is_it) ||
                    ((step.fn == Fn::add || step.fn == Fn::sub) &&
                     std::ranges::any_of(step.operands, drowns));
           });
  }

  const Graph& graph_;
  const std::vector<Range>& ranges_;
  /// These two are for values that own their memory.
  std::vector<Use> uses_;
  /// The typical size of the coarse scores that a value leads to, or 0.
  std::vector<double> scores_;
};

}  // namespace

void Range::merge(const Range& other) {
  if (other.peak > 0) lowest_peak = peak > 0 ? std::min(lowest_peak, other.lowest_peak) : other.lowest_peak;
  peak = std::max(peak, other.peak);
  sum_of_squares += other.sum_of_squares;
  count += other.count;
}

double Range::typical() const {
  return count > 0 ? std::sqrt(sum_of_squares / static_cast<double>(count)) : 0;
}

std::vector<KeptWide> find_fragile(const Graph& graph, const std::vector<Range>& ranges) {
  return Finder(graph, ranges).run();
}

}  // namespace ridgeline
