#include "builder/specimens.h"

#include <algorithm>
#include <cmath>

#include "builder/composer.h"
#include "heuristic/traits.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "passes/fuse_loops.h"
#include "passes/pipeline.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

using Kind = Activation::Kind;

/// The longest roofline of a specimen's layer. Larger ones rank as these do, and take longer to measure.
double longest_ms(const DeviceInfo& device) { return device.kind == DeviceKind::cuda ? 0.12 : 3; }

ValueId bottleneck(Composer& c) {
  const int64_t middle = c.width(32, 600), stride = c.any({1, 1, 2});
  const ValueId x = c.image(middle * c.any({2, 4}));
  const ValueId first = c.conv(x, middle, {}, Kind::relu);
  const ValueId second =
      c.conv(first, middle, {3, stride, c.any({1, 1, 1, 1, 2, 6}), c.any({1, 1, 1, 1, 8})}, c.activation());
  const int64_t outputs = c.shape(x)[1] * stride;
  return c.conv(second, outputs, {}, Kind::relu,
                stride == 1 ? x : c.conv(x, outputs, {1, stride}, Kind::none));
}

ValueId plain_block(Composer& c) {
  const int64_t channels = c.width(16, 600), stride = c.any({1, 1, 2});
  const ValueId first = c.conv(c.image(channels), c.chance(70) ? channels * stride : c.width(16, 600),
                               {c.any({3, 3, 3, 3, 5}), stride}, c.activation());
  const ValueId second =
      c.conv(first, c.shape(first)[1], {3}, c.activation(), c.chance(50) ? first : no_value);
  return c.chance(50) ? c.pool(second) : c.op(Reduce{Reduce::Kind::mean, {2, 3}}, {second});
}

ValueId mobile_block(Composer& c) {
  const int64_t channels = c.width(16, 256), wide = channels * c.any({2, 3, 4, 6, 6}),
                stride = c.any({1, 1, 2});
  const ValueId x = c.image(channels);
  ValueId y =
      c.conv(c.conv(x, wide, {}, c.activation()), wide,
             {c.any({3, 3, 5, 7}), stride, stride == 1 ? c.any({1, 1, 1, 2}) : 1, wide}, c.activation());
  if (c.chance(50)) {
    const ValueId squeezed = c.conv(c.op(Reduce{Reduce::Kind::mean, {2, 3}}, {y}),
                                    c.size(4, static_cast<double>(wide) / 4), {}, Kind::relu);
    y = c.apply(Fn::mul, {y, c.conv(squeezed, wide, {}, Kind::sigmoid)});
  }
  return c.conv(y, channels * stride, {}, Kind::none, stride == 1 ? x : no_value);
}

/// Depthwise layers have tactics of their own, and other specimens bring too few of them to learn from.
ValueId depthwise_stack(Composer& c) {
  const int64_t channels = c.width(16, 1536);
  ValueId y = c.image(channels, channels > 256 ? 64 : 260);
  for (int layer = 0; layer < 3; ++layer) {
    const int64_t stride = c.chance(30) && c.shape(y)[2] > 8 ? 2 : 1;
    y = c.conv(y, channels, {c.any({3, 3, 5, 5, 7}), stride, stride == 1 ? c.any({1, 1, 1, 2}) : 1, channels},
               c.chance(25) ? Kind::none : c.activation());
    if (c.chance(40))
      c.graph.outputs.push_back({std::to_string(layer), c.op(Reduce{Reduce::Kind::mean, {2, 3}}, {y})});
  }
  return y;
}

ValueId stem(Composer& c) {
  const int64_t side = 32 * c.size(3, 20);
  const ValueId x = c.pool(
      c.conv(c.input({c.batch(), 3, side, side}), c.width(16, 96), {c.any({3, 3, 7}), 2}, c.activation()));
  return c.conv(x, c.shape(x)[1], {c.any({3, 7}), 1, 1, c.shape(x)[1]}, c.any({Kind::none, Kind::relu}));
}

