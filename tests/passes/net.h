#pragma once

#include <random>

#include "ir/graph.h"

// A short way to write graphs, in the primitive nodes that the importer gives.

namespace ridgeline::test {

class Net;

/// A value of a Net.
struct V {
  Net* net = nullptr;
  ValueId id = no_value;

  Shape shape() const;
  /// For one that may hold symbols.
  Sizes sizes() const;
  DType type() const;
  /// Renames the node that makes it. Nodes are otherwise named for their operator: conv1, add1, add2 ...
  V named(const std::string& name) const;
};

class Net {
 public:
  /// `type` is that of all that is not given another.
  explicit Net(DType type = DType::f32, uint32_t seed = 1) : random(seed), type_(type) {}

  V input(Sizes shape, std::optional<DType> type = std::nullopt);
  /// A constant, uniform in `centre` +- `spread`.
  V weights(Shape shape, double spread = 0.5, double centre = 0);
  V constant(Shape shape, const std::vector<double>& values, std::optional<DType> type = std::nullopt);
  /// `seen` up to the diagonal and `hidden` past it.
  V triangle(int64_t side, double seen, double hidden, std::optional<DType> type = std::nullopt);
  V op(Op op, const std::vector<V>& inputs);
  Net& output(V value);

  Graph graph;
  std::mt19937 random;

 private:
  DType type_;
  std::vector<std::string> stems_;
};

/// A value or a scalar.
using Term = std::variant<V, double>;
V call(Fn fn, const std::vector<Term>& operands);
inline V operator+(Term a, Term b) { return call(Fn::add, {a, b}); }
inline V operator-(Term a, Term b) { return call(Fn::sub, {a, b}); }
inline V operator*(Term a, Term b) { return call(Fn::mul, {a, b}); }
inline V operator/(Term a, Term b) { return call(Fn::div, {a, b}); }
inline V relu(V x) { return call(Fn::relu, {x}); }
inline V sigmoid(V x) { return call(Fn::sigmoid, {x}); }
inline V clip(V x, double low, double high) { return call(Fn::min, {call(Fn::max, {x, low}), high}); }
V cast(V x, DType to);

inline V reshape(V x, Sizes shape) { return x.net->op(Reshape{std::move(shape)}, {x}); }
inline V transpose(V x, Shape order) { return x.net->op(Transpose{std::move(order)}, {x}); }
inline V expand(V x, Sizes shape) { return x.net->op(Expand{std::move(shape)}, {x}); }
inline V mean(V x, Shape axes) { return x.net->op(Reduce{Reduce::Kind::mean, std::move(axes)}, {x}); }
inline V sum(V x, Shape axes) { return x.net->op(Reduce{Reduce::Kind::sum, std::move(axes)}, {x}); }
inline V softmax(V x) { return x.net->op(Softmax{std::ssize(x.sizes()) - 1}, {x}); }
inline V matmul(V a, V b) { return a.net->op(MatMul{}, {a, b}); }
V slice(V x, int64_t axis, int64_t start, int64_t size, int64_t step = 1);

struct ConvOptions {
  int64_t kernel = 3;
  int64_t stride = 1;
  /// By default, what keeps the size.
  std::optional<int64_t> pad;
  int64_t dilation = 1;
  int64_t groups = 1;
};
/// With random weights and bias.
V conv(V x, int64_t channels, const ConvOptions& options = {});
/// As it is imported: a product and a sum.
V batch_norm(V x);
V max_pool(V x);
/// Repeats each pixel so many times along each axis.
V repeated(V x, const Shape& times);
/// A matmul by random weights, and an add of a random bias.
V linear(V x, int64_t columns, bool biased = true);
/// A Norm over the last dimension, with a random scale and bias.
V layer_norm(V x);
V spelled_layer_norm(V x, int64_t axis, double epsilon = 1e-5);
V spelled_gelu(V x);
/// B,S,H*D as B,H,S,D.
V heads(V x, int64_t count);
/// Self-attention as PyTorch exports it, with its projections and guard. `keep` is a boolean mask.
V self_attention(V x, int64_t head_count, std::optional<V> keep = std::nullopt);

}  // namespace ridgeline::test
