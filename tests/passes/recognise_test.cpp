#include <gtest/gtest.h>

#include <cmath>
#include <functional>
#include <numeric>

#include "check.h"

namespace ridgeline::test {
namespace {

V erf(V x) { return call(Fn::erf, {x}); }
V tanh(V x) { return call(Fn::tanh, {x}); }
V sqrt(V x) { return call(Fn::sqrt, {x}); }
V pow(V x, double exponent) { return call(Fn::pow, {x, exponent}); }

using Make = std::function<V(V)>;

void expect_all(const std::vector<Make>& forms, const std::string& wanted) {
  for (size_t i = 0; i < forms.size(); ++i) EXPECT_EQ(layers({3, 8}, forms[i]), wanted) << "form " << i;
}

void expect_none(const std::vector<Make>& forms, const std::string& word) {
  for (size_t i = 0; i < forms.size(); ++i)
    EXPECT_EQ(layers({8, 8}, forms[i]).find(word), std::string::npos) << "form " << i;
}

TEST(Activations, GeluInAnySpelling) {
  expect_all({spelled_gelu, [](V x) { return (0.5 * x) * (1.0 + erf(x * 0.70710678)); },
              [](V x) { return ((erf(x / 1.41421356) + 1.0) / 2.0) * x; },
              [](V x) { return x * (0.5 + 0.5 * erf(0.70710678 * x)); }},
             "pointwise(gelu)");
  expect_all({[](V x) { return (x * 0.5) * (tanh((x + pow(x, 3) * 0.044715) * 0.79788456) + 1.0); },
              [](V x) { return 0.5 * x * (1.0 + tanh(0.79788456 * x * (1.0 + 0.044715 * x * x))); },
              [](V x) { return x * (0.5 * (1.0 + tanh(x * (x * x * 0.03567741 + 0.79788456)))); }},
             "pointwise(gelu_tanh)");
}

TEST(Activations, GeluWithConstantsRoundedToHalf) {
  Net net(DType::f16);
  EXPECT_EQ(layers(net.output(spelled_gelu(net.input({8})))), "pointwise(gelu)");
}

TEST(Activations, NearlyGelu) {
  expect_none({[](V x) { return x * (erf(x / 1.41) + 1.0) * 0.5; },
               [](V x) { return x * (erf(x / 1.41421356) - 1.0) * 0.5; },
               [](V x) { return x * (erf(x / 1.41421356) + 1.0); },
               [](V x) { return relu(x) * (erf(x / 1.41421356) + 1.0) * 0.5; },
               [](V x) { return x * 0.5 * (tanh((x + pow(x, 2) * 0.044715) * 0.79788456) + 1.0); },
               [](V x) {
                 const V gate = erf(x / 1.41421356);
                 x.net->output(gate);
                 return x * (gate + 1.0) * 0.5;
               }},
              "gelu");
}

TEST(Activations, SiluAndTheHardOnes) {
  expect_all({[](V x) { return x * sigmoid(x); }, [](V x) { return sigmoid(x) * x; }}, "pointwise(silu)");
  expect_all(
      {[](V x) { return x * clip(x + 3.0, 0, 6) / 6.0; }, [](V x) { return (clip(3.0 + x, 0, 6) / 6.0) * x; },
       [](V x) { return x * call(Fn::hard_sigmoid, {x, 1.0 / 6, 0.5}); }},
      "pointwise(hard_swish)");
  expect_all({[](V x) { return clip(x + 3.0, 0, 6) * (1.0 / 6); }}, "pointwise(hard_sigmoid)");
  expect_none({[](V x) { return x * sigmoid(x * 1.702); }}, "silu");
  expect_none(
      {[](V x) { return x * call(Fn::hard_sigmoid, {x, 0.2, 0.5}); },
       [](V x) { return x * clip(x + 3.0, 0, 5) / 6.0; }, [](V x) { return x * relu(x + 3.0) / 6.0; }},
      "swish");
}

TEST(Norms, InAnySpelling) {
  expect_all({[](V x) { return spelled_layer_norm(x, 1); },
              [](V x) {
                return pow(1e-5 + mean((x - mean(x, {1})) * (x - mean(x, {1})), {1}), -0.5) *
                       (x - mean(x, {1}));
              },
              [](V x) {
                const V centred = x - sum(x, {1}) / 8.0;
                return centred / pow(sum(centred * centred, {1}) * 0.125 + 1e-3, 0.5);
              }},
             "norm");
  expect_all({[](V x) { return x.net->weights({8}) * (x * (1.0 / sqrt(mean(pow(x, 2), {1}) + 1e-6))); },
              [](V x) { return x / sqrt(mean(x * x, {0, 1})); }},
             "rms_norm");
}

TEST(Norms, OverChannelsCostNoCopyBetweenConvolutions) {
  EXPECT_EQ(layers({2, 8, 4, 4}, [](V x) { return conv(spelled_layer_norm(conv(x, 8), 1), 8); }),
            "copy conv+bias norm conv+bias copy");
}

TEST(Norms, LoseTheCastsOfAHalfModel) {
  Net net(DType::f16);
  const V x = cast(net.input({3, 8}), DType::f32);
  net.output(net.weights({8}) * cast(x * (1.0 / sqrt(mean(pow(x, 2), {1}) + 1e-6)), DType::f16));
  EXPECT_EQ(layers(net), "rms_norm");
}

TEST(Norms, NearMisses) {
  expect_none({[](V x) { return x / (sqrt(mean(x * x, {1})) + 1e-2); },
               [](V x) { return x / sqrt(sum(x * x, {1}) / 7.0 + 1e-5); },
               [](V x) { return relu(x) / sqrt(mean(x * x, {1}) + 1e-5); },
               [](V x) {
                 const V variance = mean(x * x, {1});
                 x.net->output(variance);
                 return x / sqrt(variance + 1e-5);
               }},
              "norm");
  const auto other_axis = [](V x) {
    const V centred = x - mean(x, {0});
    return centred / sqrt(mean(centred * centred, {1}) + 1e-5);
  };
  EXPECT_EQ(layers({8, 8}, other_axis), "reduce pointwise(sub) rms_norm");
}

/// Attention over inputs of `shape`, with `middle` between the first matmul and the second.
Net attention(const Make& middle, const Shape& shape = {2, 3, 4, 8}) {
  Net net;
  Shape order(shape.size());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.back(), order[order.size() - 2]);
  const V q = net.input(shape);
  const V weights = middle(matmul(q, transpose(net.input(shape), order)));
  net.output(matmul(weights, net.input(shape)));
  return net;
}

V where(V condition, Term yes, Term no) { return call(Fn::select, {condition, yes, no}); }
V padding(V scores) { return scores.net->input({2, 1, 1, 4}, DType::boolean); }
V causal(V scores) { return scores.net->triangle(4, 1, 0, DType::boolean); }

Shape mask_shape(const Net& net) {
  const Graph graph = lowered(net).graph;
  return graph[layer(graph, "softmax1").inputs.at(Attention::mask)].shape;
}

TEST(Attention, OfAnyRank) {
  for (const Shape& shape : std::vector<Shape>{{4, 8}, {3, 4, 8}, {2, 3, 4, 8}, {2, 2, 3, 4, 8}}) {
    EXPECT_EQ(layers(attention([](V s) { return softmax(s / 2.8); }, shape)), "attention");
    EXPECT_EQ(layers(attention([](V s) { return softmax(s + s.net->weights({4, 4})); }, shape)),
              "attention+mask");
  }
  EXPECT_EQ(layers(attention([](V s) { return softmax(s + s.net->weights({2, 1, 4, 4})); }, {2, 2, 3, 4, 8})),
            "attention+mask");
}

TEST(Attention, IsLeftAsMatmulsIfItsHeadsAreTooWide) {
  EXPECT_EQ(layers(attention([](V s) { return softmax(s); }, {2, 4, 512})), "attention");
  EXPECT_EQ(layers(attention([](V s) { return softmax(s); }, {2, 4, 520})), "matmul softmax matmul");
}

TEST(Attention, WithMasksAddedOrSelected) {
  EXPECT_EQ(layers(attention([](V s) { return softmax(where(padding(s), s * 0.3, -1e9)); })),
            "pointwise(select) attention+mask");
  EXPECT_EQ(layers(attention([](V s) { return softmax(where(padding(s), -HUGE_VAL, s)); })),
            "pointwise(select) attention+mask");
  EXPECT_EQ(layers(attention([](V s) { return softmax((s.net->input({4, 4}) + s) * 0.3); })),
            "attention+mask");
  EXPECT_EQ(
      layers(attention([](V s) { return softmax(where(padding(s), s + s.net->weights({3, 4, 4}), -3e38)); })),
      "attention+mask");
  const auto flattened = [](V s) {
    return softmax(reshape(reshape(s, {2, 3, 4, 4}) + s.net->input({2, 1, 1, 4}), {6, 4, 4}));
  };
  EXPECT_EQ(layers(attention(flattened, {6, 4, 8})), "attention+mask");
}

TEST(Attention, WithKeysSharedByTheHeads) {
  Net net;
  const V shared = net.input({2, 1, 4, 8});
  net.output(matmul(softmax(matmul(net.input({2, 3, 5, 8}), transpose(shared, {0, 1, 3, 2}))), shared));
  EXPECT_EQ(layers(net), "attention");
}

Net with_shared_heads(int64_t key_heads, int64_t value_heads) {
  Net net;
  const auto repeated = [&](int64_t count) {
    return reshape(
        expand(reshape(net.input({2, count, 5, 8}), {2, count, 1, 5, 8}), {2, count, 6 / count, 5, 8}),
        {2, 6, 5, 8});
  };
  const V weights = softmax(matmul(net.input({2, 6, 3, 8}), transpose(repeated(key_heads), {0, 1, 3, 2})));
  net.output(matmul(weights, repeated(value_heads)));
  return net;
}

TEST(Attention, ReadsGroupedHeadsWithoutCopies) {
  for (const DeviceInfo& device : {cpu(), gpu()}) {
    EXPECT_EQ(layers(with_shared_heads(2, 2), "", device), "attention");
    EXPECT_EQ(layers(with_shared_heads(2, 3), "", device), "copy copy attention");
  }
}

TEST(Attention, WithMasksOverOtherBatchDimensions) {
  const auto slopes_then_padding = [](V s) {
    const V biased = reshape(s + s.net->input({6, 1, 4}), {2, 3, 4, 4});
    return reshape(softmax(biased + s.net->input({2, 1, 1, 4})), {6, 4, 4});
  };
  EXPECT_EQ(layers(attention(slopes_then_padding, {6, 4, 8})), "pointwise(add) attention+mask");
  const auto shifted_windows = [](V s) {
    const V biased = reshape(s + s.net->weights({1, 3, 4, 4}), {5, 2, 3, 4, 4});
    return softmax(reshape(biased + s.net->weights({1, 2, 1, 4, 4}), s.shape()));
  };
  const Net windows = attention(shifted_windows, {10, 3, 4, 8});
  EXPECT_EQ(layers(windows), "attention+mask");
  EXPECT_EQ(mask_shape(windows), (Shape{2, 3, 4, 4}));
  const auto tiled = [](V s) {
    const V own = s.net->weights({2, 3, 4, 4});
    return softmax(s + s.net->op(Concat{0}, {own, own, own}));
  };
  EXPECT_EQ(mask_shape(attention(tiled, {6, 3, 4, 8})), (Shape{2, 3, 4, 4}));
}

TEST(Attention, WithCappedScores) {
  EXPECT_EQ(layers(attention(
                [](V s) { return softmax(tanh(s * 0.3 / 2.0) * 2.0 + s.net->triangle(4, 0, -3e38)); })),
            "attention+causal+cap");
}

TEST(Attention, FindsWindowsAfterACache) {
  const auto windowed = [](int64_t keys, int64_t behind, int64_t ahead) {
    Net net;
    std::vector<double> mask;
    for (int64_t i = 0; i < 4 * keys; ++i) {
      const int64_t distance = i % keys - (i / keys + keys - 4);
      mask.push_back(distance >= -behind && distance <= ahead ? 0 : -3e38);
    }
    const V cache = net.input({2, keys, 8});
    const V scores = matmul(net.input({2, 4, 8}), transpose(cache, {0, 2, 1}));
    net.output(matmul(softmax(scores + net.constant({4, keys}, mask)), cache));
    return layers(net);
  };
  EXPECT_EQ(windowed(4, 1, 1), "attention+window");
  EXPECT_EQ(windowed(9, 100, 0), "attention+causal");
  EXPECT_EQ(windowed(9, 2, 0), "attention+causal+window");
  // Its first rows hide every key, and so attend to all.
  EXPECT_EQ(windowed(2, 100, 0), "attention+mask");
}

TEST(Attention, ComputesABiasFromTermsForRowsAndColumns) {
  const Net net = attention(
      [](V s) {
        return softmax(s +
                       reshape(s.net->input({6, 8, 16, 8, 1}) + s.net->input({6, 8, 16, 1, 16}), s.shape()));
      },
      {2, 3, 128, 8});
  EXPECT_EQ(layers(net), "attention+mask");
  EXPECT_EQ(mask_shape(net), (Shape{2, 3, 128, 8, 1}));
  EXPECT_EQ(layers(net, "", cpu()), "pointwise(add) attention+mask");
}

TEST(Attention, ReadsACacheAndNewKeysWhereTheyLie) {
  const auto step = [](bool returns_cache) {
    Net net;
    const auto appended = [&] {
      return net.op(Concat{2}, {net.input({1, 2, 9, 8}), net.input({1, 2, 1, 8})});
    };
    const V keys = appended();
    net.output(matmul(softmax(matmul(net.input({1, 2, 1, 8}), transpose(keys, {0, 1, 3, 2}))), appended()));
    if (returns_cache) net.output(keys);
    return layers(net, "-share_launches=off");
  };
  EXPECT_EQ(step(false), "attention");
  EXPECT_EQ(step(true), "concat concat attention");
}

TEST(Attention, FindsCausalMasks) {
  EXPECT_EQ(layers(attention([](V s) { return softmax(where(causal(s), s, -1e9)); })), "attention+causal");
  EXPECT_EQ(layers(attention([](V s) { return softmax(s + s.net->triangle(4, 0, -3e38)); })),
            "attention+causal");
  const auto both = [](double fill) {
    return attention(
        [=](V s) { return softmax(s + where(call(Fn::logical_and, {causal(s), padding(s)}), 0.0, fill)); });
  };
  EXPECT_EQ(layers(both(-HUGE_VAL)), "pointwise(select) attention+causal+mask");
  EXPECT_EQ(mask_shape(both(-HUGE_VAL)), (Shape{2, 1, 1, 4}));
  // With a finite fill, a row that is all padding attends to every key, later ones too.
  EXPECT_EQ(layers(both(-3e38)), "pointwise(logical_and,select) attention+mask");
  EXPECT_EQ(layers(attention([](V s) { return softmax(s + s.net->triangle(4, 0, -3)); })), "attention+mask");
  EXPECT_EQ(layers(attention([](V s) { return softmax(where(causal(s), -1e9, s)); })), "attention+mask");
}

TEST(Attention, AMaskThatScoresCanOutweighHidesOnlyOnRequest) {
  const auto added = [](double scale) {
    return attention([=](V s) { return softmax(s * scale + s.net->triangle(4, 0, -1e4)); });
  };
  const auto selected = [](double scale) {
    return attention([=](V s) { return softmax(where(causal(s), s * scale, -1e4)); });
  };
  EXPECT_EQ(layers(added(0x1p17)), "attention+mask");
  EXPECT_EQ(layers(selected(0x1p17)), "matmul pointwise(mul,select) softmax matmul");
  EXPECT_EQ(layers(added(0.5), "-weak_masks=hide"), "attention+causal");
  EXPECT_EQ(layers(selected(0.5), "-weak_masks=hide"), "attention+causal");
}

TEST(Attention, TheLowestFp16HidesInAnFp16Model) {
  for (const DType type : {DType::f16, DType::f32}) {
    Net net(type);
    const V x = net.input({2, 4, 8});
    net.output(matmul(softmax(matmul(x, transpose(x, {0, 2, 1})) + net.triangle(4, 0, -65504)), x));
    EXPECT_EQ(layers(net), type == DType::f16 ? "attention+causal" : "attention+mask");
  }
}

TEST(Attention, KeepsMasksSmall) {
  EXPECT_EQ(
      mask_shape(attention([](V s) { return softmax(s + expand(where(padding(s), 0.0, -1e9), s.shape())); })),
      (Shape{2, 1, 1, 4}));
  EXPECT_EQ(
      mask_shape(attention([](V s) { return softmax(s + expand(s.net->weights({3, 1, 4}), s.shape())); })),
      (Shape{1, 3, 1, 4}));
  EXPECT_EQ(layers(attention([](V s) { return softmax(s + s.net->weights({2, 1, 4, 4}, 0)); })), "attention");
}

TEST(Attention, NearMisses) {
  const std::vector<Make> middles{
      [](V s) { return s.net->op(Softmax{2}, {s}); },
      [](V s) { return s.net->op(Softmax{3, true}, {s}); },
      [](V s) { return softmax(tanh(tanh(s))); },
      [](V s) { return softmax(tanh(s + s.net->weights({4}))); },
      [](V s) { return softmax(s * s.net->weights({4})); },
      [](V s) { return softmax(s) * s.net->weights({4}); },
      [](V s) { return softmax(where(padding(s), s, -2.0)); },
      [](V s) { return softmax(where(causal(s), s, -1e4) + where(padding(s), 0.0, -1e4)); },
      [](V s) { return where(call(Fn::is_nan, {softmax(s)}), 1.0, softmax(s)); },
      [](V s) { return s.net->output(s), softmax(s); },
      [](V s) { return s.net->output(softmax(s)), softmax(s); }};
  for (size_t i = 0; i < middles.size(); ++i) {
    EXPECT_EQ(layers(attention(middles[i])).find("attention"), std::string::npos) << "form " << i;
  }
}

TEST(Attention, IsNotTwoLinearLayersAroundASoftmax) {
  EXPECT_EQ(layers({2, 4, 8}, [](V x) { return linear(softmax(linear(x, 8)), 8); }),
            "matmul+bias softmax matmul+bias");
}

TEST(Transformer, ALayerIsSevenKernelsAndTheMaskIsShared) {
  Net net;
  V x = layer_norm(net.input({2, 5, 16}));
  const V keep = reshape(cast(net.input({2, 5}, DType::i64), DType::boolean), {2, 1, 1, 5});
  for (int i = 0; i < 2; ++i) {
    x = spelled_layer_norm(self_attention(x, 2, keep) + x, 2);
    x = layer_norm(linear(spelled_gelu(linear(x, 32)), 16) + x);
  }
  net.output(x);
  const std::string rest =
      "attention+mask matmul+bias norm+residual matmul+bias+gelu matmul+bias norm+residual";
  for (const std::string precision : {"fp32", "tf32", "fp16", "bf16"}) {
    EXPECT_EQ(layers(net, "-precision=" + precision),
              "norm matmul+bias pointwise(cast,select) " + rest + " matmul+bias " + rest);
  }
}

}  // namespace
}  // namespace ridgeline::test
