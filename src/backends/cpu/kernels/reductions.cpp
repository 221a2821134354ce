#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/kernels/bands.h"
#include "backends/cpu/kernels/line_kernel.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"

namespace ridgeline::cpu {
namespace {

using Kind = Reduce::Kind;

bool is_reduced(const Reduce& op, int64_t axis) { return std::ranges::find(op.axes, axis) != op.axes.end(); }

/// `x`, which is dense, as lines along its reduced dimensions. Nothing if those are not adjacent in memory.
std::optional<Lines> lines_of(const Reduce& op, const Operand& x) {
  SplitChannels view{x.shape, x.layout.strides};
  if (x.layout.block != 0) {
    if (is_reduced(op, 1)) return std::nullopt;
    view = split_channels(x.shape, x.layout, x.layout.block);
  }
  Lines lines;
  for (const int64_t axis : dimension_order(view.shape, {view.strides})) {
    const int64_t size = view.shape[axis];
    if (!is_reduced(op, axis)) {
      (lines.length == 1 ? lines.outer : lines.inner) *= size;
    } else if (lines.inner == 1 || size == 1) {
      lines.length *= size;
    } else {
      return std::nullopt;
    }
  }
  return lines;
}

/// Sums, means, extremes and products of floats.
class FoldKernel final : public HostKernel {
 public:
  FoldKernel(Kind kind, const Problem& problem, Lines lines, int threads)
      : fold_(kind == Kind::max    ? Fold::max
              : kind == Kind::min  ? Fold::min
              : kind == Kind::prod ? Fold::product
                                   : Fold::sum),
        divisor_(kind == Kind::mean ? lines.length : 1),
        from_(problem.inputs[0]->type),
        to_(problem.outputs[0].type),
        lines_(lines),
        threads_(threads) {}

  void run(const Arguments& arguments) const override {
    const auto [outer, length, inner] = lines_;
    const bool turned = turns(lines_) && fold_ != Fold::product;
    if (inner == 1 && !turned) {
      return parallel_ranges(threads_, outer,
                             [&](int64_t begin, int64_t end, int) { fold_rows(arguments, begin, end); });
    }
    const Tile matrix = turned ? Tile{length, outer, 1, length} : Tile{length, inner, inner, 1};
    const int64_t strips = ceil_div(matrix.columns, strip_columns);
    parallel_ranges(threads_, (turned ? 1 : outer) * strips, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i)
        fold_strip(arguments, matrix, i / strips, i % strips * strip_columns);
    });
  }

 private:
  static constexpr int64_t strip_columns = 128;
  static constexpr int64_t strip_rows = 32;
  static constexpr int64_t buffer_floats = strip_columns * strip_rows;

  float neutral() const {
    constexpr float infinity = std::numeric_limits<float>::infinity();
    return fold_ == Fold::max ? -infinity : fold_ == Fold::min ? infinity : fold_ == Fold::product ? 1 : 0;
  }

  double combined(double a, double b) const {
    if (fold_ == Fold::sum) return a + b;
    if (fold_ == Fold::product) return a * b;
    return std::isnan(a) || (fold_ == Fold::max ? a > b : a < b) ? a : b;
  }

  void fold_rows(const Arguments& arguments, int64_t begin, int64_t end) const {
    alignas(64) float buffer[buffer_floats];
    const auto from_size = static_cast<int64_t>(size_of(from_));
    const auto to_size = static_cast<int64_t>(size_of(to_));
    float results[strip_columns];
    for (int64_t row = begin, held = 0; row < end; ++row) {
      double total = neutral();
      for (int64_t start = 0; start < lines_.length; start += buffer_floats) {
        const int64_t count = std::min(buffer_floats, lines_.length - start);
        const void* first = advanced(arguments.inputs[0], row * lines_.length + start, from_size);
        if (from_ != DType::f32) elements_.load(buffer, first, from_, {1, count});
        const float* values = from_ == DType::f32 ? static_cast<const float*>(first) : buffer;
        total = combined(total, routines_.fold_row(fold_, values, count));
      }
      results[held++] = static_cast<float>(total / divisor_);
      if (held < strip_columns && row + 1 < end) continue;
      elements_.store(advanced(arguments.outputs[0], row + 1 - held, to_size), results, to_, {1, held});
      held = 0;
    }
  }

  /// Folds some columns of the matrix with the number `outer`.
  void fold_strip(const Arguments& arguments, const Tile& matrix, int64_t outer, int64_t column) const {
    alignas(64) float buffer[buffer_floats];
    alignas(64) float totals[strip_columns];
    const int64_t columns = std::min(strip_columns, matrix.columns - column);
    const auto from_size = static_cast<int64_t>(size_of(from_));
    std::fill_n(totals, columns, neutral());
    for (int64_t row = 0; row < lines_.length; row += strip_rows) {
      const Tile tile{std::min(strip_rows, lines_.length - row), columns, matrix.row_stride,
                      matrix.column_stride};
      const int64_t start =
          outer * matrix.rows * matrix.columns + row * tile.row_stride + column * tile.column_stride;
      const void* first = advanced(arguments.inputs[0], start, from_size);
      if (from_ == DType::f32 && tile.column_stride == 1) {
        routines_.fold_columns(fold_, totals, static_cast<const float*>(first), tile);
      } else {
        elements_.load(buffer, first, from_, tile);
        routines_.fold_columns(fold_, totals, buffer, {tile.rows, columns, columns, 1});
      }
    }
    for (int64_t i = 0; i < columns; ++i) totals[i] /= static_cast<float>(divisor_);
    void* first =
        advanced(arguments.outputs[0], outer * matrix.columns + column, static_cast<int64_t>(size_of(to_)));
    elements_.store(first, totals, to_, {1, columns});
  }