ValueId attention_block(Composer& c) {
  const int64_t head = c.any({32, 64, 64, 64, 80, 128}), heads = c.size(2, 16);
  const ValueId x = c.tokens(head * heads), normed = c.norm(x);
  const Shape shape = c.shape(x);
  const auto split = [&](ValueId rows) {
    return c.op(Transpose{{0, 2, 1, 3}}, {c.op(Reshape{{shape[0], c.shape(rows)[1], heads, head}}, {rows})});
  };
  // Some attend to a longer memory, as a decoder does.
  const ValueId memory = c.chance(25) ? c.input({shape[0], c.size(32, 1500), shape[2]}) : no_value;
  const auto recalled = [&] { return split(memory != no_value ? memory : c.linear(normed, shape[2])); };
  std::vector<ValueId> inputs{split(c.linear(normed, shape[2])), recalled(), recalled()};
  const bool masked = c.chance(35);
  if (masked) inputs.push_back(c.input({shape[0], 1, 1, c.shape(inputs[1])[2]}));
  const ValueId mixed =
      c.op(Attention{1 / std::sqrt(static_cast<double>(head)), !masked && memory == no_value && c.chance(40)},
           inputs);
  return c.norm(c.apply(
      Fn::add, {c.linear(c.op(Reshape{shape}, {c.op(Transpose{{0, 2, 1, 3}}, {mixed})}), shape[2]), x}));
}

ValueId feed_forward(Composer& c) {
  const int64_t features = c.width(64, 1536);
  const ValueId x = c.chance(25) ? c.input({c.batch(), c.size(1, 3200), features}) : c.tokens(features);
  const ValueId y = c.apply(
      Fn::add, {c.linear(c.linear(c.norm(x), features * c.any({2, 4, 4}), c.activation()), features), x});
  return c.chance(50) ? c.norm(y) : y;
}

ValueId head(Composer& c) {
  const ValueId x = c.input({c.chance(60) ? c.batch() : c.size(1, 512), c.width(128, 4096)});
  return c.op(Softmax{1}, {c.linear(x, c.chance(60) ? c.size(10, 30000) : c.width(128, 4096))});
}

/// What the one-operator calls pose: row-major operands, none of them constant.
ValueId bare_layer(Composer& c) {
  if (c.chance(30)) return c.pool(c.image(c.width(16, 600)));
  if (c.chance(60)) {
    const int64_t count = c.chance(70) ? c.size(2, 200) : 1, depth = c.width(32, count > 1 ? 512 : 4096);
    const auto side = [&] { return c.size(16, count > 1 ? 600 : 4096); };
    return c.op(MatMul{}, {c.input({count, side(), depth}), c.input({count, depth, side()})});
  }
  const int64_t channels = c.width(16, 512), kernel = c.any({1, 3, 3}), stride = c.any({1, 1, 2}),
                pad = kernel / 2;
  return c.op(Conv{{stride, stride}, {1, 1}, {pad, pad}, {pad, pad}},
              {c.image(channels), c.input({c.width(16, 512), channels, kernel, kernel})});
}

/// Convolutions in one and three dimensions, and in groups.
ValueId oddity(Composer& c) {
  if (c.chance(30)) {
    const int64_t groups = c.size(2, 32), channels = groups * c.any({4, 8, 16, 24, 48});
    return c.conv(c.conv(c.image(channels, 60), channels, {}, Kind::relu), channels,
                  {3, c.any({1, 1, 2}), 1, groups}, Kind::relu);
  }
  const int64_t side = c.size(7, 56), channels = c.width(16, 512);
  const ValueId x = c.input(c.chance(65) ? Shape{c.batch(), channels, c.size(100, 8000)}
                                         : Shape{c.any({1, 2}), channels, c.size(2, 16), side, side});
  return c.conv(c.conv(x, c.width(32, 512), {3, c.any({1, 2})}, c.activation()), channels, {c.any({1, 3})},
                Kind::none);
}

ValueId recurrence(Composer& c) {
  const Recurrent op{
      c.any({Recurrent::Kind::lstm, Recurrent::Kind::lstm, Recurrent::Kind::gru, Recurrent::Kind::tanh})};
  const int64_t units = c.width(32, 768), directions = c.any({1, 2});
  return c.op(op, {c.input({c.size(8, 64), c.batch(), directions, op.gates() * units}),
                   c.weights({directions, op.gates() * units, units}, units)});
}

/// As in ResNeXt and RegNet, down to groups of two channels.
ValueId grouped_block(Composer& c) {
  const int64_t groups = c.any({2, 4, 8, 16, 32, 32, 64}),
                channels = groups * c.any({2, 4, 4, 8, 16, 32, 56});
  const ValueId x = c.conv(c.image(channels, 80), channels, {3, c.any({1, 1, 2}), 1, groups}, Kind::relu);
  return c.conv(x, channels, {c.any({1, 3, 3, 5}), 1, 1, groups}, c.activation());
}

