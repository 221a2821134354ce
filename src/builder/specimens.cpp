#include "builder/specimens.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "heuristic/traits.h"
#include "ir/emit.h"
#include "knobs/fitting_knobs.h"
#include "knobs/graph_knobs.h"
#include "ops/activation.h"
#include "passes/fuse_loops.h"
#include "passes/pipeline.h"
#include "runtime/schedule.h"

namespace ridgeline {
namespace {

using Kind = Activation::Kind;

/// The longest roofline of a specimen's layer. Larger ones rank as these do, and take longer to measure.
double longest_ms(const DeviceInfo& device) { return device.kind == DeviceKind::cuda ? 0.12 : 3; }

class Composer {
 public:
  explicit Composer(uint64_t seed) : random_(seed) {}

  Graph graph;
  /// For each convolution and matmul, in case it is given 8 bits.
  std::vector<InputScale> scales;

  template <class T>
  T any(std::initializer_list<T> values) {
    return values.begin()[random_() % values.size()];
  }
  bool chance(unsigned percent) { return random_() % 100 < percent; }
  /// Even in its logarithm.
  int64_t size(double least, double most) {
    return std::llround(least * std::pow(most / least, static_cast<double>(random_() % 1000) / 999));
  }
  /// Most widths have only a few significant bits.
  int64_t width(double least, double most) {
    const int64_t drawn = size(least, most);
    const int64_t step =
        chance(85) ? static_cast<int64_t>(std::bit_floor<uint64_t>(drawn)) / any({1, 2, 2, 4}) : 8;
    return round_up(drawn, std::max<int64_t>(step, 8));
  }
  int64_t batch() { return any({1, 1, 1, 2, 4, 8, 8, 16, 32, 64}); }
  Kind activation() { return any({Kind::relu, Kind::relu, Kind::silu, Kind::gelu, Kind::hard_swish}); }

  Shape shape(ValueId x) const { return graph[x].shape; }
  ValueId input(const Shape& shape) {
    return graph.add_input(fmt::format("x{}", graph.inputs.size()), {DType::f32, shape});
  }
  ValueId image(int64_t channels, double largest = 130) {
    const int64_t side = chance(50)
                             ? size(6, largest)
                             : any({7, 8, 10})
                                   << static_cast<int>(std::log2(static_cast<double>(size(1, largest / 7))));
    return input({batch(), channels, side, chance(85) ? side : size(6, largest)});
  }
  ValueId op(const Op& op, std::vector<ValueId> inputs) {
    const std::string name = std::to_string(graph.nodes.size());
    if (quantised_of(op) != nullptr) scales.push_back({name, 1.F / 32, 0});
    return emit_all(graph, op, std::move(inputs), {name})[0];
  }
  ValueId apply(Fn fn, const std::vector<ValueId>& inputs) {
    return op(Pointwise::apply(fn, std::vector(inputs.size(), DType::f32)), inputs);
  }

  ValueId weights(const Shape& shape, int64_t depth) {
    const uint64_t seed = random_();
    return graph.add_constant({DType::f32, shape, hash_of(shape_text(shape) + std::to_string(seed)), [=] {
                                 std::minstd_rand source(seed);
                                 const float step = 0x1p-30F / std::sqrt(static_cast<float>(depth));
                                 Tensor tensor(DType::f32, shape);
                                 for (float& value : tensor.elements<float>())
                                   value = (static_cast<float>(source()) - 0x1p30F) * step;
                                 return tensor;
                               }});
  }

  struct Window {
    int64_t kernel = 1, stride = 1, dilation = 1, groups = 1;
  };
  ValueId conv(ValueId x, int64_t channels, const Window& window, Kind activation,
               ValueId residual = no_value) {
    const auto each = [&](int64_t value) { return Shape(shape(x).size() - 2, value); };
    Shape filter = each(window.kernel);
    filter.insert(filter.begin(), {channels, shape(x)[1] / window.groups});
    const Shape pads = each((window.kernel - 1) / 2 * window.dilation);
    return op(Conv{each(window.stride), each(window.dilation), pads, pads, window.groups,
                   Activation{activation}.epilogue()},
              {x, weights(filter, element_count(filter) / channels), weights({channels}, 100), residual});
  }
  ValueId linear(ValueId x, int64_t columns, Kind activation = Kind::none) {
    return op(MatMul{Activation{activation}.epilogue()},
              {x, weights({shape(x).back(), columns}, shape(x).back()), weights({columns}, 100)});
  }
  ValueId norm(ValueId x) {
    const bool centred = chance(75);
    const Shape row{shape(x).back()};
    return op(Norm{centred ? Norm::Kind::layer : Norm::Kind::rms, std::ssize(shape(x)) - 1, 1e-5},
              {x, weights(row, 1), centred ? weights(row, 1) : no_value});
  }
  ValueId pool(ValueId x) {
    const int64_t kernel = any({2, 3, 3, 5}), stride = kernel == 2 || chance(50) ? 2 : 1,
                  pad = (kernel - 1) / 2;
    return op(Pool{any({Pool::Kind::max, Pool::Kind::average}),
                   {kernel, kernel},
                   {stride, stride},
                   {1, 1},
                   {pad, pad},
                   {pad, pad}},
              {x});
  }
  ValueId tokens(int64_t features) {
    return input({batch(), chance(60) ? int64_t{16} << any({0, 1, 2, 3, 3, 4, 5}) : size(2, 1600), features});
  }

 private:
  std::mt19937_64 random_;
};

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

constexpr ValueId (*kinds[])(Composer&) = {
    bottleneck,   attention_block, mobile_block,    feed_forward,   plain_block, recurrence,  head,
    stem,         mobile_block,    attention_block, oddity,         recurrence,  plain_block, bare_layer,
    feed_forward, bare_layer,      depthwise_stack, depthwise_stack};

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
