// Seeded random shapes and layouts. They reach the tile edges, merged dimensions and staged copies that a
// table of chosen rows cannot list.

#include <gmock/gmock.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "cpu_device.h"
#include "support/kernel_runner.h"

namespace ridgeline::testing {
namespace {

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
    Window window{{.groups = groups, .activation = some_activation()}, {between(1, 3), w[1] * groups}};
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
  Activation some_activation() {
    return {static_cast<Activation::Kind>(between(0, std::ssize(names_of(Activation::Kind{})) - 1)), 0.25,
            0.75};
  }
  static Slot filters(const Shape& w) {
    return in(w).of(normal(0, 1 / std::sqrt(w[1] * w[2] * w[3]))).constant();
  }
  Slot maybe(const Slot& slot) { return one_in(3) ? absent() : slot; }

  /// One of `own`'s tactics must be among those that run.
  void check_in(Precision precision, Op op, const std::vector<Slot>& inputs, std::vector<Slot> outputs,
                const std::string& own = "generic") {
    CaseTable table(precision, 0);
    const KernelCase& row = table.add("random", std::move(op), inputs, std::move(outputs));
    const CaseReport report = run_case(*cpu_device(), row);
    EXPECT_THAT(report.failures, ::testing::IsEmpty()) << row.problem.key();
    EXPECT_THAT(report.unbuilt, ::testing::IsEmpty()) << row.problem.key();
    EXPECT_TRUE(report.providers.contains(own)) << row.problem.key();
    EXPECT_NE(first_pick(row.problem).provider->name(), "generic") << row.problem.key();
  }

