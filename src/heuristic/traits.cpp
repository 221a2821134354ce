#include "heuristic/traits.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <numeric>

#include "tactics/work.h"

namespace ridgeline {
namespace {

/// What one processor does in a nanosecond: multiply-adds in FP32 and in 16 bits, and bytes moved.
struct Rates {
  double wide, narrow, bytes, start_ns;
};

Rates rates_of(const DeviceInfo& device) {
  if (device.kind == DeviceKind::cuda) {
    const std::string_view digits =
        std::string_view(device.architecture).substr(device.architecture.find('_') + 1);
    int capability = 0;
    std::from_chars(digits.begin(), digits.end(), capability);
    return capability >= 90 ? Rates{190, 3000, 20, 2000} : Rates{90, 1000, 13, 2500};
  }
  return device.architecture == "avx512" ? Rates{50, 100, 15, 500} : Rates{30, 30, 15, 500};
}

double products_a_nanosecond(const Rates& rates, Precision precision, bool is_matrix) {
  if (!is_matrix || precision == Precision::fp32) return rates.wide;
  return rates.narrow * (is_8_bit(precision) ? 2 : precision == Precision::tf32 ? 0.5 : 1);
}

const Conv* convolution_in(const Op& op) {
  const auto* block = std::get_if<DepthwiseBlock>(&op);
  return block != nullptr ? &block->conv : std::get_if<Conv>(&op);
}

/// What only some operators have.
struct Details {
  double taps = 1, stride = 1, dilation = 1, groups = 1;
  /// The length of the run of memory that a kernel reads at a time.
  int64_t run = 1;
  /// Two numbers whose meaning depends on the operator.
  double variant = 0, extra = 0;
};

double count_of(const Shape& shape) {
  return static_cast<double>(std::max<int64_t>(element_count(shape), 1));
}

double weight_of(const Activation& activation) {
  using Kind = Activation::Kind;
  return activation.kind == Kind::none                                    ? 0
         : activation.kind == Kind::relu || activation.kind == Kind::clip ? 1
                                                                          : 2;
}

/// Sets the sizes in `traits`.
Details measure(const Problem& problem, Traits& traits) {
  const Operand& y = problem.outputs[0];
  const Operand& x = problem.input(0) != nullptr ? *problem.input(0) : y;
  const auto has = [&](size_t index) { return problem.input(index) != nullptr ? 1.0 : 0.0; };
  const auto innermost = [](const Operand& operand) {
    Shape sizes = permuted(operand.shape, dimension_order(operand.shape, operand.layout));
    std::erase(sizes, 1);
    return sizes.empty() ? 1 : sizes.back();
  };
  Details details{.run = innermost(x)};
  traits.columns = static_cast<double>(innermost(y));
  const auto windows = [&](const auto& op, const Shape& kernel) {
    traits.columns = static_cast<double>(y.shape[1]);
    traits.depth = details.taps = count_of(kernel);
    details.stride = count_of(op.strides);
    details.dilation = count_of(op.dilations);
  };
  const auto lines = [&](double length) { traits.columns = length; };
  std::visit(Overloaded{[&](const MatMul& op) {
                          traits.columns = static_cast<double>(y.shape.back());
                          traits.depth = static_cast<double>(x.shape.back());
                          if (problem.input(MatMul::b)->shape.size() > 2)
                            traits.count = count_of({y.shape.begin(), y.shape.end() - 2});
                          details.variant = weight_of(op.activation);
                        },
                        [&](const GatedConv&) { traits.depth = static_cast<double>(x.shape[1]); },
                        [&](const Pool& op) {
                          windows(op, op.kernel);
                          details.variant = static_cast<double>(op.kind);
                        },
                        [&](const Attention& op) {
                          traits.count = static_cast<double>(y.shape[0] * y.shape[1]);
                          traits.depth = static_cast<double>(problem.input(Attention::k)->shape[2]);
                          details.variant = op.causal ? 1 : 0;
                        },
                        [&](const Recurrent& op) {
                          traits.count = static_cast<double>(y.shape[0]);
                          traits.depth = traits.columns * static_cast<double>(op.gates());
                          details.groups = static_cast<double>(y.shape[2]);
                        },
                        [&](const Norm& op) { lines(count_of({y.shape.begin() + op.axis, y.shape.end()})); },
                        [&](const Softmax& op) { lines(static_cast<double>(y.shape[op.axis])); },
                        [&](const Reduce&) { traits.depth = count_of(x.shape) / count_of(y.shape); },
                        [&](const Pointwise& op) { traits.depth = static_cast<double>(op.program.size()); },
                        [](const auto&) {}},
             problem.op);
  if (const Conv* conv = convolution_in(problem.op)) {
    const Shape& w = problem.input(Conv::w)->shape;
    windows(*conv, {w.begin() + 2, w.end()});
    traits.depth *= static_cast<double>(w[1]);
    details.groups = static_cast<double>(conv->groups);
    details.variant = weight_of(conv->activation);
    if (std::holds_alternative<DepthwiseBlock>(problem.op))
      details.extra = has(DepthwiseBlock::expansion_w) * static_cast<double>(x.shape[1]);
  }
  traits.columns = std::max(traits.columns, 1.0);
  traits.rows = count_of(y.shape) / traits.count / traits.columns;
  return details;
}

float logarithm(double value) { return static_cast<float>(std::log2(std::max(value, 1e-9))); }

}  // namespace

std::span<const std::string_view> names_of(Family) {
  static constexpr std::string_view names[] = {"convolution",   "depthwise", "matmul",    "attention",
                                               "normalisation", "pooling",   "recurrent", "other"};
  return names;
}

Family family_of(const Problem& problem) {
  using enum Family;
  return std::visit(
      Overloaded{[&](const Conv& op) {
                   return op.groups > 1 && problem.input(Conv::w)->shape[1] == 1 ? depthwise : convolution;
                 },
                 [](const GatedConv&) { return convolution; },
                 [](const DepthwiseBlock&) { return depthwise; }, [](const MatMul&) { return matmul; },
                 [](const Attention&) { return attention; }, [](const Norm&) { return normalisation; },
                 [](const Softmax&) { return normalisation; }, [](const Pool&) { return pooling; },
                 [](const Reduce&) { return pooling; }, [](const Recurrent&) { return recurrent; },
                 [](const auto&) { return other; }},
      problem.op);
}

Traits::Traits(const Problem& problem, const DeviceInfo& device) : processors(device.processors) {
  const Family family = family_of(problem);
  const bool is_product = family == Family::convolution || family == Family::matmul;
  group = is_product ? "product" : family == Family::depthwise ? "depthwise" : op_name(problem.op);
  const Details details = measure(problem, *this);
  const Work work = work_of(problem);
  const Rates rates = rates_of(device);
  arithmetic_ms = 1e-6 * work.products / processors /
                  products_a_nanosecond(rates, problem.precision, is_product || family == Family::attention);
  memory_ms = 1e-6 * work.bytes / processors / rates.bytes;
  start_ms = 1e-6 * rates.start_ns;

  const Operand& y = problem.outputs[0];
  const Operand& x = problem.input(0) != nullptr ? *problem.input(0) : y;
  const Operand* weights = problem.input(1);
  const auto alignment = [](double size) {
    return logarithm(static_cast<double>(std::gcd(std::llround(size), 256LL)));
  };
  const auto number = [](auto value) { return static_cast<float>(value); };
  features = {
      logarithm(floor_ms()),
      logarithm(work.products / processors),
      logarithm(work.bytes / processors),
      logarithm(arithmetic_ms / memory_ms),
      logarithm(count),
      logarithm(rows),
      logarithm(columns),
      logarithm(depth),
      logarithm(count * rows * columns / processors),
      logarithm(rows / columns),
      logarithm(depth * columns * number(size_of(x.type))),
      logarithm(details.taps),
      logarithm(details.stride),
      logarithm(details.dilation),
      logarithm(details.groups),
      logarithm(static_cast<double>(details.run)),
      alignment(static_cast<double>(details.run)),
      alignment(columns),
      logarithm(y.shape.empty() ? 1 : static_cast<double>(y.shape.back())),
      number(details.variant),
      number(details.extra),
      number(size_of(x.type)),
      number(size_of(y.type)),
      number(problem.precision == Precision::tf32 || problem.precision == Precision::fp8),
      number(problem.input(Conv::residual) != nullptr),
      number(weights != nullptr && weights->constant),
      number(problem.outputs.size()),
      number(std::ranges::count_if(problem.inputs, [](const auto& input) { return input.has_value(); })),
      number(is_row_major(y.shape, y.layout)),
      number(x.shape.size() == y.shape.size() &&
             dimension_order(x.shape, x.layout) != dimension_order(y.shape, y.layout)),
      number(y.shape.size()),
      number(std::holds_alternative<MatMul>(problem.op))};
}

}  // namespace ridgeline