  const ElementRoutines& elements_ = element_routines();
  const RowRoutines& routines_ = row_routines();
  Fold fold_;
  double divisor_;
  DType from_, to_;
  Lines lines_;
  int threads_;
};

/// ArgMax and ArgMin of floats.
class BestPlaceKernel final : public HostKernel {
 public:
  BestPlaceKernel(Kind kind, Lines lines, int threads)
      : fold_(kind == Kind::arg_max ? Fold::max : Fold::min), lines_(lines), threads_(threads) {}

  /// Otherwise a vector would hold too few of a row's elements, or a float could not count the rows.
  static bool suits(Lines lines) {
    return lines.inner == 1 ? lines.length >= 8 || turns(lines) : lines.length <= 1 << 24;
  }

  void run(const Arguments& arguments) const override {
    if (turns(lines_)) {
      return parallel_ranges(threads_, lines_.outer,
                             [&](int64_t begin, int64_t end, int) { run_turned(arguments, begin, end); });
    }
    constexpr int64_t strip = 256;
    const auto [outer, length, inner] = lines_;
    const int64_t strips = ceil_div(inner, strip);
    parallel_ranges(threads_, outer * strips, [&](int64_t begin, int64_t end, int) {
      for (int64_t i = begin; i < end; ++i) {
        const int64_t line = inner == 1 ? i : i / strips, column = (i - line * strips) * strip;
        const float* x = static_cast<const float*>(arguments.inputs[0]) + line * length * inner + column;
        int64_t* out = static_cast<int64_t*>(arguments.outputs[0]) + line * inner + column;
        if (inner == 1) {
          *out = routines_.best_in_row(fold_, x, length);
        } else {
          routines_.best_in_columns(fold_, out, x, {length, std::min(strip, inner - column), inner, 1});
        }
      }
    });
  }

 private:
  void run_turned(const Arguments& arguments, int64_t begin, int64_t end) const {
    const auto finish = [&](const float* columns, int64_t first, int64_t count) {
      routines_.best_in_columns(fold_, static_cast<int64_t*>(arguments.outputs[0]) + first, columns,
                                {lines_.length, count, count, 1});
    };
    for_each_band(arguments.inputs[0], DType::f32, lines_.length, begin, end, finish);
  }

  const RowRoutines& routines_ = row_routines();
  Fold fold_;
  Lines lines_;
  int threads_;
};

template <class T>
KernelPointer best_index_kernel(Kind kind, Lines lines, int threads) {
  if (std::is_same_v<T, float> && BestPlaceKernel::suits(lines))
    return std::make_shared<BestPlaceKernel>(kind, lines, threads);
  return line_kernel<T, int64_t>(lines, 1, threads,
                                 [kind](const T* x, int64_t stride, int64_t length, int64_t* out) {
                                   int64_t place = 0;
                                   T best = x[0];
                                   for (int64_t i = 1; i < length && !std::isnan(best); ++i) {
                                     const T value = x[i * stride];
                                     if (kind == Kind::arg_max ? !(value <= best) : !(value >= best)) {
                                       best = value;
                                       place = i;
                                     }
                                   }
                                   *out = place;
                                 });
}

/// Sums, means, extremes and products of integers and doubles.
template <class T>
KernelPointer wide_fold_kernel(Kind kind, Lines lines, int threads) {
  // Unsigned arithmetic wraps.
  using Bits = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
  const auto with = [&](auto combine) {
    return line_kernel<T, T>(lines, 1, threads, [=](const T* x, int64_t stride, int64_t length, T* out) {
      T total = x[0];
      for (int64_t i = 1; i < length; ++i) total = combine(total, x[i * stride]);
      *out = kind == Kind::mean ? total / static_cast<T>(length) : total;
    });
  };
  if (kind == Kind::max) return with([](T a, T b) { return std::isnan(a) || a > b ? a : b; });
  if (kind == Kind::min) return with([](T a, T b) { return std::isnan(a) || a < b ? a : b; });
  if (kind == Kind::prod) return with([](Bits a, Bits b) { return static_cast<T>(a * b); });
  return with([](Bits a, Bits b) { return static_cast<T>(a + b); });
}

}  // namespace

KernelPointer make_kernel(const Reduce& op, const Problem& problem, const Schedule& schedule) {
  Problem wanted = problem;
  Operand& x = *wanted.inputs[0];
  Operand& output = wanted.outputs[0];
  const DType type = working_type(x.type);
  const bool finds = op.kind == Kind::arg_max || op.kind == Kind::arg_min;
  const bool folds = !finds && type == DType::f32;

  want(x, folds ? x.type : type, layout_like(x, x.shape));
  if (!lines_of(op, x)) {
    Shape order = dimension_order(x.shape, x.layout);
    std::ranges::stable_partition(order, [&](int64_t axis) { return !is_reduced(op, axis); });
    want(x, x.type, {strides_in_order(x.shape, order)});
  }
  want(output, folds ? output.type : finds ? DType::i64 : type, layout_like(x, output.shape));

  const Lines lines = *lines_of(op, x);
  const int threads = schedule.threads;
  KernelPointer kernel = with_working_type(type, [&]<class T>(T /*sample*/) -> KernelPointer {
    if (finds) return best_index_kernel<T>(op.kind, lines, threads);
    if constexpr (std::is_same_v<T, float>) {
      return std::make_shared<FoldKernel>(op.kind, wanted, lines, threads);
    } else {
      return wide_fold_kernel<T>(op.kind, lines, threads);
    }
  });
  return staged(problem, wanted, std::move(kernel), threads);
}

}  // namespace ridgeline::cpu
