#include <algorithm>
#include <array>

#include "backends/cpu/kernels/line_kernel.h"
#include "backends/cpu/simd/routines.h"

namespace ridgeline::cpu {
namespace {

/// For lines that lie side by side, which it sums a strip at a time.
template <class T, class Sum>
class StripSumKernel final : public HostKernel {
 public:
  StripSumKernel(const CumSum& op, Lines lines, int threads) : op_(op), lines_(lines), threads_(threads) {}

  void run(const Arguments& arguments) const override {
    const int64_t length = lines_.length, inner = lines_.inner, strips = ceil_div(inner, strip);
    parallel_ranges(threads_, lines_.outer * strips, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t column = i % strips * strip, count = std::min(strip, inner - column);
        std::array<Sum, strip> totals;
        std::fill_n(totals.begin(), count, Sum{0});
        for (int64_t step = 0; step < length; ++step) {
          const int64_t at =
              (i / strips * length + (op_.reverse ? length - 1 - step : step)) * inner + column;
          add_row(totals.data(), static_cast<const T*>(arguments.inputs[0]) + at,
                  static_cast<T*>(arguments.outputs[0]) + at, count);
        }
      }
    });
  }

 private:
  static constexpr int64_t strip = 256;

  void add_row(Sum* totals, const T* x, T* out, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) return routines_.accumulate(out, totals, x, count, op_.exclusive);
    for (int64_t i = 0; i < count; ++i) {
      const Sum before = totals[i];
      totals[i] += x[i];
      out[i] = static_cast<T>(op_.exclusive ? before : totals[i]);
    }
  }

  const RowRoutines& routines_ = row_routines();
  CumSum op_;
  Lines lines_;
  int threads_;
};

template <class T, class Sum>
KernelPointer running_sum_kernel(const CumSum& op, Lines lines, int threads) {
  if (lines.inner >= 4) return std::make_shared<StripSumKernel<T, Sum>>(op, lines, threads);
  return line_kernel<T, T>(lines, lines.length, threads,
                           [op](const T* x, int64_t stride, int64_t length, T* out) {
                             Sum total = 0;
                             for (int64_t step = 0; step < length; ++step) {
                               const int64_t i = (op.reverse ? length - 1 - step : step) * stride;
                               const Sum before = total;
                               total += x[i];
                               out[i] = static_cast<T>(op.exclusive ? before : total);
                             }
                           });
}

}  // namespace

KernelPointer make_kernel(const CumSum& op, const Problem& problem, const Schedule& schedule) {
  const DType type = working_type(problem.inputs[0]->type);
  const Lines lines(problem.outputs[0].shape, op.axis);
  return on_row_major(problem, {type}, type, schedule.threads, [&](const Problem&) {
    return with_working_type(type, [&]<class T>(T /*sample*/) {
      return running_sum_kernel<T, std::conditional_t<std::is_integral_v<T>, uint64_t, double>>(
          op, lines, schedule.threads);
    });
  });
}

}  // namespace ridgeline::cpu
