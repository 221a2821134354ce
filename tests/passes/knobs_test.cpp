#include <gtest/gtest.h>

#include <algorithm>
#include <functional>

#include "check.h"
#include "knobs/graph_knobs.h"

namespace ridgeline::test {
namespace {

Net on_input(const Shape& shape, const std::function<V(V)>& make) {
  Net net;
  net.output(make(net.input(shape)));
  return net;
}

Net transformer() {
  Net net;
  V x = net.op(Gather{0}, {net.weights({4, 16}, 1), net.input({2, 4}, DType::i64)});
  const V padding = net.input({2, 1, 1, 4}, DType::boolean);
  x = x + self_attention(spelled_layer_norm(x, 2), 2,
                         call(Fn::logical_and, {net.triangle(4, 1, 0, DType::boolean), padding}));
  x = x + self_attention(layer_norm(x), 2, padding);
  x = x + linear(spelled_gelu(reshape(linear(reshape(layer_norm(x), {8, 16}), 32), {2, 4, 32})), 16);
  net.output(linear(layer_norm(x), 5));
  return net;
}

Net biased_attention() {
  return on_input({2, 3, 4, 8}, [](V x) {
    const V scores = matmul(x, transpose(x, {0, 1, 3, 2}));
    // Written out for each item of the batch, as an exporter that folds constants leaves it.
    const V bias = x.net->weights({1, 3, 4, 4});
    return matmul(softmax(scores + x.net->op(Concat{0}, {bias, bias})), x);
  });
}

Net weakly_masked_attention() {
  return on_input({2, 4, 8}, [](V x) {
    return matmul(softmax(matmul(x, transpose(x, {0, 2, 1})) + x.net->triangle(4, 0, -1e4)), x);
  });
}

Net cnn() {
  return on_input({1, 3, 16, 16}, [](V x) {
    x = relu(conv(x, 8, {.stride = 2}) * x.net->weights({8, 1, 1}, 0.3, 1));
    x = conv(x.net->op(Pad{.begin = {0, 0, 1, 1}, .end = {0, 0, 1, 1}}, {x}), 8, {.pad = 0}) + x;
    x = conv(conv(x, 8, {.kernel = 2, .stride = 2, .pad = 0}), 8, {.kernel = 1});
    return mean(conv(x, 8, {.dilation = 4}), {2, 3});
  });
}

Net mobile_block() {
  return on_input({2, 8, 5, 5}, [](V x) {
    x = conv(conv(x, 16, {.kernel = 1}), 16, {.groups = 16});
    return conv(x * sigmoid(mean(x, {2, 3})), 8, {.kernel = 1});
  });
}

Net patches() {
  return on_input({1, 3, 8, 8}, [](V x) { return conv(x, 8, {.kernel = 4, .stride = 4, .pad = 0}); });
}

Net chain() {
  return on_input({4, 8}, [](V x) {
    V y = call(Fn::tanh, {x * (mean(x, {1}) + 1.0)}) * 1.0;
    x.net->output(y);
    for (int i = 0; i < 30; ++i) y = call(Fn::sin, {y + 0.5});
    return y * sigmoid(mean(x, {0}));
  });
}

Net joined() {
  return on_input({1, 8, 4, 4}, [](V x) { return conv(x.net->op(Concat{1}, {x, x}), 8); });
}

Net step_of_decoding() {
  return on_input({1, 2, 1, 8}, [](V x) {
    const auto appended = [&] { return x.net->op(Concat{2}, {x.net->input({1, 2, 5, 8}), x}); };
    return matmul(softmax(matmul(x, transpose(appended(), {0, 1, 3, 2}))), appended());
  });
}

template <FusionNet make>
Net fusion_net() {
  Net net;
  make(net, 1, 2);
  return net;
}

struct Case {
  const Knob* knob;
  Net (*make)();
  /// Set in both routes.
  std::string common;
  /// Values that mean the default here.
  std::vector<std::string> same;
  DeviceInfo (*device)() = gpu;
};

const std::string with_fp16 = "-precision=fp16";

const std::vector<Case> cases{
    {&knobs::precision, transformer, "", {"int8", "fp8"}},  // They need scales: see quantise_test.cpp.
    {&knobs::gelu, transformer},
    {&knobs::weak_masks, weakly_masked_attention},
    {&knobs::narrow_activations, transformer, with_fp16},
    {&knobs::narrow_residuals, transformer, with_fp16},
    {&knobs::narrow_tables, transformer, with_fp16},
    {&knobs::simplify, chain},
    {&knobs::share_duplicates, [] { return on_input({4}, [](V x) { return softmax(x) * softmax(x); }); }},
    {&knobs::fold_pads, cnn},
    {&knobs::recognise_activations, transformer},
    {&knobs::recognise_norms, transformer},
    {&knobs::fuse_attention, transformer},
    {&knobs::causal_masks, transformer},
    {&knobs::shrink_masks, biased_attention},
    {&knobs::fuse_attention_inputs, step_of_decoding},
    {&knobs::fold_scales, cnn},
    {&knobs::fuse_bias, transformer},
    {&knobs::fuse_conv_residual, cnn},
    {&knobs::fuse_conv_activation, cnn},
    {&knobs::fuse_matmul_activation, transformer},
    {&knobs::residual_into, transformer, "", {"norm"}},
    {&knobs::residual_into, transformer, "", {"matmul"}, cpu},
    {&knobs::fuse_through_views, transformer},
    {&knobs::merge_matmuls, transformer},
    {&knobs::fuse_pointwise, chain},
    {&knobs::pointwise_limit, chain},
    {&knobs::pointwise_recompute, chain},
    {&knobs::pointwise_multi_output, chain},
    {&knobs::inline_scalars, chain},
    {&knobs::fuse_programs,
     [] { return on_input({4, 8}, [](V x) { return call(Fn::softplus, {linear(x, 8)}); }); },
     "",
     {"on"}},
    {&knobs::fuse_readers, fusion_net<swiglu>, "", {}, fusing_gpu},
    {&knobs::fuse_loops, fusion_net<modulated_norm>, "", {}, fusing_gpu},
    {&knobs::fuse_prologues, fusion_net<swiglu>, "", {}, fusing_gpu},
    {&knobs::fuse_stem, fusion_net<pooled_stem>, "-precision=fp16", {}, fusing_gpu},
    {&knobs::fuse_chains, fusion_net<feed_forward>, "-precision=fp16", {"off"}, fusing_gpu},
    {&knobs::share_launches, fusion_net<normalised_heads>, "", {}, fusing_gpu},
    {&knobs::fuse_expansion, mobile_block, "", {}, cpu},
    {&knobs::fuse_means, mobile_block, "", {}, cpu},
    {&knobs::fuse_gate, mobile_block, "", {}, cpu},
    {&knobs::trim_taps, cnn},
    {&knobs::conv_layout, cnn, "", {}, cpu},
    {&knobs::views, transformer},
    {&knobs::concat_views,
     [] {
       return on_input({1, 8, 4, 4}, [](V x) {
         return conv(x.net->op(Concat{1}, {max_pool(conv(x, 8)), relu(max_pool(conv(x, 4)))}), 8);
       });
     }},
    {&knobs::fuse_gathers,
     [] {
       return on_input({6, 8}, [](V table) {
         const auto term = [&] {
           return table.net->op(Gather{0}, {table, table.net->input({5, 3}, DType::i64)}) *
                  table.net->input({5, 1, 1});
         };
         return table.net->op(Reduce{Reduce::Kind::sum, {1}}, {term() + term() + term()});
       });
     },
     "",
     {},
     cpu},
    {&knobs::fuse_means, mobile_block},
    {&knobs::write_layout, joined},
    {&knobs::attention_operands, transformer},
    {&knobs::patch_conv, cnn, "", {"conv"}},
    {&knobs::patch_conv, patches, "", {"matmul"}},
    {&knobs::conv_1x1, cnn},
    {&knobs::merge_groups,
     [] { return on_input({1, 16, 4, 4}, [](V x) { return conv(x, 16, {.groups = 4}); }); }, with_fp16},
    {&knobs::reorder_projections,
     [] {
       return on_input({1, 4, 3, 3}, [](V x) { return conv(conv(x, 8, {.kernel = 1}), 4, {.kernel = 1}); });
     }},
    {&knobs::merge_branches,
     [] { return on_input({1, 4, 3, 3}, [](V x) { return conv(x, 8) + conv(x, 8, {.kernel = 1}); }); }},
    {&knobs::multiply_experts,
     [] {
       return on_input({4, 1, 8}, [](V x) {
         return matmul(x, x.net->op(Gather{0}, {x.net->weights({4, 8, 6}), x.net->input({4}, DType::i64)}));
       });
     }},
    {&knobs::fold_upsampling,
     [] { return on_input({1, 4, 3, 3}, [](V x) { return conv(repeated(x, {2, 2}), 4); }); },
     "",
     {"off"}},
    {&knobs::stem, cnn, with_fp16, {"space_to_depth"}},
    {&knobs::pad_outputs, transformer, with_fp16},
};

/// The kernels: each layer's operator, precision and operands, without names or ids.
std::string kernels_of(const Graph& graph) {
  std::string text = layers_of(graph);
  for (const Node& node : graph.nodes) {
    if (is_view(node.op)) continue;
    text += name_of(node.precision);
    for (const auto* ids : {&node.inputs, &node.outputs}) {
      for (const ValueId id : *ids) {
        if (id == no_value) continue;
        text += std::string(name_of(graph[id].type)) + shape_text(graph[id].shape) +
                shape_text(graph[id].layout.strides);
      }
    }
  }
  return text;
}

TEST(Knobs, EachHasACase) {
  const Knob* in_test_plugins_py = &knobs::plugin_kernels;
#define RIDGELINE_KNOB(name, ...)                                         \
  EXPECT_TRUE(std::ranges::count(cases, &knobs::name, &Case::knob) > 0 || \
              &knobs::name == in_test_plugins_py)                         \
      << #name;
#include "fusion_nets.h"
#include "knobs/graph.def"
#undef RIDGELINE_KNOB
}

TEST(Knobs, EachValueChangesTheKernelsAndKeepsTheMeaning) {
  for (const Case& entry : cases) {
    const Net net = entry.make();
    const auto kernels = [&](const std::string& setting) {
      return kernels_of(
          lowered(net, entry.common + " -" + std::string(entry.knob->name) + setting, entry.device()).graph);
    };
    const std::string usual = kernels("=" + std::string(entry.knob->default_value));
    for (const std::string& value : entry.knob->values()) {
      if (value == entry.knob->default_value) continue;
      SCOPED_TRACE(std::string(entry.knob->name) + "=" + value);
      const std::string changed = kernels("=" + value);
      EXPECT_EQ(changed == usual, std::ranges::count(entry.same, value) > 0);
      EXPECT_TRUE(kernels("@no_such_layer=" + value) == usual);
      if (entry.knob != &knobs::precision) {
        EXPECT_TRUE(kernels("@*=" + value) == changed);
      }
    }
  }
}

TEST(Knobs, ThoseOfTheGpuLeaveTheCpuAlone) {
  DeviceInfo device = cpu();
  device.precisions.push_back(Precision::bf16);
  for (const Case& entry : cases) {
    if (entry.knob->acts_on(DeviceKind::cpu)) continue;
    const Net net = entry.make();
    for (const std::string& value : entry.knob->values()) {
      EXPECT_EQ(
          graph_text(
              lowered(net, "-precision=bf16 -" + std::string(entry.knob->name) + "=" + value, device).graph),
          graph_text(lowered(net, "-precision=bf16", device).graph));
    }
  }
}

TEST(Knobs, AGlobActsOnItsLayerAlone) {
  const Net net = on_input({1, 8, 4, 4}, [](V x) { return relu(conv(relu(conv(x, 8)), 8)); });
  EXPECT_EQ(layers(net, "-conv_layout=row_major -fuse_conv_activation@conv1=off"),
            "conv+bias pointwise(relu) conv+bias+relu");
  EXPECT_EQ(layers(net, "-conv_layout@conv2=row_major"), "copy conv+bias+relu copy conv+bias+relu");
}

}  // namespace
}  // namespace ridgeline::test
