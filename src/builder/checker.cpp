#include "builder/checker.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <random>

namespace ridgeline {
namespace {

// Each is about ten times the rounding error of its type. That of FP32 leaves room for Winograd, and none for
// a kernel that quietly uses TF32.
constexpr double f32_tolerance = 1e-4;
constexpr double f16_tolerance = 4e-3;
constexpr double bf16_tolerance = 3e-2;
/// One element may be this many times further off than the whole.
constexpr double element_slack = 10;
/// The share of rounded elements that may be a level off. A kernel that truncates has a half.
constexpr double tipped_share = 0.02;
/// The size of a typical level, by which floats' relative error becomes one in levels.
constexpr double typical_level = 50;
/// The largest step between two f8 numbers, relative to the smaller, and the smallest step.
constexpr double f8_step = 0.125;
constexpr double smallest_f8 = 0x1p-9;
constexpr int random_spots = 64;
constexpr size_t most_corners = 32;

double tolerance_of(DType type) {
  if (type == DType::bf16) return bf16_tolerance;
  return type == DType::f16 ? f16_tolerance : f32_tolerance;
}

/// Row-major indices of the corners, where padding and partial tiles are, and of seeded random elements.
/// Those lie in three items of the batch, so that the rest need not be fetched.
std::vector<int64_t> spots_of(const Shape& shape, size_t batch_axis) {
  const int64_t count = element_count(shape);
  std::vector<int64_t> spots{0};
  const Shape strides = row_major_strides(shape);
  for (size_t axis = shape.size(); axis-- > 0 && spots.size() < most_corners;) {
    for (size_t i = spots.size(); shape[axis] > 1 && i-- > 0;) {
      spots.push_back(spots[i] + (shape[axis] - 1) * strides[axis]);
    }
  }
  spots.push_back(count - 1);
  std::mt19937_64 random(count);
  const int64_t items = shape.size() >= 3 ? shape[batch_axis] : 1;
  const int64_t chosen[] = {0, items - 1, static_cast<int64_t>(random() % items)};
  for (int i = 0; i < random_spots; ++i) {
    const auto spot = static_cast<int64_t>(random() % count);
    const int64_t stride = items > 1 ? strides[batch_axis] : 1;
    spots.push_back(spot + (chosen[i % 3] - spot / stride % items) * stride);
  }
  return spots;
}

/// Infinite if just one is NaN, or they are not the same infinity.
double distance(double a, double b) {
  if (a == b || (std::isnan(a) && std::isnan(b))) return 0;
  return std::isfinite(a) && std::isfinite(b) ? std::abs(a - b) : std::numeric_limits<double>::infinity();
}

/// Whether the output is floats that were rounded to 8 bits. The least error can then tip one by a level.
bool is_rounded(const Problem& problem, size_t output) {
  if (!is_8_bit(problem.outputs[output].type)) return false;
  const auto* pointwise = std::get_if<Pointwise>(&problem.op);
  if (pointwise == nullptr) return problem.writes_levels() || is_gemm(problem.op);
  const Instruction& result = pointwise->program[pointwise->results[output]];
  return result.fn == Fn::cast && is_float(pointwise->program[result.operands[0]].type);
}

/// Judges one output of each candidate in turn, and keeps a copy of the one that is trusted.
class OutputJudge {
 public:
  struct Verdict {
    std::string fault;
    /// The fault is not the candidate's but the trusted one's.
    bool overturns = false;
  };

  OutputJudge(Testbed& testbed, size_t output, double tolerance)
      : testbed_(testbed),
        device_(testbed.device()),
        output_(output),
        operand_(testbed.dense_output(output)),
        count_(element_count(operand_.shape)),
        rounded_(is_rounded(testbed.problem(), output)),
        tolerance_(is_float(operand_.type) || rounded_ ? tolerance : 0),
        trusted_(testbed.allocate(operand_.bytes())),
        spots_(spots_of(operand_.shape, std::holds_alternative<Recurrent>(testbed.problem().op) ? 1 : 0)),
        expected_(testbed.expected(output, spots_)) {}

  /// The fault that a candidate shows with no other to be compared with.
  std::string spot_check() {
    device_.fill(trusted_, std::byte{0}, operand_.bytes());
    const Difference from_zero = device_.compare(trusted_, current(), operand_.type, count_);
    // The largest element, or one that was never written, is the likeliest to be wrong.
    std::vector<int64_t> spots = spots_;
    std::vector<double> expected = expected_;
    spots.push_back(index_at(operand_, from_zero.worst));
    expected.push_back(testbed_.expected(output_, {spots.back()})[0]);

    double norm = 0;
    for (const double value : expected) norm += std::isfinite(value) ? value * value : 0;
    scale_ = std::sqrt(norm / static_cast<double>(expected.size()));
    double error = 0;
    for (size_t i = 0; i < spots.size(); ++i) {
      const double got = element(current(), place_of(operand_, spots[i]));
      const double off = distance(got, expected[i]);
      if (off > element_bound(expected[i])) return fault_text(spots[i], got, expected[i]);
      error += off * off;
    }
    if (error <= allowed_error(norm, std::ssize(spots))) return "";
    return fmt::format("output {} is off by {:.2g} of its size", output_, std::sqrt(error / norm));
  }

