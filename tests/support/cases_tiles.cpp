// Small whole numbers, with scales that are powers of two, so that every type holds every step exactly.

#include <cmath>

#include "ops/activation.h"
#include "ops/fusions/fused_norm.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using Kind = Activation::Kind;
using enum DType;

const Pointwise relu = Activation{Kind::relu}.epilogue();

/// Writes one row for 16-bit floats, INT8 and FP8 alike.
class Rows {
 public:
  explicit Rows(CaseTable& table)
      : t_(table),
        quantised_(is_8_bit(table.precision)),
        levels_(table.precision == Precision::fp8 ? f8
                : quantised_                      ? i8
                                                  : table.real) {}

  /// An `output` of f32 stands for f16.
  void conv(const std::string& name, Conv op, const Shape& x, const Shape& w, DType output,
            bool residual) const {
    Shape y{x[0], w[0]};
    for (size_t i = 0; i + 2 < x.size(); ++i) {
      const int64_t reach = (w[i + 2] - 1) * op.dilations[i] + 1;
      y.push_back((x[i + 2] + op.pads_begin[i] + op.pads_end[i] - reach) / op.strides[i] + 1);
    }
    if (quantised_) op.quantised.output = output;
    const Slot other = residual ? whole(y).as(stored(output)).channels_last() : absent();
    t_.add(name, op, inputs(whole(x).channels_last(), w, w[0], other),
           {out().as(stored(output)).channels_last()});
  }

  void matmul(const std::string& name, const Slot& a, int64_t n, DType output, bool residual) const {
    const MatMul op{relu, {quantised_ ? output : f32}};
    const Slot other = residual ? whole({a.shape->front(), n}).as(stored(output)) : absent();
    t_.add(name, op, inputs(a, {a.shape->back(), n}, n, other), {out().as(stored(output))});
  }

  Slot whole(Shape shape) const { return in(std::move(shape)).as(levels_).of(whole_numbers(-3, 3)); }
  DType levels() const { return levels_; }

 private:
  DType stored(DType output) const { return quantised_ && output != f32 ? output : f16; }

  std::vector<Slot> inputs(const Slot& x, const Shape& w, int64_t outputs, const Slot& residual) const {
    const auto vector = [&](std::vector<double> values) {
      return in({outputs}).as(f32).of(reals(std::move(values))).constant();
    };
    std::vector<Slot> slots{x, whole(w).constant(), vector({1.25, -7.5, 20, 0, 3}), residual};
    if (quantised_) slots.push_back(vector({0.5, 0.25, 1}));
    if (quantised_ && residual.shape) slots.push_back(vector({2, 0.5, 1, 1, 0.25, 1, 2}));
    return slots;
  }

  CaseTable& t_;
  bool quantised_;
  DType levels_;
};

}  // namespace

void add_tile_cases(CaseTable& t) {
  const Rows rows(t);
  const DType levels = rows.levels();
  rows.matmul("many_short_tiles", rows.whole({20011, 64}), 208, levels, true);
  rows.matmul("many_deep_tiles", rows.whole({1100, 656}), 4130, f32, false);
  rows.matmul("rows_apart", rows.whole({300, 96}).strided({288, 1}), 136, f32, true);
  rows.conv("many_tiles_of_windows", {{1, 1}, {1, 1}, {1, 1}, {1, 1}, 1, relu}, {11, 64, 57, 59},
            {64, 64, 3, 3}, levels, false);
  rows.conv("uneven_windows", {{2, 1}, {1, 3}, {2, 1}, {0, 4}}, {3, 48, 13, 18}, {40, 48, 3, 2}, levels,
            true);
  rows.conv("narrow_windows", {{1, 1}, {1, 1}, {2, 2}, {1, 1}, 1, relu}, {2, 16, 12, 11}, {32, 16, 4, 4}, f32,
            false);
  rows.conv("windows_in_1d", {{2}, {1}, {1}, {1}}, {2, 80, 61}, {36, 80, 3}, f32, false);
}

void add_fp8_cases(CaseTable& t) {
  const Rows rows(t);
  rows.matmul("odd_sizes", rows.whole({7, 37}), 29, f8, true);
  rows.matmul("one_row", rows.whole({1, 516}), 101, f8, false);
  rows.conv("stem", {{2, 2}, {1, 1}, {3, 3}, {3, 3}, 1, relu}, {1, 4, 23, 21}, {32, 4, 7, 7}, f8, false);

  const Slot step = in({}).of(reals({0x1p-5})), zero = in({}).of(reals({0}));
  const Fill awkward =
      sprinkled(normal(0, 3), 7, {NAN, INFINITY, -INFINITY, 0x1p-15, 3 * 0x1p-15, 17 * 0x1p-5, 1e30});
  t.add("quantise", Pointwise::quantise(f32, f8), {in({2, 3, 17, 19}).of(awkward), step, zero},
        {out().channels_last()})
      .exact = true;
  t.add("max_of_levels", Pool{Pool::Kind::max, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}},
        {in({2, 40, 11, 12}).as(f8).of(normal(0, 50)).channels_last()}, {out().channels_last()})
      .exact = true;
}

