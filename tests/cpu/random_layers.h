#pragma once

#include <gmock/gmock.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <functional>
#include <numeric>
#include <random>

#include "cpu_device.h"
#include "ops/activation.h"
#include "support/kernel_runner.h"

namespace ridgeline::testing {

/// Draws layers from a seed, and checks every tactic of each.
class CpuRandom : public ::testing::Test {
 protected:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }
  bool one_in(int64_t count) { return between(1, count) == 1; }
  int64_t one_of(const Shape& values) { return values[between(0, std::ssize(values) - 1)]; }

  Shape some_shape(int64_t rank) {
    Shape shape(rank);
    do {
      for (int64_t& size : shape) size = one_of({1, 1, 2, 3, 5, 16, 33, 70, 1100});
    } while (element_count(shape) > 12000);
    return shape;
  }

  Shape some_order(size_t rank) {
    Shape order(rank);
    std::iota(order.begin(), order.end(), 0);
    if (one_in(2)) std::ranges::shuffle(order, random_);
    return order;
  }

  /// Dense, or with gaps, reversed dimensions and repeated ones.
  Slot some_input(const Shape& shape) {
    Shape padded = shape;
    if (one_in(3)) padded[between(0, std::ssize(shape) - 1)] += 3;
    Shape strides = strides_in_order(padded, some_order(shape.size()));
    if (one_in(5)) strides[between(0, std::ssize(shape) - 1)] *= one_of({-1, 0});
    return in(shape).strided(strides).misaligned();
  }
  Slot some_output(size_t rank) { return out().nested(some_order(rank)).misaligned(); }

  Shape with_ones(Shape shape, size_t kept = 0) {
    for (size_t i = 0; i + kept < shape.size(); ++i) shape[i] = one_in(3) ? 1 : shape[i];
    return shape;
  }

  void check(Op op, const std::vector<Slot>& inputs, std::vector<Slot> outputs) {
    check_in(one_in(3) ? Precision::bf16 : Precision::fp32, std::move(op), inputs, std::move(outputs));
  }

  /// A convolution in two dimensions whose padding may be wider than its window, and the shapes that it maps.
  struct Window {
    Conv op;
    Shape x, y;
  };
  Window some_window(const Shape& w, int64_t groups, int64_t most_stride, int64_t most_pad) {
    Window window{{.groups = groups, .epilogue = some_activation()}, {between(1, 3), w[1] * groups}};
    auto& [op, x, y] = window;
    y = {x[0], w[0]};
    for (const int64_t taps : {w[2], w[3]}) {
      op.strides.push_back(between(1, most_stride));
      op.dilations.push_back(op.strides.back() == 1 ? one_of({1, 1, 2, 5}) : 1);
      op.pads_begin.push_back(between(0, most_pad));
      op.pads_end.push_back(between(0, most_pad));
      const int64_t reach = (taps - 1) * op.dilations.back() + 1 - op.pads_begin.back() - op.pads_end.back();
      x.push_back(std::max<int64_t>(reach, 1) + one_of({0, 1, 4, 11, 18}));
      y.push_back((x.back() - reach) / op.strides.back() + 1);
    }
    return window;
  }
  Pointwise some_activation() {
    const int64_t kinds = std::ssize(names_of(Activation::Kind{})), kind = between(0, kinds);
    return kind == kinds ? mish() : Activation{static_cast<Activation::Kind>(kind), 0.25, 0.75}.epilogue();
  }
  static Slot filters(const Shape& w) {
    return in(w).of(normal(0, 1 / std::sqrt(element_count(w) / w[0]))).constant();
  }
  Slot maybe(const Slot& slot) { return one_in(3) ? absent() : slot; }

  /// Any convolution in one to three dimensions, and its weights' shape. A row may span several matrix tiles.
  std::pair<Window, Shape> some_filter() {
    const int64_t rank = one_of({1, 2, 2, 2, 2, 3}), groups = one_of({1, 1, 1, 2, 24});
    const int64_t inputs = groups == 24 ? 1 : one_of({1, 3, 16, 20, 64, 70});
    const int64_t outputs = groups * (groups == 24 ? 1 : one_of({1, 16, 35}));
    const int64_t batch = between(1, 2);
    Conv op{.groups = groups};
    Shape x{batch, groups * inputs}, y{batch, outputs}, w{outputs, inputs};
    const bool pointwise = one_in(5);
    for (int64_t left = rank; left > 0; --left) {
      w.push_back(pointwise ? 1 : rank == 3 ? between(1, 3) : one_of({1, 2, 3, 3, 3, 4, 7}));
      op.strides.push_back(one_of({1, 1, 1, 2, 2, 3}));
      op.dilations.push_back(one_of({1, 1, 1, 2, 6}));
      const int64_t reach = (w.back() - 1) * op.dilations.back() + 1;
      const bool even = pointwise || one_in(2);
      op.pads_begin.push_back(even ? reach / 2 : between(0, reach + 1));
      op.pads_end.push_back(even ? reach / 2 : between(0, reach + 1));
      const int64_t least = reach - op.pads_begin.back() - op.pads_end.back();
      x.push_back(std::max<int64_t>(least, 1) + between(0, left == 1 && one_in(2) ? 70 : 7));
      y.push_back((x.back() - least) / op.strides.back() + 1);
    }
    return {{op, x, y}, w};
  }

