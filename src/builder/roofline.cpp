#include "builder/roofline.h"

#include <algorithm>

#include "builder/testbed.h"
#include "measure/layer_times.h"
#include "runtime/heuristic.h"

namespace ridgeline {
namespace {

constexpr int timed_samples = 5;

/// Large enough to outgrow the caches and to keep every processor busy, and small enough to take little time.
struct Sizes {
  int64_t copied, rows, side;
};
Sizes sizes_for(const DeviceInfo& device) {
  if (device.kind == DeviceKind::cuda) return {int64_t{32} << 20, 8192, 4096};
  return device.kind == DeviceKind::cpu ? Sizes{int64_t{16} << 20, 1536, 768} : Sizes{4096, 32, 32};
}

Operand operand(DType type, const Shape& shape, bool constant = false) {
  return {{type, shape}, Layout::row_major(shape), 16, constant};
}

Problem large_copy(const DeviceInfo& device) {
  const Operand elements = operand(DType::f32, {sizes_for(device).copied});
  return {Pointwise::copy(DType::f32), Precision::fp32, {elements}, {elements}};
}

Problem large_matmul(const DeviceInfo& device, Precision precision) {
  const auto [copied, rows, side] = sizes_for(device);
  if (!is_8_bit(precision)) {
    const Operand matrix = operand(storage_type(precision), {rows, side});
    return {MatMul{}, precision, {matrix, operand(matrix.type, {side, side}, true)}, {matrix}};
  }
  const bool fp8 = precision == Precision::fp8;
  const Operand levels = operand(fp8 ? DType::f8 : DType::u8, {rows, side});
  return {MatMul{.quantised = {levels.type, device.weight_bits}},
          precision,
          {levels, operand(fp8 ? DType::f8 : DType::i8, {side, side}, true), std::nullopt, std::nullopt,
           operand(DType::f32, {side}, true)},
          {levels}};
}

}  // namespace

Work Roofline::rate_of(const Problem& problem) {
  LayerConstants constants;
  for (const std::optional<Operand>& input : problem.inputs) {
    constants.emplace_back();
    if (!input || !input->constant) continue;
    const Tensor zeros(input->type, input->shape);
    std::ranges::fill(zeros.bytes(), std::byte{0});
    constants.back().emplace(zeros);
  }
  const Route route;
  const Choice choice = heuristic_choice(runtime_, {problem, {route}, {}});
  Testbed testbed(runtime_, problem, constants, choice.kernel->workspace_bytes());
  const Launch launch = testbed.launch_of(choice.kernel);
  double ms = runtime_.device().record({launch})->run();
  LaunchTimer timer(runtime_.device(), launch, ms);
  for (int i = 0; i < timed_samples; ++i) ms = std::min(ms, timer.sample());
  const Work work = work_of(problem);
  return {.products = work.products / ms, .bytes = work.bytes / ms};
}

double Roofline::moving_ms(double bytes) {
  if (bytes_per_ms_ == 0) bytes_per_ms_ = rate_of(large_copy(runtime_.device().info())).bytes;
  return bytes / bytes_per_ms_;
}

Roofline::Floor Roofline::floor_of(const Problem& problem) {
  const Work work = work_of(problem);
  if (work.products == 0) return {moving_ms(work.bytes)};
  double& rate = products_per_ms_[problem.precision];
  if (rate == 0) rate = rate_of(large_matmul(runtime_.device().info(), problem.precision)).products;
  return {moving_ms(work.bytes), work.products / rate};
}

}  // namespace ridgeline