void add_volume_cases(CaseTable& t) {
  const Rows rows(t);
  const auto same = [](size_t axes, int64_t pad, int64_t groups = 1, int64_t dilation = 1,
                       int64_t stride = 1) {
    return Conv{Shape(axes, stride), Shape(axes, dilation), Shape(axes, pad), Shape(axes, pad), groups, relu};
  };
  rows.conv("volume", same(3, 1), {2, 32, 5, 11, 9}, {32, 32, 3, 3, 3}, f32, true);
  rows.conv("volume_strided", same(3, 1, 1, 1, 2), {1, 72, 7, 6, 9}, {24, 72, 3, 3, 3}, f32, false);
  rows.conv("volume_stem", {{1, 2, 2}, {1, 1, 1}, {1, 3, 3}, {1, 3, 3}, 1, relu}, {1, 4, 3, 13, 12},
            {16, 4, 3, 7, 7}, f32, false);
  rows.conv("volume_in_time", {{1, 1, 1}, {2, 1, 1}, {2, 0, 0}, {2, 0, 0}, 1, relu}, {1, 64, 6, 9, 8},
            {40, 64, 3, 1, 1}, f32, false);
  rows.conv("groups_of_32", same(2, 1, 4), {3, 128, 7, 7}, {128, 32, 3, 3}, f32, true);
  rows.conv("groups_of_24_strided", same(2, 1, 3, 1, 2), {2, 72, 13, 10}, {72, 24, 3, 3}, f32, false);
  rows.conv("groups_of_56_to_72", same(2, 1, 2), {1, 112, 10, 19}, {144, 56, 3, 3}, f32, true);
  rows.conv("groups_of_12_one_tap", same(2, 0, 3), {2, 36, 9, 5}, {30, 12, 1, 1}, f32, false);
  rows.conv("groups_in_a_line", {{1}, {1}, {16}, {15}, 2, relu}, {2, 96, 70}, {96, 48, 32}, f32, true);
  rows.conv("line_dilated", same(1, 25, 1, 5), {2, 32, 700}, {32, 32, 11}, f32, true);
  rows.conv("patches_of_many_tiles", same(2, 1), {3, 16, 120, 131}, {8, 16, 3, 3}, f32, true);
  rows.conv("patches_of_two_spans", {{1, 1}, {1, 1}, {1, 0}, {0, 1}, 1, relu}, {1, 128, 17, 24},
            {136, 128, 2, 2}, f32, false);
}

void add_level_cases(CaseTable& t, bool on_gpu) {
  for (const DType type : {u8, i8, f8}) {
    if (type == f8 && !on_gpu) continue;
    const auto add = [&](const std::string& name, const Op& op, std::vector<Slot> inputs, const Shape& shape,
                         std::vector<Slot> outputs = {}) {
      inputs.resize(*output_scales_index(op), absent());
      inputs.push_back(in(shape).as(f32).of(type == f8 ? uniform(1, 2) : uniform(20, 40)).constant());
      if (type == u8) inputs.push_back(in(shape).as(f32).of(reals({100})).constant());
      t.add(name + "_to_" + std::string(name_of(type)), op, inputs, std::move(outputs)).tips = true;
    };
    const auto constant = [](Shape shape, double size) {
      return in(std::move(shape)).of(normal(0, size)).constant();
    };
    const auto vector = [&](int64_t size) { return constant({size}, 1).as(f32); };
    add("odd_rows", Norm{.axis = 1, .output = type}, {in({37, 75}), vector(75), vector(75)}, {75});
    add("residual_and_floats", FusedNorm{{.axis = 2, .output = type}, type == i8, true}.op(),
        {in({3, 21, 768}), vector(768), vector(768), in({3, 21, 768})}, {768});
    if (!on_gpu) continue;
    const Slot heads = in({2, 3, 70, 40});
    add("heads", Attention{.scale = 0.2, .output = type}, {heads, heads, heads.of(normal(2, 1))}, {3, 1, 40},
        {out().nested({0, 2, 1, 3})});
    add("gelu", MatMul{Activation{Kind::gelu}.epilogue(), {type}},
        {in({70, 72}), constant({72, 80}, 0.1), vector(80)}, {80});
    add("depthwise", Conv{{1, 1}, {1, 1}, {1, 1}, {1, 1}, 24, Activation{Kind::silu}.epilogue(), {type}},
        {in({2, 24, 9, 10}).channels_last(), constant({24, 1, 3, 3}, 0.3), vector(24)}, {24},
        {out().channels_last()});
  }
}

}  // namespace ridgeline::testing