/// Filters that are long, even or flat, in any number of dimensions, on groups that fill no vector.
ValueId odd_filters(Composer& c) {
  const int64_t rank = c.any({1, 2, 2, 2, 3}), side = c.size(6, rank == 2 ? 100 : 28);
  const bool depthwise = c.chance(45);
  const int64_t groups = depthwise ? c.width(16, 768) : c.chance(35) ? 1 : c.size(2, 32);
  const auto width = [&] {
    return depthwise ? 1 : groups == 1 ? c.size(3, 300) : c.any({2, 3, 4, 6, 8, 12, 16, 20, 24, 40});
  };
  const int64_t inputs = width(), outputs = groups > 1 && c.chance(70) ? inputs : width();
  Shape shape(rank, rank == 1 ? c.size(16, 8000) : side);
  shape.insert(shape.begin(), {c.any({1, 1, 2, 8}), groups * inputs});

  const int64_t taps = rank == 3 ? c.any({2, 3, 3, 5}) : c.any({2, 3, 3, 4, 5, 7, 9, 13, 21, 31});
  Shape filter(rank, taps);
  if (rank > 1 && (taps > 13 || c.chance(30))) filter[c.any({0, 1})] = 1;
  const int64_t stride = c.any({1, 1, 1, 2}), dilation = stride == 1 ? c.any({1, 1, 1, 2, 3, 8}) : 1;
  Shape pads;
  for (const int64_t length : filter) pads.push_back(length / 2 * dilation);
  const int64_t depth = inputs * element_count(filter);
  filter.insert(filter.begin(), {groups * outputs, inputs});
  return c.op(Conv{Shape(rank, stride), Shape(rank, dilation), pads, pads, groups,
                   Activation{c.any({Kind::none, Kind::relu})}.epilogue()},
              {c.input(shape), c.weights(filter, depth), c.weights({groups * outputs}, 100)});
}

/// Many small matrices, or ones with a very short side, of which either may be transposed.
ValueId odd_product(Composer& c) {
  const int64_t count = c.chance(30) ? 1 : c.size(2, 600), depth = c.size(2, 2000);
  const auto matrices = [&](int64_t rows, int64_t columns, bool turned) {
    return turned ? c.op(Transpose{{0, 2, 1}}, {c.input({count, columns, rows})})
                  : c.input({count, rows, columns});
  };
  const ValueId a = matrices(c.size(1, 3000), depth, c.chance(20));
  const int64_t columns = c.size(1, 600);
  return c.op(MatMul{}, {a, c.chance(30) ? c.weights({depth, columns}, depth)
                                         : matrices(depth, columns, c.chance(40))});
}

ValueId volume_block(Composer& c) {
  const int64_t side = c.size(4, 64), channels = c.chance(20) ? c.any({1, 3, 4}) : c.width(8, 320);
  const ValueId x = c.input({c.any({1, 1, 2}), channels, c.chance(50) ? side : c.size(2, 32), side, side});
  const int64_t middle = c.width(16, 320);
  return c.conv(c.conv(x, middle, {3, c.any({1, 1, 2})}, Kind::relu), middle, {3}, Kind::none);
}

/// The long and dilated filters of vocoders and of speech encoders.
ValueId sound_block(Composer& c) {
  const int64_t channels = c.width(16, 512), taps = c.any({3, 3, 5, 7, 7, 11});
  const ValueId x = c.input({c.any({1, 1, 1, 4, 8}), channels, c.size(50, 40000)});
  const ValueId y = c.conv(x, channels, {taps, 1, c.any({1, 1, 3, 5, 9})}, c.activation());
  if (c.chance(25)) return c.conv(y, channels, {c.any({15, 31}), 1, 1, channels}, Kind::none);
  if (c.chance(15)) return c.conv(y, c.any({1, 1, 2}), {taps}, Kind::none);
  if (c.chance(25)) return c.conv(y, 2 * channels, {taps, c.any({2, 4})}, Kind::none);
  return c.conv(y, channels, {taps}, Kind::none, x);
}

/// The way up of a U-Net, with what moves data there.
ValueId upsampling_block(Composer& c) {
  const int64_t channels = 32 * c.size(1, 16);
  const ValueId x = c.conv(c.image(channels, 100), channels, {}, Kind::none);
  const Shape shape = c.shape(x), larger{shape[0], channels, 2 * shape[2], 2 * shape[3]};
  const Resize resize{
      .mode = c.any({Resize::Mode::nearest, Resize::Mode::linear}), .sizes = larger, .scales = {1, 1, 2, 2}};
  ValueId y = c.op(resize, {x});
  if (c.chance(60)) y = c.op(Concat{1}, {y, c.input(larger)});
  const int64_t joined = c.shape(y)[1];
  if (c.chance(60)) {
    y = c.op(GroupNorm{c.any<int64_t>({8, 32, joined}), 1e-5, Activation{Kind::silu}.epilogue()},
             {y, c.weights({1, joined}, 1), c.weights({1, joined}, 1)});
  }
  return c.conv(y, c.chance(25) ? c.any({1, 3, 4}) : c.width(16, 256), {3}, Kind::none);
}

