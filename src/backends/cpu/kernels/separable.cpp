// Resize and Pool, as one pass along each axis that changes.

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/cpu/kernels/kernels.h"
#include "backends/cpu/simd/routines.h"
#include "backends/cpu/threads.h"
#include "base/error.h"
#include "ops/operators/resize.h"

namespace ridgeline::cpu {
namespace {

/// What happens along one axis: entry i blends the taps from starts[i] to starts[i + 1]. Each output has an
/// entry, except that entry `repeated` also serves the `repeats` outputs after its own, each `step` further
/// on.
struct Filter {
  int64_t axis = 0;
  bool takes_largest = false;
  std::vector<int64_t> starts{0};
  /// Indices along the axis. A Pass scales them to offsets.
  std::vector<int64_t> places;
  std::vector<float> weights;
  int64_t repeated = 0, repeats = 0, step = 0;

  int64_t outputs() const { return std::ssize(starts) - 1 + repeats; }
};

struct Pass {
  Filter filter;
  /// Of its input.
  Lines lines;
  /// If its vectors would be short, they run along the whole line instead. For each tap, these have an entry
  /// for every element of the output's line.
  std::vector<int32_t> spread_places;
  std::vector<float> spread_weights;

  /// Windows that tile each line exactly go on into the next, so short lines become one long one.
  void join_lines() {
    if (filter.starts.size() > 2 || filter.repeats == 0 || filter.outputs() * filter.step != lines.length)
      return;
    filter.repeats = lines.outer * filter.outputs() - 1;
    lines.length *= std::exchange(lines.outer, 1);
  }

  void spread() {
    const int64_t outputs = filter.outputs(), taps = filter.starts[1], count = outputs * lines.inner;
    const bool is_even = !filter.takes_largest && filter.repeats == 0 &&
                         std::ranges::adjacent_find(filter.starts, [&](int64_t a, int64_t b) {
                           return b - a != taps;
                         }) == filter.starts.end();
    // A few lines would not pay for the tables.
    if (!is_even || lines.inner > 4 || lines.outer < 8 || lines.length * lines.inner > INT32_MAX) return;
    for (int64_t t = 0; t < taps; ++t) {
      for (int64_t i = 0; i < count; ++i) {
        const int64_t tap = i / lines.inner * taps + t;
        spread_places.push_back(static_cast<int32_t>(filter.places[tap] + i % lines.inner));
        spread_weights.push_back(filter.weights[tap]);
      }
    }
  }
};

class SeparableKernel final : public HostKernel {
 public:
  /// `x` and the output are f32, and lie as `layout_like(model, ...)` says.
  SeparableKernel(const Operand& x, const Operand& model, std::vector<Filter> filters, int threads)
      : threads_(threads) {
    Shape shape = x.shape;
    Shape order = dimension_order(model.shape, model.layout);
    if (x.layout.block != 0) {
      shape = split_channels(x.shape, x.layout, x.layout.block).shape;
      order.resize(shape.size());
      std::iota(order.begin(), order.end(), 0);
    }
    shape = permuted(shape, order);
    for (Filter& filter : filters) filter.axis = std::ranges::find(order, filter.axis) - order.begin();
    // A pass along an inner axis has short vectors, so it runs while the tensor is smallest.
    std::ranges::sort(filters, {}, [&](const Filter& filter) {
      const bool grows = filter.outputs() > shape[filter.axis];
      return std::pair(grows, grows ? -filter.axis : filter.axis);
    });
    for (Filter& filter : filters) {
      if (!passes_.empty()) buffer_floats_ = std::max(buffer_floats_, round_up(element_count(shape), lanes));
      const Lines lines(shape, filter.axis);
      shape[filter.axis] = filter.outputs();
      for (int64_t& place : filter.places) place *= lines.inner;
      passes_.push_back({std::move(filter), lines});
      if (element_count(shape) > 0) passes_.back().join_lines(), passes_.back().spread();
    }
  }

  int64_t workspace_bytes() const override {
    return (passes_.size() > 2 ? 2 : 1) * buffer_floats_ * int64_t{sizeof(float)};
  }
  int launch_count() const override { return static_cast<int>(passes_.size()); }

