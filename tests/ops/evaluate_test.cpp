#include <algorithm>
#include <cfloat>

#include "expect.h"
#include "ops/activation.h"
#include "ops/fusions/fused_norm.h"
#include "support/case_table.h"

namespace ridgeline::testing {
namespace {

using enum DType;

TEST(Evaluate, Conv) {
  const Tensor x = counting({1, 1, 3, 3}), w = floats({1, 1, 2, 2}, {1, 10, 100, 1000});
  EXPECT_TRUE(
      gives(Conv{{1, 1}, {1, 1}, {0, 0}, {0, 0}}, {x, w}, floats({1, 1, 2, 2}, {5421, 6532, 8754, 9865})));
  EXPECT_TRUE(
      gives(Conv{{2, 2}, {1, 1}, {1, 0}, {0, 1}}, {x, w}, floats({1, 1, 2, 2}, {2100, 300, 8754, 906})));
  EXPECT_TRUE(gives(Conv{{1, 1}, {2, 2}, {0, 1}, {0, 0}}, {x, w}, floats({1, 1, 1, 2}, {8020, 9731})));
  EXPECT_TRUE(gives(Conv{{1, 1, 1}, {1, 1, 1}, {1, 0, 0}, {0, 0, 0}},
                    {counting({1, 2, 2, 1, 1}), w.reshaped({1, 2, 2, 1, 1})},
                    floats({1, 1, 2, 1, 1}, {3010, 4321})));
}

TEST(Evaluate, GroupedConvWithEpilogue) {
  const Conv op{{1}, {1}, {0}, {0}, 2, Activation{Activation::Kind::clip, 0, 800}.epilogue()};
  EXPECT_TRUE(gives(op,
                    {counting({2, 4, 1}), floats({2, 2, 1}, {1, 10, 100, 1}), floats({2}, {-30, 0.5}),
                     floats({2, 2, 1}, {1, 2, 3, 100})},
                    floats({2, 2, 1}, {0, 306.5, 38, 800})));
}

TEST(Evaluate, MatMul) {
  EXPECT_TRUE(gives(MatMul{}, {counting({2, 3}), counting({3, 2})}, floats({2, 2}, {22, 28, 49, 64})));
  EXPECT_TRUE(gives(MatMul{}, {counting({2, 1, 1, 2}), counting({3, 2, 1})},
                    floats({2, 3, 1, 1}, {5, 11, 17, 11, 25, 39})));
  EXPECT_TRUE(gives(MatMul{Activation{Activation::Kind::relu}.epilogue()},
                    {counting({2, 3}), counting({3, 2}), floats({2}, {-30, 1}), floats({2, 1}, {2, 3})},
                    floats({2, 2}, {0, 31, 22, 68})));
  EXPECT_TRUE(gives(MatMul{}, {counting({1, 0}), counting({0, 2}), counting({2})}, floats({1, 2}, {1, 2})));
  EXPECT_TRUE(
      gives(MatMul{}, {floats({1, 3}, {1e10, 1, -1e10}), floats({3, 1}, {1, 1, 1})}, floats({1, 1}, {1})));
  EXPECT_TRUE(gives(MatMul{}, {longs({1, 2}, {1LL << 60, -1}), longs({2, 1}, {2, 3})},
                    longs({1, 1}, {(1LL << 61) - 3})));
}

TEST(Evaluate, Attention) {
  // The scores are (0, ln 3) and (0, 2 ln 3), so the weights are (1, 3) / 4 and (1, 9) / 10.
  const Tensor q = counting({1, 1, 2, 1}), k = floats({1, 1, 2, 1}, {0, 1}),
               v = floats({1, 1, 2, 1}, {20, 40});
  const double scale = std::log(3.0);
  const auto rows = [](double first, double second) { return floats({1, 1, 2, 1}, {first, second}); };
  EXPECT_TRUE(gives(Attention{scale}, {q, k, v}, rows(35, 38)));
  EXPECT_TRUE(gives(Attention{scale, true}, {q, k, v}, rows(20, 38)));
  EXPECT_TRUE(gives(Attention{scale}, {q, k, v, floats({2}, {scale, 0})}, rows(30, 35)));
  EXPECT_TRUE(gives(Attention{scale}, {q, k, v, floats({2, 1}, {-FLT_MAX, 0})}, rows(30, 38)));
  const Tensor hidden = floats({2, 1}, {-INFINITY, 0});
  EXPECT_TRUE(gives(Attention{scale}, {q, k, v, hidden}, rows(NAN, 38)));
  EXPECT_TRUE(gives(Attention{scale, false, true}, {q, k, v, hidden}, rows(0, 38)));
}

TEST(Evaluate, Norm) {
  const Tensor x = floats({2, 2}, {1, 7, 4, -4});
  EXPECT_TRUE(gives(Norm{Norm::Kind::layer, 1, 0}, {x}, floats({2, 2}, {-1, 1, 1, -1})));
  EXPECT_TRUE(
      gives(Norm{Norm::Kind::rms, 1, 0}, {x, floats({2}, {1, 10})}, floats({2, 2}, {0.2, 14, 1, -10})));
  const std::vector<Tensor> both =
      evaluate(FusedNorm{{Norm::Kind::layer, 1, 16}, true}.op(),
               {floats({1, 2}, {1, 3}), floats({2}, {5, 10}), counting({2}), floats({1, 2}, {0, 4})});
  EXPECT_TRUE(matches(both[0], floats({1, 2}, {-2, 8})));
  EXPECT_TRUE(matches(both[1], floats({1, 2}, {1, 7})));
}

TEST(Evaluate, Softmax) {
  const Tensor x = floats({2, 2}, {0, 1000, std::log(3.0), -INFINITY});
  EXPECT_TRUE(gives(Softmax{0}, {x}, floats({2, 2}, {0.25, 1, 0.75, 0})));
  EXPECT_TRUE(gives(Softmax{1, true}, {x}, floats({2, 2}, {-1000, 0, 0, -INFINITY})));
}

TEST(Evaluate, Reduce) {
  using enum Reduce::Kind;
  EXPECT_TRUE(gives(Reduce{sum, {0, 2}}, {counting({2, 2, 2})}, floats({1, 2, 1}, {14, 22})));
  EXPECT_TRUE(gives(Reduce{mean, {0}}, {counting({2, 2})}, floats({1, 2}, {2, 3})));
  EXPECT_TRUE(gives(Reduce{prod, {1}}, {counting({2, 2})}, floats({2, 1}, {2, 12})));
  EXPECT_TRUE(gives(Reduce{sum, {}}, {floats({}, {4})}, floats({}, {4})));
  const Tensor x = floats({2, 4}, {5, 1, 5, 1, 1, NAN, 9, NAN});
  EXPECT_TRUE(gives(Reduce{max, {1}}, {x}, floats({2, 1}, {5, NAN})));
  EXPECT_TRUE(gives(Reduce{min, {1}}, {x}, floats({2, 1}, {1, NAN})));
  EXPECT_TRUE(gives(Reduce{arg_max, {1}}, {x}, longs({2, 1}, {0, 1})));
  EXPECT_TRUE(gives(Reduce{arg_min, {1}}, {x}, longs({2, 1}, {1, 1})));
  EXPECT_TRUE(gives(Reduce{mean, {0}}, {longs({2}, {-7, 2})}, longs({1}, {-2})));
  EXPECT_TRUE(gives(Reduce{max, {0}}, {longs({3}, {-1, INT64_MAX - 1, INT64_MAX})}, longs({1}, {INT64_MAX})));
  EXPECT_TRUE(gives(Reduce{arg_max, {0}}, {Tensor::of_integers(u64, {2}, {1, -1})}, longs({1}, {1})));
}

TEST(Evaluate, ReduceOfNothingGivesTheIdentity) {
  using enum Reduce::Kind;
  EXPECT_TRUE(gives(Reduce{sum, {1}}, {counting({2, 0})}, floats({2, 1}, {0, 0})));
  EXPECT_TRUE(gives(Reduce{prod, {0}}, {counting({0})}, floats({1}, {1})));
  EXPECT_TRUE(gives(Reduce{max, {0}}, {counting({0})}, floats({1}, {-INFINITY})));
  EXPECT_TRUE(gives(Reduce{min, {0}}, {longs({0}, {})}, longs({1}, {INT64_MAX})));
  EXPECT_TRUE(gives(Reduce{mean, {0}}, {longs({0}, {})}, longs({1}, {0})));
}

TEST(Evaluate, Pool) {
  using enum Pool::Kind;
  const Tensor x = counting({1, 1, 4});
  EXPECT_TRUE(gives(Pool{average, {3}, {2}, {1}, {1}, {1}}, {x}, floats({1, 1, 2}, {1.5, 3})));
  EXPECT_TRUE(gives(Pool{average, {3}, {2}, {1}, {1}, {1}, true, true}, {x}, floats({1, 1, 3}, {1, 3, 2})));
  // The third window would start in the padding.
  EXPECT_TRUE(gives(Pool{max, {2}, {2}, {1}, {0}, {1}, false, true}, {x}, floats({1, 1, 2}, {2, 4})));
  EXPECT_TRUE(gives(Pool{max, {2}, {1}, {2}, {1}, {0}}, {floats({1, 1, 4}, {-1, -2, NAN, -4})},
                    floats({1, 1, 3}, {-2, NAN, -2})));
  EXPECT_TRUE(gives(Pool{max, {2, 2}, {1, 2}, {1, 1}, {0, 0}, {0, 0}, false, true}, {counting({1, 2, 2, 3})},
                    floats({1, 2, 1, 2}, {5, 6, 11, 12})));
}

TEST(Evaluate, Resize) {
  using enum Resize::Mode;
  using enum Resize::Coordinates;
  using enum Resize::Rounding;
  const Tensor x = floats({2}, {0, 12});
  EXPECT_TRUE(
      gives(Resize{nearest, asymmetric, round_prefer_floor, {4}, {2}}, {x}, floats({4}, {0, 0, 12, 12})));
  EXPECT_TRUE(
      gives(Resize{nearest, asymmetric, round_prefer_ceil, {4}, {2}}, {x}, floats({4}, {0, 12, 12, 12})));
  EXPECT_TRUE(gives(Resize{nearest, half_pixel, floor, {4}, {2}}, {x}, floats({4}, {0, 0, 0, 12})));
  EXPECT_TRUE(gives(Resize{nearest, half_pixel, ceil, {4}, {2}}, {x}, floats({4}, {0, 12, 12, 12})));
  EXPECT_TRUE(gives(Resize{linear, half_pixel, floor, {4}, {2}}, {x}, floats({4}, {0, 3, 9, 12})));
  EXPECT_TRUE(gives(Resize{linear, align_corners, floor, {4}, {2}}, {x}, floats({4}, {0, 4, 8, 12})));
  EXPECT_TRUE(gives(Resize{linear, half_pixel, floor, {1}, {0.5}}, {x}, floats({1}, {6})));
  EXPECT_TRUE(gives(Resize{linear, pytorch_half_pixel, floor, {1}, {0.5}}, {x}, floats({1}, {0})));
  EXPECT_TRUE(gives(Resize{linear, asymmetric, floor, {1, 3}, {0.5, 1.5}}, {counting({2, 2})},
                    floats({1, 3}, {1, 5 / 3.0, 2})));
  EXPECT_TRUE(gives(Resize{linear, half_pixel_symmetric, floor, {2}, {0.6}}, {counting({4})},
                    floats({2}, {5 / 3.0, 10 / 3.0})));
  // Halfway between two elements, the cubic weights are (-3, 19, 19, -3) / 32.
  const Tensor ramp = floats({2}, {0, 32});
  EXPECT_TRUE(gives(Resize{cubic, asymmetric, floor, {4}, {2}}, {ramp}, floats({4}, {0, 16, 32, 35})));
  EXPECT_TRUE(
      gives(Resize{cubic, asymmetric, floor, {4}, {2}, -0.75, true}, {ramp}, floats({4}, {0, 16, 32, 38})));
}

TEST(Evaluate, ConcatAndPad) {
  EXPECT_TRUE(gives(Concat{1}, {counting({2, 2}), counting({2, 0}), floats({2, 1}, {8, 9}).converted(f16)},
                    floats({2, 3}, {1, 2, 8, 3, 4, 9})));
  using enum Pad::Mode;
  const Tensor x = counting({3});
  EXPECT_TRUE(
      gives(Pad{constant, {1, 0}, {0, 1}, 7}, {counting({1, 2})}, floats({2, 3}, {7, 7, 7, 1, 2, 7})));
  EXPECT_TRUE(gives(Pad{constant, {1}, {1}, 7}, {longs({0}, {})}, longs({2}, {7, 7})));
  EXPECT_TRUE(gives(Pad{edge, {2}, {1}}, {x}, floats({6}, {1, 1, 1, 2, 3, 3})));
  EXPECT_TRUE(gives(Pad{reflect, {4}, {1}}, {x}, floats({8}, {1, 2, 3, 2, 1, 2, 3, 2})));
  EXPECT_TRUE(gives(Pad{reflect, {1}, {1}}, {counting({1})}, floats({3}, {1, 1, 1})));
  EXPECT_TRUE(gives(Pad{wrap, {4}, {1}}, {x}, floats({8}, {3, 1, 2, 3, 1, 2, 3, 1})));
}

TEST(Evaluate, Gather) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(gives(Gather{0}, {x, longs({}, {1})}, floats({3}, {4, 5, 6})));
  EXPECT_TRUE(gives(Gather{1}, {x, longs({1, 3}, {-1, 3, 0})}, floats({2, 1, 3}, {3, NAN, 1, 6, NAN, 4})));
  EXPECT_TRUE(gives(Gather{0}, {longs({1}, {9}), longs({3}, {INT64_MIN, -2, -1})}, longs({3}, {0, 0, 9})));
  EXPECT_TRUE(gives(Gather{0, true}, {x, longs({2, 2}, {1, 0, 2, -1})}, floats({2, 2}, {4, 2, NAN, 5})));
}

TEST(Evaluate, Iota) {
  EXPECT_TRUE(gives(Iota{-1, 3}, {}, longs({3}, {-1, 0, 1})));
  EXPECT_TRUE(gives(Iota{5, 0}, {}, longs({0}, {})));
  EXPECT_EQ(evaluate_elements(Iota{10, 9}, {}, 0, {8, 0}), (std::vector<double>{18, 10}));
}

TEST(Evaluate, NonZero) {
  const Tensors found = evaluate(NonZero{}, {longs({2, 3}, {0, 1, 1, 0, 0, 0}).converted(DType::boolean)});
  EXPECT_TRUE(matches(found[NonZero::places], longs({2, 3}, {1, 2, 0, 0, 0, 0})));
  EXPECT_TRUE(matches(found[NonZero::counts], longs({2}, {2, 0})));
  EXPECT_TRUE(matches(evaluate(NonZero{}, {Tensor(DType::boolean, {2, 0})})[1], longs({2}, {0, 0})));
}

TEST(Evaluate, Suppress) {
  // The second box covers nine tenths of the first, and has its corners swapped.
  OptionalTensors inputs{floats({1, 4, 4}, {0, 0, 1, 1, 1, 1.1, 0, 0.1, 0, 5, 1, 6, 0, 9, 1, 10}),
                         floats({1, 2, 4}, {0.8, 0.9, 0.5, 0.1, 0.5, 0.5, 0.7, NAN}), longs({}, {9}),
                         floats({}, {0.5}), floats({}, {0.1})};
  EXPECT_TRUE(gives(Suppress{false, 3}, inputs, longs({1, 2, 3}, {1, 2, -1, 2, 0, -1})));
  EXPECT_TRUE(gives(Suppress{false, 1}, inputs, longs({1, 2, 1}, {1, 2})));
  inputs.emplace_back(longs({1, 2, 4}, {0, 1, 0, 0, 3, 3, 3, 3}));
  EXPECT_TRUE(gives(Suppress{false, 3}, inputs, longs({1, 2, 3}, {1, 0, 2, 2, 0, -1})));
  inputs[Suppress::most] = longs({}, {1});
  EXPECT_TRUE(gives(Suppress{false, 2}, inputs, longs({1, 2, 2}, {1, -1, 2, -1})));
  // As corners, these two would not overlap.
  inputs = {floats({1, 2, 4}, {4, 4, 4, 4, 4, 5, 4, 4}), floats({1, 1, 2}, {1, 2}), longs({}, {2}),
            floats({}, {0.5}), floats({}, {0})};
  EXPECT_TRUE(gives(Suppress{true, 2}, inputs, longs({1, 1, 2}, {1, -1})));
}

TEST(Evaluate, Det) {
  EXPECT_TRUE(
      gives(Det{}, {floats({3, 2, 2}, {1, 2, 3, 4, 0, 1, 1, 0, 0, 5, 0, 7})}, floats({3}, {-2, -1, 0})));
  EXPECT_TRUE(gives(Det{}, {floats({0, 0}, {})}, floats({}, {1})));
}

TEST(Evaluate, ScrambleIsSplitMix64) {
  // The generator's first result for the seed 0.
  EXPECT_TRUE(gives(Pointwise::apply(Fn::scramble, {DType::i64}),
                    {longs({2}, {0, static_cast<int64_t>(0x9e3779b97f4a7c15)})},
                    longs({2}, {0, static_cast<int64_t>(0xe220a8397b1dcdaf)})));
}

TEST(Evaluate, CumSum) {
  const Tensor x = counting({3, 2});
  EXPECT_TRUE(gives(CumSum{0}, {x}, floats({3, 2}, {1, 2, 4, 6, 9, 12})));
  EXPECT_TRUE(gives(CumSum{0, true, true}, {x}, floats({3, 2}, {8, 10, 5, 6, 0, 0})));
  EXPECT_TRUE(
      gives(CumSum{0, false, true}, {longs({2}, {1, 1LL << 60})}, longs({2}, {(1LL << 60) + 1, 1LL << 60})));
}

TEST(Evaluate, Views) {
  const Tensor x = counting({2, 3});
  EXPECT_TRUE(gives(Reshape{{3, 2}}, {x}, counting({3, 2})));
  EXPECT_TRUE(gives(Transpose{{1, 0}}, {x}, floats({3, 2}, {1, 4, 2, 5, 3, 6})));
  EXPECT_TRUE(gives(Slice{{1, 2}, {INT64_MAX, -2}, {1, 2}}, {x}, floats({1, 2}, {6, 4})));
  EXPECT_TRUE(gives(Slice{{2, 0}, {1, 1}, {0, 3}}, {x}, counting({0, 3})));
  EXPECT_TRUE(gives(Expand{{2, 2, 2}}, {counting({2, 1})}, floats({2, 2, 2}, {1, 1, 2, 2, 1, 1, 2, 2})));
}

TEST(Evaluate, TransposesEveryOrderAndElementSizeAcrossTiles) {
  const Shape shape{2, 35, 3, 33};
  for (const DType type : {u8, f16, f32, i64}) {
    const Tensor x = random_tensor(type, shape, 1);
    Shape order{0, 1, 2, 3};
    while (std::ranges::next_permutation(order).found) {
      const Tensor moved = evaluate(Transpose{order}, {x})[0];
      const Shape strides = permuted(row_major_strides(shape), order);
      for (int64_t i = 0; i < x.count(); i += 13) {
        int64_t source = 0;
        for (int64_t axis = 3, rest = i; axis >= 0; rest /= moved.shape()[axis--]) {
          source += rest % moved.shape()[axis] * strides[axis];
        }
        ASSERT_EQ(moved.real_at(i), x.real_at(source));
      }
    }
  }
}

TEST(Evaluate, RoundsOnlyToTheTypeAskedFor) {
  const Tensor x = Tensor::of_reals(f16, {2}, {60000, 60000});
  const Reduce sum{Reduce::Kind::sum, {0}};
  EXPECT_TRUE(gives(sum, {x}, Tensor::of_reals(f16, {1}, {INFINITY})));
  EXPECT_TRUE(matches(evaluate(sum, {x}, {f32})[0], floats({1}, {120000})));
}

TEST(Evaluate, ScattersAndGathersByLayout) {
  const auto check = [](const Layout& layout, int64_t first, const std::vector<double>& stored) {
    const Tensor x = counting({1, 4, 2}), memory = floats({8}, std::vector<double>(8));
    std::byte* address = memory.bytes().data() + first * sizeof(float);
    scatter_elements(x, address, layout);
    EXPECT_TRUE(matches(memory, floats({8}, stored)));
    EXPECT_TRUE(matches(gather_elements(address, {f32, x.shape()}, layout), x));
  };
  check(Layout::channels_last({1, 4, 2}), 0, {1, 3, 5, 7, 2, 4, 6, 8});
  check(Layout::blocked({1, 4, 2}, 2), 0, {1, 3, 2, 4, 5, 7, 6, 8});
  check({{0, -2, 1}}, 6, {7, 8, 5, 6, 3, 4, 1, 2});
}

TEST(Evaluate, AQuantisedConvolutionPadsWithItsZeroAndSaturates) {
  const auto one = [](DType type, double value) { return Tensor::of_reals(type, {1}, {value}); };
  const Conv conv{{1}, {1}, {1}, {1}, 1, Activation{Activation::Kind::relu}.epilogue(), {u8}};
  // Less their zero the inputs are 0, 5, 240 and -10, and the sums are 15, 730, 455 and 220.
  const OptionalTensors inputs{Tensor::of_integers(u8, {1, 1, 4}, {10, 15, 250, 0}),
                               Tensor::of_integers(i8, {1, 1, 3}, {1, 2, 3}),
                               one(f32, -10),
                               Tensor::of_integers(u8, {1, 1, 4}, {0, 200, 2, 3}),
                               one(f32, 0.5),
                               one(f32, 0.5),
                               one(f32, 7),
                               one(i32, 10)};
  EXPECT_EQ(evaluate(conv, inputs)[0].integers(), (std::vector<int64_t>{7, 255, 117, 58}));
}

TEST(EvaluateElements, AgreesWithEvaluateOnEveryCase) {
  for (const KernelCase& row :
       kernel_cases({.precisions = {Precision::fp32, Precision::bf16, Precision::int8}})) {
    const OptionalTensors inputs = row.make_inputs();
    const std::vector<Tensor> outputs = evaluate(row.problem.op, inputs);
    for (size_t i = 0; i < outputs.size(); ++i) {
      std::vector<int64_t> indices = whole_numbers(0, outputs[i].count() - 1)(i64, {20}, i).integers();
      indices.push_back(outputs[i].count() - 1);
      const std::vector<double> elements = evaluate_elements(row.problem.op, inputs, i, indices);
      ASSERT_EQ(elements.size(), indices.size());
      for (size_t j = 0; j < indices.size(); ++j) {
        const double whole = outputs[i].real_at(indices[j]);
        ASSERT_TRUE(elements[j] == whole || (std::isnan(elements[j]) && std::isnan(whole)))
            << row.name << " element " << indices[j] << ": " << elements[j] << ", not " << whole;
      }
    }
  }
}

TEST(EvaluateElements, NeverMakesTheWholeOutput) {
  constexpr int64_t side = 1 << 18;  // The output would take 256 GiB.
  const OptionalTensors inputs{counting({side, 1}), counting({1, side})};
  EXPECT_EQ(evaluate_elements(MatMul{}, inputs, 0, {2 * side + 4}), std::vector<double>{15});
  EXPECT_EQ(evaluate_elements(Pointwise::apply(Fn::add, {f32, f32}), inputs, 0, {2 * side + 4}),
            std::vector<double>{8});
}

}  // namespace
}  // namespace ridgeline::testing
