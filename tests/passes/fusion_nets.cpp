#include "fusion_nets.h"

namespace ridgeline::test {
namespace {

V joined_along(int64_t axis, const std::vector<V>& parts) { return parts[0].net->op(Concat{axis}, parts); }
V silu(V x) { return call(Fn::silu, {x}); }
V negated(V x) { return call(Fn::neg, {x}); }

/// It reads `x` in the model's precision, and passes it on in the route's, as a layer before it would.
V computed(V x) { return linear(x, x.sizes().back(), false); }
/// A layer after `x` that no fusion takes in.
void consume(V x) { x.net->output(x.net->op(CumSum{.axis = std::ssize(x.sizes()) - 1}, {x})); }

V lookup(V indices, int64_t entries, int64_t width) {
  return indices.net->op(Gather{0}, {indices.net->weights({entries, width}, 1), indices});
}

}  // namespace

V rms_norm(V x) {
  return x.net->op(Norm{.kind = Norm::Kind::rms, .axis = std::ssize(x.sizes()) - 1, .epsilon = 1e-5},
                   {x, x.net->weights({int64_t{x.sizes().back()}}, 0.3, 1)});
}

V rotate_half(V x, V cos, V sin) {
  const int64_t half = int64_t{x.sizes().back()} / 2;
  return x * cos + joined_along(3, {negated(slice(x, 3, half, half)), slice(x, 3, 0, half)}) * sin;
}

void rotated_projections(Net& net, const Size& batch, const Size& length) {
  const V cos = net.input({length, 16}), sin = net.input({length, 16});
  const V sum = net.input({batch, length, 72}) + net.input({batch, length, 72}), x = rms_norm(sum);
  const V q = heads(linear(x, 96), 6), k = heads(linear(x, 32, false), 2), v = heads(linear(x, 32), 2);
  for (const V one : {rotate_half(q, cos, sin), rotate_half(k, cos, sin), v, sum}) consume(one);
}

void split_projection(Net& net, const Size& batch, const Size& length) {
  const V cos = net.input({batch, 1, length, 12}), sin = net.input({batch, 1, length, 12});
  const V both = linear(net.input({batch, length, 40}), 96), x = heads(slice(both, 2, 48, 48), 2);
  const V low = slice(x, 3, 0, 12), high = slice(x, 3, 12, 12);
  consume(joined_along(3, {low * cos - high * sin, high * cos + low * sin}));
  consume(slice(both, 2, 0, 48));
}

void normalised_heads(Net& net, const Size& batch, const Size& length) {
  const V cos = net.input({length, 48}), sin = net.input({length, 48}), x = net.input({batch, length, 24});
  for (const int64_t count : {3, 1}) {
    const V split = reshape(linear(x, count * 48, false), {batch, length, count, 48});
    consume(rotate_half(transpose(rms_norm(split), {0, 2, 1, 3}), cos, sin));
  }
}

void interleaved_rotation(Net& net, const Size& batch, const Size& length) {
  const V cos = net.input({length, 1, 16}), sin = net.input({length, 1, 16});
  const V x = rms_norm(net.input({batch, length, 3, 24})), turned = slice(x, 3, 0, 16);
  const auto every_other = [&](int64_t first) {
    return reshape(slice(turned, 3, first, 8, 2), {batch, length, 3, 8, 1});
  };
  const V swapped =
      reshape(joined_along(4, {negated(every_other(1)), every_other(0)}), {batch, length, 3, 16});
  consume(joined_along(3, {turned * cos + swapped * sin, slice(x, 3, 16, 8)}));
}

void swiglu(Net& net, const Size& batch, const Size& length) {
  const V x = layer_norm(net.input({batch, length, 520}));
  const V gate = silu(linear(x, 148, false));
  consume(gate * linear(x, 148, false));
}

void geglu(Net& net, const Size& batch, const Size& length) {
  const V both = linear(net.input({batch, length, 44}), 312);
  consume(slice(both, 2, 0, 156) * call(Fn::gelu, {slice(both, 2, 156, 156)}));
}

void gated_matmul(Net& net, const Size& batch, const Size& length) {
  const V other = relu(computed(net.input({batch, length, 40})));
  const V gate = slice(computed(net.input({batch, 1, 80})), 2, 40, 40), scale = net.input({batch, length, 1});
  consume(linear(net.input({batch, length, 64}), 40) * gate * scale + other);
}

void modulated_norm(Net& net, const Size& batch, const Size& length) {
  const V all = net.input({batch, 1, 3 * 328});
  const V sum = net.input({batch, length, 328}) + slice(all, 2, 0, 328) * net.input({batch, length, 328});
  consume(sum);
  consume(layer_norm(sum) * (slice(all, 2, 328, 328) + 1.0) + slice(all, 2, 656, 328));
}

void embeddings(Net& net, const Size& batch, const Size& length) {
  const V words = lookup(net.input({batch, length}, DType::i64), 11, 35);
  const V kinds = lookup(net.input({batch, length}, DType::i32), 2, 35);
  consume(layer_norm(words + kinds + net.input({length, 35})));
}

void embedding_bags(Net& net, const Size& batch, const Size& length) {
  const V indices = net.input({batch * length, 9}, DType::i64);
  std::vector<V> parts{relu(net.input({batch * length, 1, 16}))};
  for (int64_t i = 0; i < 4; ++i) parts.push_back(lookup(slice(indices, 1, i, 1), 5 + i, 16));
  parts.push_back(mean(lookup(slice(indices, 1, 4, 5), 7, 16), {1}));
  consume(joined_along(1, parts));
}

void row_reductions(Net& net, const Size& batch, const Size& length) {
  const V scores = net.input({batch, length, 2100}) * 0.5 + net.input({batch, 1, 2100});
  net.output(sum(softmax(scores) * net.weights({2100}, 0.5, 1), {2}));
  const V x = net.input({batch, length, 20});
  const V largest = net.op(Reduce{Reduce::Kind::max, {2}}, {x});
  net.output((x - largest) / call(Fn::sqrt, {sum(x * x, {2}) + 0.1}));
}

void shuffles(Net& net, const Size& batch, const Size& length) {
  const V x = net.input({batch * length, 6, 4, 8});
  const V shifted = joined_along(1, {slice(x, 1, 2, 4), slice(x, 1, 0, 2)}) * 2.0;
  const V windows = transpose(reshape(shifted, {batch * length, 2, 3, 2, 2, 8}), {0, 1, 3, 2, 4, 5});
  net.output(reshape(windows, {batch * length * 4, 6, 8}));
  const V y = net.input({batch, length, 7}), places = net.input({batch, length, 7}, DType::i64);
  net.output(slice(relu(y), 2, 6, 7, -1) + net.op(Gather{.axis = 2, .elements = true}, {y, places}));
}

void sibling_convolutions(Net& net, const Size& batch, const Size& length) {
  const V x = conv(net.input({batch, 8, 5, length}), 24, {.kernel = 1});
  consume(x + silu(conv(x, 24)));
  consume(relu(conv(x, 40)));
}

void gated_convolution(Net& net, const Size& batch, const Size& length) {
  const V x = conv(net.input({batch, 8, length}), 16, {.kernel = 1}), sum = conv(x, 16) + x;
  const V both = conv(call(Fn::leaky_relu, {sum, 0.1}), 32, {.dilation = 2});
  consume(call(Fn::tanh, {slice(both, 1, 0, 16)}) * sigmoid(slice(both, 1, 16, 16)) + sum);
}

void pooled_stem(Net& net, const Size& batch, const Size& height) {
  const V x = relu(conv(net.input({batch, 3, height, height + 3}), 64, {.kernel = 7, .stride = 2}));
  net.output(
      conv(net.op(Pool{Pool::Kind::max, {3, 3}, {2, 2}, {1, 1}, {1, 1}, {1, 1}}, {x}), 8, {.kernel = 1}));
}

void stem_of_bytes(Net& net, const Size& batch, const Size& height) {
  const V pixels =
      cast(transpose(net.input({batch, height, height + 3, 3}, DType::u8), {0, 3, 1, 2}), DType::f32);
  const V x = net.op(Pad{.begin = {0, 0, 0, 0}, .end = {0, 0, 1, 1}},
                     {pixels * net.weights({3, 1, 1}, 0.002, 0.01) - 1.0});
  net.output(conv(silu(conv(x, 24, {.stride = 2, .pad = 0})), 8, {.kernel = 1}));
}

void grey_stem(Net& net, const Size& batch, const Size& height) {
  net.output(
      conv(max_pool(conv(net.input({batch, 1, height, height + 3}), 16, {.kernel = 5})), 8, {.kernel = 1}));
}

void bottlenecks(Net& net, const Size& batch, const Size& height, int64_t channels) {
  const auto pointwise = [](V x, int64_t outputs, int64_t stride = 1) {
    return conv(x, outputs, {.kernel = 1, .stride = stride});
  };
  V x = relu(pointwise(net.input({batch, 8, height, height + 3}), channels));
  for (const int64_t stride : {2, 1}) {
    const V shortcut = stride == 1 ? x : pointwise(x, 4 * channels, stride);
    const V narrow = relu(conv(relu(pointwise(x, channels)), channels, {.stride = stride}));
    x = relu(pointwise(narrow, 4 * channels) + shortcut);
  }
  net.output(conv(x, 8));
}

void feed_forward(Net& net, const Size& batch, const Size& length) {
  const V x = computed(net.input({batch, length, 96}));
  consume(linear(call(Fn::gelu, {linear(layer_norm(x), 192)}), 96) + x);
}

}  // namespace ridgeline::test