  void run(const Arguments& arguments) const override {
    const auto* from = static_cast<const float*>(arguments.inputs[0]);
    for (size_t i = 0; i < passes_.size(); ++i) {
      float* to = i + 1 == passes_.size() ? static_cast<float*>(arguments.outputs[0])
                                          : static_cast<float*>(arguments.workspace) + i % 2 * buffer_floats_;
      const Pass& pass = passes_[i];
      if (pass.spread_places.empty()) {
        parallel_ranges(threads_, pass.lines.outer * pass.filter.outputs(),
                        [&](int64_t begin, int64_t end, int) { blend_range(pass, to, from, begin, end); });
      } else {
        parallel_ranges(threads_, pass.lines.outer,
                        [&](int64_t begin, int64_t end, int) { blend_lines(pass, to, from, begin, end); });
      }
      from = to;
    }
  }

 private:
  void blend_lines(const Pass& pass, float* to, const float* from, int64_t begin, int64_t end) const {
    const int64_t count = pass.filter.outputs() * pass.lines.inner;
    const int64_t length = pass.lines.length * pass.lines.inner;
    constexpr int64_t band = 8;
    for (int64_t line = begin; line < end; line += band) {
      routines_.blend_apart(to + line * count, from + line * length,
                            {std::min(band, end - line), length, length}, pass.spread_places.data(),
                            pass.spread_weights.data(), pass.filter.starts[1], count);
    }
  }

  void blend_range(const Pass& pass, float* to, const float* from, int64_t begin, int64_t end) const {
    const Filter& filter = pass.filter;
    const auto [outer, length, inner] = pass.lines;
    const int64_t outputs = filter.outputs();
    from += begin / outputs * length * inner;
    to += begin * inner;
    for (int64_t i = begin % outputs, left = end - begin, run = 0; left > 0; left -= run, to += run * inner) {
      int64_t entry = i;
      const float* x = from;
      if (filter.repeats > 0 && i > filter.repeated) {
        entry = std::max(i - filter.repeats, filter.repeated);
        if (entry == filter.repeated) x += (i - entry) * filter.step * inner;
      }
      const int64_t start = filter.starts[entry];
      const int64_t taps = filter.starts[entry + 1] - start;
      const int64_t* offsets = filter.places.data() + start;
      const float* weights = filter.takes_largest ? nullptr : filter.weights.data() + start;
      // Equal windows that lie side by side are blended as one long vector.
      const bool slides = filter.repeats > 0 && filter.step == 1 && entry == filter.repeated;
      run = slides ? std::min(left, filter.repeated + filter.repeats + 1 - i) : 1;
      // So are those of a row that lie a few elements apart, once each tap's have been brought together.
      if (inner == 1 && filter.step > 1 && entry == filter.repeated && taps <= most_apart) {
        run = std::min({left, filter.repeated + filter.repeats + 1 - i, stretch});
        blend_together(to, x, offsets, weights, {taps, run, 0, filter.step});
      } else if (run * inner == 1) {
        *to = blend_one(x, offsets, weights, taps);
      } else {
        routines_.blend(to, x, offsets, weights, taps, run * inner);
      }
      i += run;
      if (i == outputs) {
        i = 0;
        from += length * inner;
      }
    }
  }

  /// `windows` has a row for each tap, which starts at its offset.
  void blend_together(float* to, const float* x, const int64_t* offsets, const float* weights,
                      const Tile& windows) const {
    alignas(64) float together[most_apart * stretch];
    int64_t starts[most_apart];
    for (int64_t t = 0; t < windows.rows; ++t) {
      starts[t] = t * stretch;
      elements_.load(together + starts[t], x + offsets[t], DType::f32,
                     {1, windows.columns, 0, windows.column_stride});
    }
    routines_.blend(to, together, starts, weights, windows.rows, windows.columns);
  }

