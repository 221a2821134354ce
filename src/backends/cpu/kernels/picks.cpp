// Scatter and Top.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <ranges>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

/// Updates may collide, so one thread makes them all.
template <class T, class Combine>
class ScatterKernel final : public HostKernel {
 public:
  ScatterKernel(int64_t axis, const Problem& problem, int threads)
      : places_(problem.inputs[Scatter::indices]->shape),
        strides_(row_major_strides(problem.outputs[0].shape)),
        count_(element_count(problem.outputs[0].shape)),
        length_(problem.outputs[0].shape[axis]),
        step_(std::exchange(strides_[axis], 0)),
        threads_(threads) {}

  void run(const Arguments& arguments) const override {
    auto* out = static_cast<T*>(arguments.outputs[0]);
    parallel_ranges(threads_, count_, [&](int64_t begin, int64_t end, int /*thread*/) {
      std::memcpy(out + begin, static_cast<const T*>(arguments.inputs[Scatter::data]) + begin,
                  (end - begin) * sizeof(T));
    });
    const auto* index = static_cast<const int64_t*>(arguments.inputs[Scatter::indices]);
    const auto* update = static_cast<const T*>(arguments.inputs[Scatter::updates]);
    const int64_t width = places_.back(), rows = element_count(places_) / width;
    for (int64_t row = 0; row < rows; ++row, index += width, update += width) {
      T* first = out;
      for (int64_t axis = std::ssize(places_) - 2, rest = row; axis >= 0; rest /= places_[axis--]) {
        first += rest % places_[axis] * strides_[axis];
      }
      for (int64_t i = 0; i < width; ++i) {
        const int64_t place = index[i] < 0 ? index[i] + length_ : index[i];
        if (place < 0 || place >= length_) {
          report(arguments.fault);
          continue;
        }
        T& element = first[i * strides_.back() + place * step_];
        element = Combine()(element, update[i]);
      }
    }
  }

 private:
  Shape places_;
  /// The output's, with 0 along the axis.
  Shape strides_;
  int64_t count_, length_, step_;
  int threads_;
};

template <class T>
KernelPointer scatter_kernel(const Scatter& op, const Problem& problem, int threads) {
  // Unsigned arithmetic wraps.
  using Bits = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto with = [&]<class Combine>(Combine) -> KernelPointer {
    return std::make_shared<ScatterKernel<T, Combine>>(op.axis, problem, threads);
  };
  switch (op.reduction) {
    case Scatter::Reduction::none: break;
    case Scatter::Reduction::add: return with([](Bits a, Bits b) { return static_cast<T>(a + b); });
    case Scatter::Reduction::mul: return with([](Bits a, Bits b) { return static_cast<T>(a * b); });
    case Scatter::Reduction::max: return with([](T a, T b) { return std::isnan(a) || a > b ? a : b; });
    case Scatter::Reduction::min: return with([](T a, T b) { return std::isnan(a) || a < b ? a : b; });
  }
  return with([](T /*old*/, T update) { return update; });
}

/// Keeps a heap of each line's best so far.
template <class T>
class TopKernel final : public HostKernel {
 public:
  TopKernel(const Top& op, const Problem& problem, int threads)
      : op_(op), lines_(problem.inputs[0]->shape, op.axis), threads_(threads) {}

  int64_t workspace_bytes() const override { return threads_ * op_.count * int64_t{sizeof(int64_t)}; }

  void run(const Arguments& arguments) const override {
    const auto above = [](T a, T b) { return a > b || (std::isnan(a) && !std::isnan(b)); };
    parallel_ranges(threads_, lines_.outer * lines_.inner, [&](int64_t begin, int64_t end, int thread) {
      const std::span best(static_cast<int64_t*>(arguments.workspace) + thread * op_.count, op_.count);
      for (int64_t line = begin; line < end; ++line) {
        const int64_t inner = line % lines_.inner, stride = lines_.inner;
        const T* x = static_cast<const T*>(arguments.inputs[0]) + (line - inner) * lines_.length + inner;
        std::ranges::partial_sort_copy(std::views::iota(int64_t{0}, lines_.length), best,
                                       [&](int64_t a, int64_t b) {
                                         if (above(x[a * stride], x[b * stride])) return op_.largest;
                                         return above(x[b * stride], x[a * stride]) ? !op_.largest : a < b;
                                       });
        int64_t* out = static_cast<int64_t*>(arguments.outputs[0]) + (line - inner) * op_.count + inner;
        for (int64_t i = 0; i < op_.count; ++i) out[i * stride] = best[i];
      }
    });
  }

 private:
  Top op_;
  Lines lines_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const Scatter& op, const Problem& problem, const Schedule& schedule) {
  Problem wanted = problem;
  const DType type = working_type(problem.outputs[0].type);
  want_row_major(*wanted.inputs[Scatter::data], type);
  want_row_major(*wanted.inputs[Scatter::indices], DType::i64);
  want_row_major(*wanted.inputs[Scatter::updates], type);
  want_row_major(wanted.outputs[0], type);
  const auto make = type == DType::f32 ? scatter_kernel<float> : scatter_kernel<int64_t>;
  return staged(problem, wanted, make(op, wanted, schedule.threads), schedule.threads);
}

KernelPointer make_kernel(const Top& op, const Problem& problem, const Schedule& schedule) {
  Problem wanted = problem;
  const DType type = working_type(problem.inputs[0]->type);
  want_row_major(*wanted.inputs[0], type);
  want_row_major(wanted.outputs[0], DType::i64);
  const KernelPointer kernel =
      type == DType::f32 ? KernelPointer(std::make_shared<TopKernel<float>>(op, wanted, schedule.threads))
                         : std::make_shared<TopKernel<int64_t>>(op, wanted, schedule.threads);
  return staged(problem, wanted, kernel, schedule.threads);
}

}  // namespace ridgeline::cpu
