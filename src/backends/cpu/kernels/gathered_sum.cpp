#include <algorithm>
#include <cmath>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

class GatheredSumKernel final : public HostKernel {
 public:
  GatheredSumKernel(const Problem& problem, int threads)
      : length_(problem.inputs[GatheredSum::table]->shape[0]),
        width_(problem.inputs[GatheredSum::table]->shape[1]),
        taps_(problem.inputs[GatheredSum::indices]->shape[0]),
        rows_(problem.inputs[GatheredSum::indices]->shape[1]),
        threads_(threads) {}

  int64_t workspace_bytes() const override { return threads_ * thread_bytes(); }

  void run(const Arguments& arguments) const override {
    const auto* table = static_cast<const float*>(arguments.inputs[GatheredSum::table]);
    const auto* indices = static_cast<const int64_t*>(arguments.inputs[GatheredSum::indices]);
    const auto* weights = static_cast<const float*>(arguments.inputs[GatheredSum::weights]);
    const auto* flags = static_cast<const uint8_t*>(arguments.inputs[GatheredSum::flags]);
    parallel_ranges(threads_, rows_, [&](int64_t begin, int64_t end, int thread) {
      auto* const offsets = static_cast<int64_t*>(advanced(arguments.workspace, thread, thread_bytes()));
      auto* const factors = reinterpret_cast<float*>(offsets + taps_);
      for (int64_t row = begin; row < end; ++row) {
        int64_t count = 0;
        for (int64_t at = row; at < taps_ * rows_; at += rows_) {
          const int64_t index = indices[at] < 0 ? indices[at] + length_ : indices[at];
          const bool is_inside = index >= 0 && index < length_;
          if (!is_inside) report(arguments.fault);
          offsets[count] = is_inside ? index * width_ : 0;
          factors[count] = is_inside ? weights[at] : NAN;
          count += flags[at] != 0 ? 1 : 0;
        }
        routines_.blend(static_cast<float*>(arguments.outputs[0]) + row * width_, table, offsets, factors,
                        count, width_);
      }
    });
  }

 private:
  int64_t thread_bytes() const { return round_up(taps_ * int64_t{sizeof(int64_t) + sizeof(float)}, 64); }

  const RowRoutines& routines_ = row_routines();
  int64_t length_, width_, taps_, rows_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const GatheredSum& /*op*/, const Problem& problem, const Schedule& schedule) {
  using enum DType;
  const Shape& indices = problem.inputs[GatheredSum::indices]->shape;
  const auto has_one_for_each = [&](size_t input) {
    return problem.inputs[input]->shape == Shape{indices[0], indices[1], 1};
  };
  if (problem.inputs[GatheredSum::table]->shape.size() != 2 || indices.size() != 2 ||
      !has_one_for_each(GatheredSum::weights) || !has_one_for_each(GatheredSum::flags))
    throw UserError("its operands do not have the shapes of a gathered sum");
  return on_row_major(problem, {f32, i64, f32, boolean}, f32, schedule.threads, [&](const Problem& form) {
    return std::make_shared<GatheredSumKernel>(form, schedule.threads);
  });
}

}  // namespace ridgeline::cpu
