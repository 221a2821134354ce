#include "heuristic/traits.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tactics/work.h"

namespace ridgeline {
namespace {

double products_a_nanosecond(const Rates& rates, Precision precision, bool is_matrix) {
  if (!is_matrix || precision == Precision::fp32) return rates.wide;
  return rates.narrow * (is_8_bit(precision) ? 2 : precision == Precision::tf32 ? 0.5 : 1);
}

double count_of(const Shape& shape) {
  return static_cast<double>(std::max<int64_t>(element_count(shape), 1));
}

/// The length of the run of memory that a kernel reads or writes at a time.
double innermost(const Operand& operand) {
  Shape sizes = permuted(operand.shape, dimension_order(operand.shape, operand.layout));
  std::erase(sizes, 1);
  return static_cast<double>(sizes.empty() ? 1 : sizes.back());
}

float logarithm(double value) { return static_cast<float>(std::log2(std::max(value, 1e-9))); }

}  // namespace

Traits::Traits(const Problem& problem, const DeviceInfo& device) : processors(device.processors) {
  const Work work = work_of(problem);
  const Family family = work.family;
  const bool is_product = family == Family::convolution || family == Family::matmul;
  group = is_product ? "product" : family == Family::depthwise ? "depthwise" : op_name(problem.op);
  const Rates& rates = device.abilities.rates;
  arithmetic_ms = 1e-6 * work.products / processors /
                  products_a_nanosecond(rates, problem.precision, is_product || family == Family::attention);
  memory_ms = 1e-6 * work.bytes / processors / rates.bytes;
  start_ms = 1e-6 * rates.start_ns;

  const Operand& y = problem.outputs[0];
  const Operand& x = problem.input(0) != nullptr ? *problem.input(0) : y;
  const Operand* weights = problem.input(1);
  const double run = innermost(x);
  count = work.count;
  depth = work.depth;
  columns = std::max(work.columns ? *work.columns : innermost(y), 1.0);
  rows = count_of(y.shape) / count / columns;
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
      logarithm(work.taps),
      logarithm(work.stride),
      logarithm(work.dilation),
      logarithm(work.groups),
      logarithm(run),
      alignment(run),
      alignment(columns),
      logarithm(y.shape.empty() ? 1 : static_cast<double>(y.shape.back())),
      number(work.variant),
      number(work.extra),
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
      number(family == Family::matmul)};
}

}  // namespace ridgeline