  /// So few inputs to a group that oneDNN may fold the window into them, on images down to one column.
  std::pair<Window, Shape> some_small_filter() {
    const int64_t groups = one_of({1, 1, 2, 3, 4});
    const Shape w{groups * one_of({1, 4, 16, 24, 35, 64}), one_of({1, 1, 2, 3, 4, 8, 16, 20}), between(1, 4),
                  between(1, 5)};
    return {some_window(w, groups, 3, one_of({0, 1, 1, 2, 4})), w};
  }

  /// The first five inputs of a quantised product. Its scales are powers of two, so every step is exact.
  std::vector<Slot> some_levels(const Slot& x, const Shape& w, const Slot& residual, int64_t channels) {
    const int64_t limit = int64_t{1} << (cpu_device()->info().weight_bits - 1);
    const double depth = static_cast<double>(element_count(w)) / static_cast<double>(channels);
    const double scale = 1.0 / std::bit_ceil(static_cast<uint64_t>(std::sqrt(depth) * limit));
    const auto vector = [&](std::vector<double> values) {
      return in({channels}).as(DType::f32).of(reals(std::move(values))).constant();
    };
    return {limit == 128 && one_in(4) ? x.as(DType::i8).of(whole_numbers(-128, 127))
                                      : x.as(DType::u8).of(whole_numbers(0, 255)),
            in(w).as(DType::i8).of(whole_numbers(-limit, limit - 1)).constant(), vector({60.25, -7.5, 0}),
            one_in(2) ? absent() : residual.as(one_in(2) ? DType::u8 : DType::f32).of(whole_numbers(0, 99)),
            vector({scale, scale / 2})};
  }
  Quantised some_quantised() {
    return {one_in(2) ? DType::f32 : one_in(3) ? DType::i8 : DType::u8, cpu_device()->info().weight_bits};
  }
  int64_t some_depth() { return one_in(4) ? 16 * between(1, 40) : between(1, one_of({70, 600})); }
  Pointwise maybe_relu() {
    return Activation{one_in(2) ? Activation::Kind::relu : Activation::Kind::none}.epilogue();
  }

  /// Checks every tactic, and says whether one was `provider`'s.
  static bool check_tactics(const KernelCase& row, const std::string& provider) {
    const CaseReport report = run_case(*cpu_device(), row);
    EXPECT_THAT(report.failures, ::testing::IsEmpty()) << row.problem.key();
    EXPECT_THAT(report.unbuilt, ::testing::IsEmpty()) << row.problem.key();
    return report.providers.contains(provider);
  }

  /// One of `own`'s tactics must be among those that run.
  void check_in(Precision precision, Op op, const std::vector<Slot>& inputs, std::vector<Slot> outputs,
                const std::string& own = "generic") {
    CaseTable table(precision, 0);
    const KernelCase& row = table.add("random", std::move(op), inputs, std::move(outputs));
    EXPECT_TRUE(check_tactics(row, own)) << row.problem.key();
    EXPECT_NE(first_pick(row.problem).provider->name(), "generic") << row.problem.key();
  }

  /// For layers so odd that oneDNN declines some. Counts 1 if it took this one.
  static int check_odd(Precision precision, Op op, const std::vector<Slot>& inputs, const Slot& output) {
    CaseTable table(precision, 0);
    return check_tactics(table.add("random", std::move(op), inputs, {output}), "onednn") ? 1 : 0;
  }

  /// `check_odd` of a convolution in INT8. `has_zero` draws whether its input has a zero point.
  int check_odd_int8(std::pair<Window, Shape> filter, const std::function<bool()>& has_zero) {
    auto& [window, w] = filter;
    auto& [op, x, y] = window;
    op.epilogue = maybe_relu();
    op.quantised = some_quantised();
    std::vector inputs = some_levels(in(x).channels_last(), w, in(y).channels_last(), w[0]);
    const Slot zero = in({1}).as(DType::i32).of(integers({between(1, 127)})).constant();
    if (has_zero()) inputs.insert(inputs.end(), {absent(), absent(), zero});
    return check_odd(Precision::int8, op, inputs, out().channels_last());
  }

 private:
  std::mt19937_64 random_{uint64_t{7} + GTEST_FLAG_GET(random_seed)};
};

}  // namespace ridgeline::testing