/// Attention of that many queries to `keys`, of which several heads may share each.
ValueId attend(Composer& c, int64_t batch, int64_t queries, int64_t keys, bool causal) {
  const int64_t head = c.any({32, 64, 64, 128, 128, 256}), shared = c.size(1, 8),
                heads = shared * c.any({1, 1, 2, 4});
  Attention attention{1 / std::sqrt(static_cast<double>(head)), causal};
  if (queries == keys && c.chance(25)) attention.behind = attention.ahead = c.any({64, 256});
  return c.op(attention, {c.input({batch, heads, queries, head}), c.input({batch, shared, keys, head}),
                          c.input({batch, shared, keys, head})});
}

ValueId long_attention(Composer& c) {
  const int64_t length = c.size(400, 8192);
  return attend(c, c.any({1, 1, 2}), length, length, c.chance(50));
}

/// A few rows meet large weights, and one query a long cache.
ValueId decoding_step(Composer& c) {
  const int64_t rows = c.any({1, 1, 1, 2, 4, 8, 16}), features = c.width(256, 4096);
  c.graph.outputs.push_back({"mixed", attend(c, rows, 1, c.size(16, 8192), false)});
  const ValueId x = c.input({rows, 1, features});
  return c.linear(c.linear(c.norm(x), features * c.any({1, 3, 4}), c.activation()), features);
}

constexpr ValueId (*kinds[])(Composer&) = {bottleneck,      attention_block, mobile_block, feed_forward,
                                           plain_block,     recurrence,      head,         grouped_block,
                                           decoding_step,   sound_block,     stem,         mobile_block,
                                           attention_block, oddity,          volume_block, upsampling_block,
                                           plain_block,     bare_layer,      feed_forward, bare_layer,
                                           depthwise_stack, long_attention,  sound_block,  depthwise_stack,
                                           recurrence,      odd_filters,     odd_filters,  odd_filters,
                                           odd_filters,     odd_filters,     odd_filters,  odd_filters,
                                           odd_filters,     odd_product,     odd_product,  odd_product,
                                           odd_product};

/// A device's main precision is drawn as often as all its others together.
Precision draw_precision(Composer& composer, const DeviceInfo& device) {
  if (composer.chance(50)) return device.kind == DeviceKind::cuda ? Precision::fp16 : Precision::fp32;
  const Precision drawn = composer.any({Precision::fp32, Precision::fp32, Precision::int8, Precision::int8,
                                        Precision::bf16, Precision::tf32, Precision::fp8});
  return std::ranges::count(device.precisions, drawn) > 0 ? drawn : draw_precision(composer, device);
}

}  // namespace

Specimen make_specimen(const DeviceInfo& device, uint64_t seed) {
  for (uint64_t attempt = 0;; ++attempt) {
    Composer composer(seed << 20 | attempt);
    const Precision precision = draw_precision(composer, device);
    Route route =
        passes::without_fused_layers(Route()).with(knobs::precision, std::string(name_of(precision)));
    if (is_8_bit(precision) && device.kind == DeviceKind::cuda) route = route.with(knobs::fallback, "fp16");
    if (device.abilities.packed_gemms && precision != Precision::bf16) {
      route =
          route.with(knobs::input_scales, composer.any({"block", "static"}))
              .with(knobs::weight_precision, composer.chance(85) ? "same" : composer.any({"int8", "int4"}));
    }
    const ValueId result = kinds[seed % std::size(kinds)](composer);
    composer.graph.outputs.push_back({"y", result});
    const auto is_small = [&](const Node& node) {
      return Traits(problem_of(composer.graph, node), device).floor_ms() <= 20 * longest_ms(device);
    };
    if (!std::ranges::all_of(composer.graph.nodes, is_small)) continue;
    Graph graph =
        lower(std::move(composer.graph), route, device, {.scales = std::move(composer.scales)}).graph;
    double longest = 0;
    bool any_works = false;
    for (const size_t index : layer_nodes(graph)) {
      const Traits traits(problem_of(graph, graph.nodes[index]), device);
      longest = std::max(longest, traits.floor_ms());
      any_works |= traits.floor_ms() > 4 * traits.start_ms;
    }
    // On a large GPU most draws are over in little more than their launches, and would crowd out the rest.
    if (longest <= longest_ms(device) && (any_works || composer.chance(15))) return {std::move(graph), route};
  }
}

}  // namespace ridgeline
