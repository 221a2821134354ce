#include "net.h"

#include <algorithm>
#include <cmath>

#include "ir/emit.h"

namespace ridgeline::test {

Shape V::shape() const { return net->graph[id].shape; }
Sizes V::sizes() const { return net->graph[id].shape; }
DType V::type() const { return net->graph[id].type; }

V V::named(const std::string& name) const {
  std::ranges::find(net->graph.nodes, std::vector{id}, &Node::outputs)->sources = {name};
  return *this;
}

V Net::input(Sizes shape, std::optional<DType> type) {
  return {this, graph.add_input("in" + std::to_string(graph.inputs.size()),
                                {type.value_or(type_), std::move(shape)})};
}

V Net::weights(Shape shape, double spread, double centre) {
  std::vector<double> values(element_count(shape));
  for (double& value : values) value = centre + spread * (static_cast<double>(random() % 2001) / 1000 - 1);
  return constant(std::move(shape), values);
}

V Net::constant(Shape shape, const std::vector<double>& values, std::optional<DType> type) {
  return {this,
          graph.add_constant(Constant(Tensor::of_reals(type.value_or(type_), std::move(shape), values)))};
}

V Net::triangle(int64_t side, double seen, double hidden, std::optional<DType> type) {
  std::vector<double> values;
  for (int64_t i = 0; i < side * side; ++i) values.push_back(i % side <= i / side ? seen : hidden);
  return constant({1, 1, side, side}, values, type);
}

V Net::op(Op op, const std::vector<V>& inputs) {
  const auto* pointwise = std::get_if<Pointwise>(&op);
  const std::string& stem =
      stems_.emplace_back(pointwise ? name_of(pointwise->program.back().fn) : op_name(op));
  std::vector<ValueId> ids;
  for (const V& input : inputs) ids.push_back(input.id);
  return {this, emit(graph, std::move(op), ids, {stem + std::to_string(std::ranges::count(stems_, stem))})};
}

Net& Net::output(V value) {
  graph.outputs.push_back({"out" + std::to_string(graph.outputs.size()), value.id});
  return *this;
}

V call(Fn fn, const std::vector<Term>& operands) {
  V like;
  for (const Term& operand : operands)
    like = std::holds_alternative<V>(operand) ? std::get<V>(operand) : like;
  // select(condition, 0, -inf) has no float to take its type from.
  const auto type =
      fn == Fn::select && like.type() == DType::boolean ? std::nullopt : std::optional(like.type());
  std::vector<V> inputs;
  std::vector<DType> types;
  for (const Term& operand : operands) {
    const auto* scalar = std::get_if<double>(&operand);
    inputs.push_back(scalar ? like.net->constant({}, {*scalar}, type) : std::get<V>(operand));
    types.push_back(inputs.back().type());
  }
  return like.net->op(Pointwise::apply(fn, types), inputs);
}

V cast(V x, DType to) { return x.net->op(Pointwise::cast(x.type(), to), {x}); }

V slice(V x, int64_t axis, int64_t start, int64_t size, int64_t step) {
  const size_t rank = x.sizes().size();
  Slice part{Shape(rank, 0), Shape(rank, 1), x.sizes()};
  part.starts[axis] = start;
  part.sizes[axis] = size;
  part.steps[axis] = step;
  return x.net->op(part, {x});
}

V conv(V x, int64_t channels, const ConvOptions& options) {
  const size_t count = x.sizes().size() - 2;
  const Shape pads(count, options.pad.value_or(options.kernel / 2 * options.dilation));
  Shape shape{channels, int64_t{x.sizes()[1]} / options.groups};
  shape.resize(count + 2, options.kernel);
  const V w = x.net->weights(shape, std::sqrt(3.0 * channels / element_count(shape)));
  return x.net->op(
      Conv{Shape(count, options.stride), Shape(count, options.dilation), pads, pads, options.groups},
      {x, w, x.net->weights({channels})});
}

V repeated(V x, const Shape& times) {
  Resize resize{.sizes = x.shape(), .scales = {1, 1}};
  for (size_t i = 0; i < times.size(); ++i) {
    resize.sizes[i + 2] *= times[i];
    resize.scales.push_back(static_cast<double>(times[i]));
  }
  return x.net->op(resize, {x});
}

V batch_norm(V x) {
  const Shape shape{x.shape()[1], 1, 1};
  const V scaled = x * x.net->weights(shape, 0.3, 1);
  return scaled + x.net->weights(shape);
}

V max_pool(V x) {
  const size_t count = x.shape().size() - 2;
  const Shape ones(count, 1);
  return x.net->op(Pool{Pool::Kind::max, Shape(count, 3), Shape(count, 2), ones, ones, ones}, {x});
}

V linear(V x, int64_t columns, bool biased) {
  const int64_t depth = x.sizes().back();
  const V product = matmul(x, x.net->weights({depth, columns}, std::sqrt(3.0 / depth)));
  return biased ? x.net->weights({columns}) + product : product;
}

V layer_norm(V x) {
  const Shape row{int64_t{x.sizes().back()}};
  return x.net->op(Norm{.axis = std::ssize(x.sizes()) - 1, .epsilon = 1e-5},
                   {x, x.net->weights(row, 0.3, 1), x.net->weights(row)});
}

V spelled_layer_norm(V x, int64_t axis, double epsilon) {
  Shape row(x.shape().size() - axis, 1);
  row[0] = x.shape()[axis];
  const V centred = x - mean(x, {axis});
  const V normal = centred / call(Fn::sqrt, {mean(call(Fn::pow, {centred, 2.0}), {axis}) + epsilon});
  const V scaled = normal * x.net->weights(row, 0.3, 1);
  return scaled + x.net->weights(row);
}

V spelled_gelu(V x) { return x * (call(Fn::erf, {x / 1.4142135}) + 1.0) * 0.5; }

V heads(V x, int64_t count) {
  const Sizes shape = x.sizes();
  return transpose(reshape(x, {shape[0], shape[1], count, shape[2] / count}), {0, 2, 1, 3});
}

V self_attention(V x, int64_t head_count, std::optional<V> keep) {
  const Shape shape = x.shape();
  const V q = heads(linear(x, shape[2]), head_count) * 0.6;
  const V k = transpose(heads(linear(x, shape[2], false), head_count), {0, 1, 3, 2}) * 0.6;
  const V v = heads(linear(x, shape[2]), head_count);
  V scores = matmul(q, k);
  if (keep)
    scores = scores + call(Fn::select, {expand(*keep, {shape[0], 1, shape[1], shape[1]}), 0.0, -HUGE_VAL});
  const V weights = softmax(scores);
  const V guarded = call(Fn::select, {call(Fn::is_nan, {weights}), 0.0, weights});
  return linear(reshape(transpose(matmul(guarded, v), {0, 2, 1, 3}), shape), shape[2]);
}

}  // namespace ridgeline::test