  static float blend_one(const float* x, const int64_t* offsets, const float* weights, int64_t taps) {
    if (weights != nullptr) {
      float sum = 0;
      for (int64_t t = 0; t < taps; ++t) sum += weights[t] * x[offsets[t]];
      return sum;
    }
    float best = -std::numeric_limits<float>::infinity();
    for (int64_t t = 0; t < taps; ++t) {
      const float value = x[offsets[t]];
      best = std::isnan(value) ? value : std::max(best, value);
    }
    return best;
  }

  static constexpr int64_t most_apart = 8, stretch = 256;

  const ElementRoutines& elements_ = element_routines();
  const RowRoutines& routines_ = row_routines();
  std::vector<Pass> passes_;
  int64_t buffer_floats_ = 0;
  int threads_;
};

/// Works in the order of the larger of the input and the output, so that any reordering is of the smaller.
KernelPointer make_separable(const Problem& problem, std::vector<Filter> filters, const Schedule& schedule) {
  Problem wanted = problem;
  Operand& x = *wanted.inputs[0];
  Operand& output = wanted.outputs[0];
  if (filters.empty()) return make_kernel(Pointwise::copy(x.type), problem, schedule);
  require_floats(problem);
  Operand model = element_count(x.shape) > element_count(output.shape) ? x : output;
  if (std::ranges::any_of(filters, [](const Filter& filter) { return filter.axis == 1; }))
    model.layout.block = 0;
  want(x, DType::f32, layout_like(model, x.shape));
  want(output, DType::f32, layout_like(model, output.shape));
  auto kernel = std::make_shared<SeparableKernel>(x, model, std::move(filters), schedule.threads);
  return staged(problem, wanted, std::move(kernel), schedule.threads);
}

Filter pool_filter(const Pool& op, size_t spatial, int64_t inputs, int64_t outputs) {
  Filter filter{.axis = static_cast<int64_t>(spatial) + 2, .takes_largest = op.kind == Pool::Kind::max};
  for (int64_t i = 0; i < outputs; ++i) {
    int64_t counted = 0;
    for (int64_t t = 0; t < op.kernel[spatial]; ++t) {
      const int64_t place = i * op.strides[spatial] - op.pads_begin[spatial] + t * op.dilations[spatial];
      const bool inside = place >= 0 && place < inputs;
      if (inside) filter.places.push_back(place);
      if (inside || (op.count_padding && place < inputs + op.pads_end[spatial])) ++counted;
    }
    if (std::ssize(filter.places) == filter.starts.back())
      throw UserError("a window lies wholly in the padding");
    filter.weights.resize(filter.places.size(), 1.F / static_cast<float>(counted));
    const bool whole = std::ssize(filter.places) - filter.starts.back() == op.kernel[spatial];
    filter.starts.push_back(std::ssize(filter.places));
    if (!whole) continue;
    // The windows that lie wholly inside the input are all alike.
    filter.repeated = i;
    filter.step = op.strides[spatial];
    filter.repeats = std::min((inputs - 1 - filter.places.back()) / filter.step, outputs - 1 - i);
    i += filter.repeats;
  }
  return filter;
}

}  // namespace

KernelPointer make_kernel(const Resize& op, const Problem& problem, const Schedule& schedule) {
  const Shape& shape = problem.inputs[0]->shape;
  std::vector<Filter> filters;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    ResizeTaps taps = resize_taps(op, axis, shape[axis]);
    if (taps.is_identity(shape[axis])) continue;
    Filter filter{.axis = static_cast<int64_t>(axis),
                  .places = std::move(taps.indices),
                  .weights = std::move(taps.weights)};
    for (int64_t i = 1; i <= op.sizes[axis]; ++i) filter.starts.push_back(i * taps.count);
    filters.push_back(std::move(filter));
  }
  return make_separable(problem, std::move(filters), schedule);
}

KernelPointer make_kernel(const Pool& op, const Problem& problem, const Schedule& schedule) {
  std::vector<Filter> filters;
  for (size_t i = 0; i < op.kernel.size(); ++i) {
    filters.push_back(pool_filter(op, i, problem.inputs[0]->shape[i + 2], problem.outputs[0].shape[i + 2]));
  }
  return make_separable(problem, std::move(filters), schedule);
}

}  // namespace ridgeline::cpu