  void trust() { device_.copy(trusted_, current(), operand_.bytes()); }

  Verdict compare() {
    const Difference difference = device_.compare(current(), trusted_, operand_.type, count_);
    const double got = element(current(), difference.worst);
    const double trusted = element(trusted_, difference.worst);
    // Both may be off by the tolerance, in opposite directions.
    if (difference.non_finite == 0 && distance(got, trusted) <= 2 * element_bound(trusted) &&
        difference.error_squared <= 4 * allowed_error(difference.reference_squared, count_)) {
      return {};
    }
    const int64_t index = index_at(operand_, difference.worst);
    const double expected = testbed_.expected(output_, {index})[0];
    const bool overturns = distance(trusted, expected) > distance(got, expected);
    return {fault_text(index, overturns ? trusted : got, expected), overturns};
  }

 private:
  const std::byte* current() const { return testbed_.output(output_); }

  double element(const std::byte* first, int64_t place) const {
    const Tensor one(operand_.type == DType::boolean ? DType::u8 : operand_.type, {});
    device_.download(one.bytes(), first + place * static_cast<int64_t>(size_of(operand_.type)));
    return one.real_at(0);
  }

  /// The most that the squared errors of `count` elements, whose squares sum to `norm`, may sum to.
  double allowed_error(double norm, int64_t count) const {
    const auto elements = static_cast<double>(count);
    if (!rounded_) return tolerance_ * tolerance_ * norm;
    if (operand_.type != DType::f8)
      return 1 + (tipped_share + std::pow(tolerance_ * typical_level, 2)) * elements;
    return (tolerance_ * tolerance_ + f8_step * f8_step * (tipped_share + 8 / elements)) * norm;
  }

  double element_bound(double value) const {
    const double size = std::isfinite(value) ? std::abs(value) : 0;
    if (rounded_ && operand_.type != DType::f8)
      return 1 + std::floor(element_slack * tolerance_ * typical_level);
    return element_slack * tolerance_ * (scale_ + size) + (rounded_ ? f8_step * size + smallest_f8 : 0);
  }

  std::string fault_text(int64_t index, double got, double expected) const {
    return fmt::format("element {} of output {} is {:.6g} and should be {:.6g}", index, output_, got,
                       expected);
  }

  Testbed& testbed_;
  Device& device_;
  size_t output_;
  const Operand& operand_;
  int64_t count_;
  bool rounded_;
  double tolerance_;
  std::byte* trusted_;
  std::vector<int64_t> spots_;
  std::vector<double> expected_;
  /// The size of a typical element.
  double scale_ = 0;
};

}  // namespace

double check_tolerance(const Problem& problem, bool approximate) {
  double tolerance = tolerance_of(storage_type(problem.precision));
  const auto admit = [&](DType type) { tolerance = std::max(tolerance, tolerance_of(type)); };
  if (approximate || problem.precision == Precision::tf32) admit(DType::f16);
  // The least error in an inner result can tip it by a level.
  if (is_8_bit(problem.precision) && std::holds_alternative<Composite>(problem.op)) admit(DType::f16);
  // Hopper's tensor cores add FP8 products with about as many digits as BF16 has, and a few to spare.
  if (problem.precision == Precision::fp8) admit(DType::bf16);
  for (const std::optional<Operand>& input : problem.inputs) {
    if (input) admit(input->type);
  }
  for (const Operand& output : problem.outputs) admit(output.type);
  if (const auto* pointwise = std::get_if<Pointwise>(&problem.op)) {
    for (const Instruction& step : pointwise->program) admit(step.type);
  }
  return tolerance;
}

std::vector<std::string> check_candidates(Testbed& testbed, double tolerance, size_t count,
                                          const std::function<bool(size_t)>& run) {
  std::vector<OutputJudge> judges;
  for (size_t i = 0; i < testbed.problem().outputs.size(); ++i) judges.emplace_back(testbed, i, tolerance);
  std::vector<std::string> faults(count);
  std::optional<size_t> trusted;
  for (size_t next = 0; next < count;) {
    const size_t candidate = next++;
    if (!faults[candidate].empty() || !run(candidate)) continue;
    OutputJudge::Verdict verdict{testbed.collect() ? "" : "it writes outside its output"};
    for (OutputJudge& judge : judges) {
      if (verdict.fault.empty())
        verdict = trusted ? judge.compare() : OutputJudge::Verdict{judge.spot_check()};
    }
    if (verdict.overturns) {
      // All that agreed with it are in doubt as well.
      faults[*trusted] = verdict.fault;
      trusted.reset();
      next = 0;
    } else if (!verdict.fault.empty()) {
      faults[candidate] = verdict.fault;
    } else if (!trusted) {
      trusted = candidate;
      for (OutputJudge& judge : judges) judge.trust();
    }
  }
  return faults;
}

}  // namespace ridgeline
