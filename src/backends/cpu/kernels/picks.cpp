// Scatter and Top.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/kernels/ranking.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"

namespace ridgeline::cpu {
namespace {

/// Updates may collide, so one thread makes them all. The indices have any strides.
template <class T, class Combine>
class ScatterKernel final : public HostKernel {
 public:
  ScatterKernel(int64_t axis, const Problem& problem, int threads)
      : places_(problem.inputs[Scatter::indices]->shape),
        index_strides_(problem.inputs[Scatter::indices]->layout.strides),
        strides_(row_major_strides(problem.outputs[0].shape)),
        count_(element_count(problem.outputs[0].shape)),
        length_(problem.outputs[0].shape[axis]),
        step_(std::exchange(strides_[axis], 0)),
        threads_(threads) {
    // Last axes that share their index, and that the updates fill, are one row.
    while (std::ssize(places_) - 2 > axis && is_broadcast(1) && is_broadcast(2) &&
           strides_.end()[-2] == places_.back()) {
      places_.end()[-2] *= places_.back();
      places_.pop_back(), strides_.pop_back(), index_strides_.pop_back();
      strides_.back() = 1, index_strides_.back() = 0;
    }
  }

  void run(const Arguments& arguments) const override {
    auto* out = static_cast<T*>(arguments.outputs[0]);
    const int64_t copied = out == arguments.inputs[Scatter::data] ? 0 : count_;
    parallel_ranges(threads_, copied, [&](int64_t begin, int64_t end, int /*thread*/) {
      std::memcpy(out + begin, static_cast<const T*>(arguments.inputs[Scatter::data]) + begin,
                  (end - begin) * sizeof(T));
    });
    const auto* update = static_cast<const T*>(arguments.inputs[Scatter::updates]);
    const int64_t width = places_.back(), rows = element_count(places_) / width;
    // One index often stands for a whole row.
    const int64_t run = index_strides_.back() == 0 && strides_.back() == 1 ? width : 1;
    for (int64_t row = 0; row < rows; ++row, update += width) {
      T* first = out;
      const auto* indices = static_cast<const int64_t*>(arguments.inputs[Scatter::indices]);
      for (int64_t axis = std::ssize(places_) - 2, rest = row; axis >= 0; rest /= places_[axis--]) {
        first += rest % places_[axis] * strides_[axis];
        indices += rest % places_[axis] * index_strides_[axis];
      }
      for (int64_t i = 0; i < width; i += run) {
        const int64_t index = indices[i * index_strides_.back()], place = index < 0 ? index + length_ : index;
        if (place < 0 || place >= length_) {
          report(arguments.fault);
        } else {
          combine(first + i * strides_.back() + place * step_, update + i, run);
        }
      }
    }
  }

 private:
  bool is_broadcast(size_t back) const {
    return places_.end()[-back] == 1 || index_strides_.end()[-back] == 0;
  }

  /// Blocks of a fixed size become vectors.
  static void combine(T* elements, const T* updates, int64_t count) {
    for (; count >= lanes; count -= lanes, elements += lanes, updates += lanes) {
      std::array<T, lanes> block;
      for (int64_t i = 0; i < lanes; ++i) block[i] = Combine()(elements[i], updates[i]);
      std::ranges::copy(block, elements);
    }
    for (int64_t i = 0; i < count; ++i) elements[i] = Combine()(elements[i], updates[i]);
  }

  Shape places_, index_strides_;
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

template <class T>
class TopKernel final : public HostKernel {
 public:
  TopKernel(const Top& op, const Problem& problem, int threads)
      : op_(op),
        lines_(problem.inputs[0]->shape, op.axis),
        threads_(lines_.outer * lines_.inner > 1 ? threads : 1) {}

  int64_t workspace_bytes() const override {
    return int64_t{threads_} * 2 * lines_.length * int64_t{sizeof(Keyed<Key>)};
  }

