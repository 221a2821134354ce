#pragma once

#include <fmt/format.h>

#include <bit>
#include <cmath>
#include <random>

#include "ir/emit.h"
#include "ir/findings.h"
#include "ops/activation.h"

namespace ridgeline {

/// Draws sizes as networks have them, and builds a graph of layers with seeded weights.
class Composer {
 public:
  using Kind = Activation::Kind;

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

}  // namespace ridgeline
