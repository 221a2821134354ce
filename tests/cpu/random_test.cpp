// Seeded random shapes and layouts. They reach the tile edges, merged dimensions and staged copies that a
// table of chosen rows cannot list. `--gtest_random_seed=N` draws others.

#include "ops/fusions/depthwise_block.h"
#include "ops/fusions/gated_conv.h"
#include "random_layers.h"

namespace ridgeline::testing {
namespace {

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

TEST_F(CpuRandom, Pool) {
  for (int i = 0; i < 40; ++i) {
    const int64_t taps = between(1, 5), dilation = between(1, 2), reach = (taps - 1) * dilation + 1;
    Pool op{one_in(2) ? Pool::Kind::max : Pool::Kind::average,
            {taps},
            {between(1, 3)},
            {dilation},
            {between(0, taps - 1)},
            {between(0, taps - 1)}};
    op.count_padding = one_in(2);
    check_in(Precision::fp32, op, {some_input({2, one_of({1, 20}), reach + between(1, 30)})},
             {some_output(3)}, "highway");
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
    check(MatMul{maybe_relu()},
          {some_input(matrices(m, k)), b, one_in(2) ? absent() : in({n}).as(DType::f32).constant(),
           one_in(2) ? absent() : some_input(with_ones(matrices(m, n)))},
          {some_output(batch.size() + 2)});
  }
}

TEST_F(CpuRandom, Gemm) {
  for (int i = 0; i < 60; ++i) {
    const int64_t m = one_of({1, 2, 7, 40, 400}), n = one_of({1, 2, 16, 45, 64, 150});
    const int64_t k = m == 400 ? between(1, 20) : some_depth(), items = between(1, 2), heads = between(1, 3);
    const Slot b = some_input(with_ones({items, heads, k, n}, 2)).of(normal(0, 1 / std::sqrt(k)));
    const Shape y{items, heads, m, n};
    check_in(Precision::fp32, MatMul{some_activation()},
             {some_input({items, heads, m, k}), one_in(4) ? in({k, n}).of(b.fill) : b, maybe(in({n})),
              maybe(in(with_ones(y, one_of({0, 2, 4}))))},
             {out()}, "gemm");
  }
}

TEST_F(CpuRandom, DirectConv) {
  for (int i = 0; i < 120; ++i) {
    auto [window, w] = one_in(2) ? some_small_filter() : some_filter();
    auto& [op, x, y] = window;
    op.epilogue = some_activation();
    Slot weights = filters(w);
    weights.is_constant = !one_in(5);
    CaseTable table(Precision::fp32, 0);
    const KernelCase& row = table.add(
        "random", op,
        {in(x).channels_last().misaligned(), weights, maybe(in({w[0]})), maybe(in(y).channels_last())},
        {out().channels_last()});
    EXPECT_TRUE(check_tactics(row, "direct")) << row.problem.key();
  }
}

TEST_F(CpuRandom, DirectConvOfNarrowGroups) {
  for (int i = 0; i < 40; ++i) {
    const int64_t groups = one_of({2, 3, 8, 13}), size = one_of({1, 2, 4, 8}), side = one_of({1, 3, 3});
    const Shape w{groups * size, size, side, side};
    auto [op, x, y] = some_window(w, groups, 2, side / 2);
    op.epilogue = some_activation();
    check_in(
        Precision::fp32, op,
        {in(x).channels_last().misaligned(), filters(w), maybe(in({w[0]})), maybe(in(y).channels_last())},
        {out().channels_last()}, "direct");
  }
}

TEST_F(CpuRandom, Top) {
  for (int i = 0; i < 60; ++i) {
    const int64_t length = one_of({1, 9, 41, 300, 3234}), lines = between(1, 3), axis = between(0, 1);
    const bool integral = one_in(3);
    const Fill numbers = one_in(2) ? whole_numbers(-one_of({0, 5, int64_t{1} << 40}), 9) : normal(0, 100);
    const Slot x = some_input(axis == 0 ? Shape{length, lines} : Shape{lines, length});
    check_in(Precision::fp32,
             Top{axis, one_in(3) ? length : between(1, one_in(2) ? length : ceil_div(length, 20)), one_in(2)},
             {integral ? x.as(DType::i64).of(whole_numbers(-one_of({0, 5, int64_t{1} << 40}), 9))
                       : x.of(sprinkled(numbers, 17, {NAN, -NAN, INFINITY, -INFINITY, -0.0, 0}))},
             {some_output(2)}, "highway");
  }
}

TEST_F(CpuRandom, Searches) {
  for (int i = 0; i < 30; ++i) {
    const int64_t items = between(1, 2), classes = between(1, 3), boxes = one_of({1, 15, 17, 90, 400});
    const Shape scores{items, classes, boxes};
    const auto number = [](double value) { return in({}).of(reals({value})); };
    // Small whole corners give overlaps that lie exactly on the limit.
    check_in(Precision::fp32, Suppress{one_in(2), between(1, boxes + 2)},
             {some_input({items, boxes, 4})
                  .of(sprinkled(one_in(2) ? whole_numbers(0, 6) : uniform(0, 9), 101, {NAN})),
              some_input(scores).of(one_in(2) ? whole_numbers(-3, 3) : normal(0, 1)),
              in({}).as(DType::i64).of(integers({between(0, 2 * boxes)})),
              number(static_cast<double>(between(-1, 6)) / 6), number(-1),
              maybe(in(scores).as(DType::i64).of(whole_numbers(0, 2)))},
             {some_output(3)}, "highway");
    check_in(Precision::fp32, NonZero{},
             {some_input({classes, boxes})
                  .as(DType::boolean)
                  .of(sprinkled(integers({0}), one_of({1, 3, 40}), {1}))},
             {some_output(2), some_output(1)}, "highway");
    check_in(Precision::fp32, Iota{between(-9, 9), boxes}, {}, {out()}, "highway");
  }
}

TEST_F(CpuRandom, Gather) {
  for (int i = 0; i < 60; ++i) {
    const int64_t rank = between(1, 3), axis = between(0, rank - 1);
    const bool elements = one_in(2);
    Shape data(rank), picks(elements ? rank : between(1, 2));
    for (int64_t& size : data) size = between(1, 9);
    for (int64_t j = 0; j < std::ssize(picks); ++j)
      picks[j] = between(1, elements && j != axis ? data[j] : 11);
    check(Gather{axis, elements},
          {some_input(data), some_input(picks).as(DType::i64).of(whole_numbers(-data[axis], data[axis] - 1))},
          {out()});
  }
}

TEST_F(CpuRandom, MatMulOfAnySize) {
  int taken = 0;
  for (int i = 0; i < 20; ++i) {
    const int64_t batch = one_of({1, 1, 3}), m = between(1, 70), k = some_depth(), n = between(1, 140);
    const Slot b = (one_in(2) ? in({k, n}).constant() : in({batch, k, n}).nested(some_order(3)))
                       .of(normal(0, 1 / std::sqrt(k)));
    taken += check_odd(one_in(3) ? Precision::fp32 : Precision::bf16, MatMul{maybe_relu()},
                       {in({batch, m, k}).nested(some_order(3)), b, maybe(in({n}).as(DType::f32).constant()),
                        maybe(in({batch, m, n}))},
                       out());
  }
  EXPECT_GT(taken, 10);
}

TEST_F(CpuRandom, Conv) {
  for (int i = 0; i < 40; ++i) {
    const int64_t groups = one_of({1, 1, 2, 24});
    const int64_t inputs = groups == 24 ? 1 : one_of({1, 3, 16, 20});
    const int64_t outputs = groups * (groups == 24 ? 1 : one_of({1, 16, 35}));
    Conv op{.groups = groups,
            .epilogue = Activation{one_in(2) ? Activation::Kind::silu : Activation::Kind::none}.epilogue()};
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

TEST_F(CpuRandom, ConvOfAnyWindow) {
  int taken = 0;
  for (int i = 0; i < 30; ++i) {
    auto [window, w] = some_filter();
    auto& [op, x, y] = window;
    op.epilogue = maybe_relu();
    const double depth = static_cast<double>(element_count(w)) / static_cast<double>(w[0]);
    taken += check_odd(one_in(3) ? Precision::fp32 : Precision::bf16, op,
                       {in(x).channels_last(), in(w).of(normal(0, 1 / std::sqrt(depth))).constant(),
                        maybe(in({w[0]}).as(DType::f32).constant()), maybe(in(y).channels_last())},
                       out().channels_last());
  }
  EXPECT_GT(taken, 15);
}

TEST_F(CpuRandom, QuantisedConv) {
  int taken = 0;
  for (int i = 0; i < 30; ++i) taken += check_odd_int8(some_filter(), [&] { return one_in(2); });
  EXPECT_GT(taken, 15);
}

TEST_F(CpuRandom, QuantisedConvOfNarrowGroups) {
  for (int i = 0; i < 15; ++i) {
    const int64_t groups = one_of({2, 3, 8, 12}), side = one_of({1, 3});
    const Shape w{groups * between(2, 7), between(1, 7), side, side};
    auto [op, x, y] = some_window(w, groups, 2, side / 2);
    op.epilogue = maybe_relu();
    op.quantised = some_quantised();
    check_in(Precision::int8, op, some_levels(in(x).channels_last(), w, in(y).channels_last(), w[0]),
             {out().channels_last()}, "onednn");
  }
}

TEST_F(CpuRandom, QuantisedConvOfFewChannels) {
  int taken = 0;
  for (int i = 0; i < 100; ++i) taken += check_odd_int8(some_small_filter(), [&] { return !one_in(3); });
  EXPECT_GT(taken, 50);
}

TEST_F(CpuRandom, QuantisedMatMul) {
  for (int i = 0; i < 30; ++i) {
    const int64_t m = between(1, 70), k = some_depth(), n = between(1, 140);
    check_in(Precision::int8, MatMul{maybe_relu(), some_quantised()},
             some_levels(in({m, k}), {k, n}, in({m, n}), n), {out()});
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

TEST_F(CpuRandom, WinogradInOneDimension) {
  for (int i = 0; i < 40; ++i) {
    const Shape w{one_of({1, 16, 35, 72}), one_of({16, 21, 48}), between(2, 12)};
    const Conv op{{1}, {one_of({1, 1, 2, 5})}, {between(0, 14)}, {between(0, 14)}, 1, some_activation()};
    const int64_t reach = (w[2] - 1) * op.dilations[0] + 1 - op.pads_begin[0] - op.pads_end[0];
    const Shape x{between(1, 2), w[1], std::max<int64_t>(reach, 1) + between(0, one_of({9, 300}))};
    check_in(Precision::fp32, op,
             {in(x).channels_last().misaligned(), filters(w), maybe(in({w[0]})),
              maybe(in({x[0], w[0], x[2] - reach + 1}).channels_last())},
             {out().channels_last()}, "winograd");
  }
}

TEST_F(CpuRandom, WinogradOnOtherFilters) {
  const std::vector<std::pair<Shape, Shape>> filters_and_strides{{{3, 3, 3}, {1, 1, 1}},
                                                                 {{1, 3, 3}, {1, 1, 1}},
                                                                 {{3, 1, 1}, {1, 1, 1}},
                                                                 {{1, 5, 1}, {1, 1, 1}},
                                                                 {{3, 3, 1}, {1, 1, 1}},
                                                                 {{3, 3, 3}, {2, 1, 1}},
                                                                 {{2, 3, 3}, {3, 1, 1}},
                                                                 {{1, 7}, {1, 1}},
                                                                 {{7, 1}, {1, 1}},
                                                                 {{5, 5}, {1, 1}},
                                                                 {{5, 6}, {2, 2}},
                                                                 {{2, 7}, {1, 1}},
                                                                 {{1, 4}, {1, 2}},
                                                                 {{7, 1, 1}, {2, 1, 1}},
                                                                 {{4, 1}, {2, 1}},
                                                                 {{3}, {2}},
                                                                 {{10}, {5}},
                                                                 {{16}, {3}}};
  for (int i = 0; i < 54; ++i) {
    const auto& [taps, strides] = filters_and_strides[i % filters_and_strides.size()];
    Shape w{one_of({1, 16, 35, 72}), one_of({16, 21})}, x{between(1, 2), w[1]}, y{x[0], w[0]};
    Conv op{strides, {}, {}, {}, 1, some_activation()};
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      op.dilations.push_back(one_of({1, 1, 2}));
      op.pads_begin.push_back(between(0, taps[axis] - 1));
      op.pads_end.push_back(between(0, taps[axis] - 1));
      const int64_t reach =
          (taps[axis] - 1) * op.dilations[axis] + 1 - op.pads_begin[axis] - op.pads_end[axis];
      w.push_back(taps[axis]);
      x.push_back(std::max<int64_t>(reach, 1) + between(0, taps.size() == 1   ? 90
                                                           : taps.size() == 2 ? 14
                                                                              : 6));
      y.push_back((x.back() - reach) / strides[axis] + 1);
    }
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
    check_in(Precision::fp32, gated ? GatedConv{op.epilogue}.op() : op, inputs, {out().channels_last()},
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
    check_in(Precision::fp32,
             DepthwiseBlock{op, expands ? std::optional(some_activation()) : std::nullopt, one_in(2)}.op(),
             inputs, {out().channels_last()}, "depthwise");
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