 private:
  std::mt19937_64 random_{7};
};

TEST_F(CpuRandom, Pointwise) {
  Pointwise op;
  const int64_t a = op.input(0, DType::f32);
  const int64_t product = op.call(Fn::mul, {a, op.input(1, DType::f32)});
  const int64_t result = op.call(Fn::max, {op.call(Fn::neg, {product}), a});
  for (int i = 0; i < 120; ++i) {
    const Shape shape = some_shape(between(1, 4));
    op.results = one_in(3) ? Shape{result, product} : Shape{result};
    std::vector<Slot> outputs;
    while (outputs.size() < op.results.size()) outputs.push_back(some_output(shape.size()));
    check(op, {some_input(shape), some_input(with_ones(shape))}, outputs);
    check(Pointwise::copy(DType::f32), {some_input(shape)}, {outputs[0]});
  }
}

TEST_F(CpuRandom, Lines) {
  for (int i = 0; i < 60; ++i) {
    const int64_t rank = between(1, 4);
    const Shape shape = some_shape(rank);
    const int64_t axis = between(0, rank - 1);
    Shape axes;
    for (int64_t other = 0; other < rank; ++other) {
      if (other == axis || one_in(3)) axes.push_back(other);
    }
    check(Reduce{one_in(2) ? Reduce::Kind::mean : Reduce::Kind::max, axes}, {some_input(shape)},
          {some_output(rank)});
    check(Reduce{Reduce::Kind::arg_min, {axis}}, {some_input(shape)}, {some_output(rank)});
    check(Softmax{axis}, {some_input(shape)}, {some_output(rank)});
    check(Norm{Norm::Kind::rms, axis, 1e-3}, {some_input(shape), absent(), absent(), some_input(shape)},
          {some_output(rank)});
  }
}

TEST_F(CpuRandom, Moves) {
  for (int i = 0; i < 60; ++i) {
    const int64_t rank = between(1, 4);
    Shape shape(rank);
    for (int64_t& size : shape) size = between(1, 7);
    Pad pad{.mode = static_cast<Pad::Mode>(between(0, 3)), .value = 2};
    Resize resize{.mode = static_cast<Resize::Mode>(between(0, 2))};
    for (const int64_t size : shape) {
      pad.begin.push_back(one_of({0, 0, 1, 3}));
      pad.end.push_back(one_of({0, 0, 2}));
      resize.sizes.push_back(one_in(2) ? size : between(1, 12));
      resize.scales.push_back(static_cast<double>(resize.sizes.back()) / static_cast<double>(size));
    }
    check(pad, {some_input(shape)}, {some_output(rank)});
    check(resize, {some_input(shape)}, {some_output(rank)});
    check(Concat{between(0, rank - 1)}, {some_input(shape), some_input(shape)}, {some_output(rank)});
  }
}

TEST_F(CpuRandom, MatMul) {
  for (int i = 0; i < 100; ++i) {
    Shape batch(between(0, 2));
    for (int64_t& size : batch) size = between(1, 3);
    const auto matrices = [&](int64_t rows, int64_t columns) {
      Shape shape = batch;
      shape.insert(shape.end(), {rows, columns});
      return shape;
    };
    const int64_t m = one_of({1, 7, 40}), k = one_of({1, 9, 48}), n = one_of({1, 5, 70});
    const Slot b = one_in(3) ? in({k, n}).constant() : some_input(with_ones(matrices(k, n), 2));
    check(MatMul{{one_in(2) ? Activation::Kind::relu : Activation::Kind::none}},
          {some_input(matrices(m, k)), b, one_in(2) ? absent() : in({n}).as(DType::f32).constant(),
           one_in(2) ? absent() : some_input(with_ones(matrices(m, n)))},
          {some_output(batch.size() + 2)});
  }
}

TEST_F(CpuRandom, Conv) {
  for (int i = 0; i < 40; ++i) {
    const int64_t groups = one_of({1, 1, 2, 24});
    const int64_t inputs = groups == 24 ? 1 : one_of({1, 3, 16, 20});
    const int64_t outputs = groups * (groups == 24 ? 1 : one_of({1, 16, 35}));
    Conv op{.groups = groups, .activation = {one_in(2) ? Activation::Kind::silu : Activation::Kind::none}};
    Shape x{between(1, 2), groups * inputs}, w{outputs, inputs}, y{x[0], outputs};
    for (int64_t left = one_of({1, 2, 2}); left > 0; --left) {
      w.push_back(one_of({1, 3, 3, 4}));
      op.strides.push_back(one_of({1, 1, 2}));
      op.dilations.push_back(one_of({1, 1, 3}));
      op.pads_begin.push_back(between(0, 3));
      op.pads_end.push_back(between(0, 3));
      const int64_t reach = (w.back() - 1) * op.dilations.back() + 1;
      x.push_back(reach + between(0, 9));
      y.push_back((x.back() + op.pads_begin.back() + op.pads_end.back() - reach) / op.strides.back() + 1);
    }
    const bool fast = !one_in(3);
    const auto image = [&](const Shape& shape) {
      return fast ? in(shape).channels_last() : some_input(shape);
    };
    check(op,
          {image(x), one_in(4) ? in(w) : in(w).constant(),
           one_in(3) ? absent() : in({outputs}).as(DType::f32).constant(), one_in(2) ? absent() : image(y)},
          {fast ? out().channels_last() : some_output(y.size())});
  }
}

TEST_F(CpuRandom, Winograd) {
  for (int i = 0; i < 30; ++i) {
    const Shape w{one_of({1, 16, 35, 72}), one_of({16, 21, 48}), 3, 3};
    const auto [op, x, y] = some_window(w, 1, 1, 4);
    check_in(
        Precision::fp32, op,
        {in(x).channels_last().misaligned(), filters(w), maybe(in({w[0]})), maybe(in(y).channels_last())},
        {out().channels_last()}, "winograd");
  }
}

TEST_F(CpuRandom, Panels) {
  for (int i = 0; i < 40; ++i) {
    const Shape w{one_of({1, 9, 32, 40, 70, 150}), one_of({1, 5, 48, 530}), 1, 1};
    const bool gated = one_in(3);
    const auto [op, x, y] = some_window(w, 1, gated ? 1 : 3, 0);
    std::vector inputs{in(x).channels_last().misaligned(), filters(w), maybe(in({w[0]})),
                       maybe(in(y).channels_last())};
    if (gated) inputs.push_back(in({x[0], x[1], 1, 1}));
    check_in(Precision::fp32, gated ? Op(GatedConv{op.activation}) : op, inputs, {out().channels_last()},
             "panels");
  }
}

TEST_F(CpuRandom, DepthwiseBlocks) {
  for (int i = 0; i < 80; ++i) {
    const int64_t channels = one_of({16, 19, 67, 200});
    const Shape w{channels, 1, between(1, 7), one_of({3, 5, 7})};
    auto [op, x, y] = some_window(w, channels, 2, 8);
    const bool expands = !one_in(4);
    if (expands) x[1] = one_of({1, 7, 24});
    std::vector inputs{in(x).channels_last().misaligned(), filters(w), maybe(in({channels})),
                       maybe(in(y).channels_last())};
    if (expands) inputs.insert(inputs.end(), {filters({channels, x[1], 1, 1}), maybe(in({channels}))});
    check_in(Precision::fp32, DepthwiseBlock{op, some_activation(), one_in(2)}, inputs,
             {out().channels_last()}, "depthwise");
  }
}

TEST_F(CpuRandom, Attention) {
  for (int i = 0; i < 25; ++i) {
    const int64_t batch = between(1, 2), heads = between(1, 2), queries = one_of({1, 17, 70, 130});
    const int64_t keys = one_of({1, 8, 70, 140}), depth = one_of({3, 16}), width = one_of({1, 8, 21});
    const Slot mask = some_input(with_ones({batch, heads, queries, keys})).as(DType::f32);
    check(Attention{.scale = 0.3, .causal = one_in(2)},
          {some_input({batch, heads, queries, depth}), some_input({batch, heads, keys, depth}),
           some_input({batch, heads, keys, width}), one_in(2) ? absent() : mask},
          {some_output(4)});
  }
}

}  // namespace
}  // namespace ridgeline::testing