  void run(const Arguments& arguments) const override {
    parallel_ranges(threads_, lines_.outer * lines_.inner, [&](int64_t begin, int64_t end, int thread) {
      const int64_t length = lines_.length, stride = lines_.inner;
      Keyed<Key>* entries = static_cast<Keyed<Key>*>(arguments.workspace) + int64_t{thread} * 2 * length;
      for (int64_t line = begin; line < end; ++line) {
        const int64_t inner = line % stride;
        const T* x = static_cast<const T*>(arguments.inputs[0]) + (line - inner) * length + inner;
        const std::span best = least_in_order(contenders(x, entries), entries + length, op_.count);
        int64_t* out = static_cast<int64_t*>(arguments.outputs[0]) + (line - inner) * op_.count + inner;
        for (int64_t i = 0; i < op_.count; ++i) out[i * stride] = static_cast<int64_t>(best[i].index);
      }
    });
  }

 private:
  using Key = decltype(sort_key(T{}));

  Key key_of(T value) const { return op_.largest ? ~sort_key(value) : sort_key(value); }

  bool may_beat(Key worst, const T* x, int64_t count) const {
    if constexpr (std::is_same_v<T, float>) {
      if (lines_.inner != 1) return true;
      const auto best = static_cast<float>(routines_.fold_row(op_.largest ? Fold::max : Fold::min, x, count));
      return std::isnan(best) || key_of(best) < worst;
    }
    return true;
  }

  /// Those of a line that may be among its best. Whenever many have gathered, the best so far set a bar.
  std::span<Keyed<Key>> contenders(const T* x, Keyed<Key>* entries) const {
    constexpr int64_t stretch = 128;
    const int64_t length = lines_.length, stride = lines_.inner, many = 4 * op_.count + 2 * stretch;
    if constexpr (std::is_same_v<T, float>) {
      auto* const places = reinterpret_cast<int32_t*>(entries + length);
      const Fold fold = op_.largest ? Fold::max : Fold::min;
      const int64_t found = stride == 1 ? routines_.shortlist(fold, places, x, length, op_.count) : 0;
      for (int64_t i = 0; i < found; ++i) entries[i] = {key_of(x[places[i]]), static_cast<Key>(places[i])};
      if (found > 0) return {entries, static_cast<size_t>(found)};
    }
    std::optional<Key> worst;
    int64_t kept = 0;
    for (int64_t begin = 0; begin < length && op_.count > 0; begin += stretch) {
      const int64_t end = std::min(begin + stretch, length);
      if (worst && !may_beat(*worst, x + begin * stride, end - begin)) continue;
      for (int64_t i = begin; i < end; ++i) {
        const Key key = key_of(x[i * stride]);
        entries[kept] = {key, static_cast<Key>(i)};
        kept += !worst || key < *worst ? 1 : 0;
      }
      if (kept < many || length - end < many) continue;
      const std::span best = least_in_order(std::span(entries, kept), entries + length, op_.count);
      worst = best.back().key;
      std::memmove(entries, best.data(), best.size_bytes());
      kept = op_.count;
    }
    return {entries, static_cast<size_t>(kept)};
  }

  const RowRoutines& routines_ = row_routines();
  Top op_;
  Lines lines_;
  int threads_;
};

}  // namespace

KernelPointer make_kernel(const Scatter& op, const Problem& problem, const Schedule& schedule) {
  const DType type = working_type(problem.outputs[0].type);
  Problem wanted = problem;
  for (Operand* operand :
       {&*wanted.inputs[Scatter::data], &*wanted.inputs[Scatter::updates], wanted.outputs.data()})
    want_row_major(*operand, type);
  if (Operand& indices = *wanted.inputs[Scatter::indices];
      indices.type != DType::i64 || indices.layout.block != 0)
    want_row_major(indices, DType::i64);
  const auto make = [&]<class T>(T /*sample*/) { return scatter_kernel<T>(op, wanted, schedule.threads); };
  return staged(problem, wanted, with_working_type(type, make), schedule.threads);
}

KernelPointer make_kernel(const Top& op, const Problem& problem, const Schedule& schedule) {
  const DType type = working_type(problem.inputs[0]->type);
  require_rankable(problem.inputs[0]->shape[op.axis]);
  return on_row_major(problem, {type}, DType::i64, schedule.threads, [&](const Problem& form) {
    return with_working_type(type, [&]<class T>(T /*sample*/) -> KernelPointer {
      return std::make_shared<TopKernel<T>>(op, form, schedule.threads);
    });
  });
}

}  // namespace ridgeline::cpu
