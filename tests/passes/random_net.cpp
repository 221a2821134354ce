#include "random_net.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ridgeline::test {
namespace {

/// Grows a graph by random steps. All are continuous and keep values near 1, so that rounding stays small.
class Grower {
 public:
  explicit Grower(Net& net) : net_(net) {}

  void run() {
    const std::vector<Shape> shapes{{2, 3, 8, 8}, {1, 8, 6, 4}, {2, 16, 4, 4},  {2, 6, 16},
                                    {1, 8, 8},    {4, 8},       {2, 8, 2, 4, 2}};
    values_.push_back(net_.input(shapes[below(shapes.size())]));
    for (int64_t steps = 2 + below(14); steps > 0; --steps) {
      const V next = step(below(4) == 0 ? values_[below(values_.size())] : values_.back());
      if (element_count(next.shape()) <= 2048) values_.push_back(next);
    }
    net_.output(values_.back());
    while (below(2) == 0) net_.output(values_[below(values_.size())]);
  }

 private:
  int64_t below(size_t limit) { return static_cast<int64_t>(net_.random() % limit); }
  int64_t one_of(const Shape& choices) { return choices[below(choices.size())]; }

  /// An earlier value that broadcasts to `shape`, or else a constant that does.
  V partner(Shape shape) {
    std::vector<V> fitting = values_;
    std::erase_if(fitting, [&](V value) { return broadcast_shapes(value.shape(), shape) != shape; });
    if (!fitting.empty() && below(3) != 0) return fitting[below(fitting.size())];
    const int64_t kept = below(shape.size() + 2);
    for (int64_t i = 0; i < std::ssize(shape) && kept <= std::ssize(shape); ++i)
      shape[i] = i == kept ? shape[i] : 1;
    shape.erase(shape.begin(),
                std::ranges::find_if(shape, [&](int64_t size) { return size != 1 || below(3) == 0; }));
    return net_.weights(shape, below(5) == 0 ? 0 : 0.4, 1);
  }

  V arithmetic(V x) {
    const V other = partner(x.shape());
    switch (below(6)) {
      case 0: return x * other;
      case 1: return x - other * 0.5;
      case 2: return x / (net_.graph[other.id].constant ? other : sigmoid(other) + 0.5);
      case 3: return other + x;
      default: return x + other;
    }
  }

  V activation(V x) {
    switch (below(7)) {
      case 0: return spelled_gelu(x);
      case 1: return x * sigmoid(x);
      case 2: return clip(x, -0.5, 2);
      case 3: return x * clip(x + 3.0, 0, 6) / 6.0;
      case 4: return call(Fn::tanh, {x});
      case 5: return call(Fn::leaky_relu, {x, 0.1});
      default: return relu(x + 0.5);
    }
  }

  V reshaped(V x) {
    Shape shape = x.shape();
    const int64_t axis = below(shape.size());
    if (shape.size() > 2 && axis > 0 && below(2) == 0) {
      shape[axis - 1] *= shape[axis];
      shape.erase(shape.begin() + axis);
    } else if (shape.size() < 5) {
      const int64_t factor = shape[axis] % 2 == 0 ? 2 : 1;
      shape[axis] /= factor;
      shape.insert(shape.begin() + axis + below(2), factor);
    } else {
      std::ranges::reverse(shape);
    }
    return reshape(x, shape);
  }

  V moved(V x) {
    Shape shape = x.shape();
    const int64_t axis = below(shape.size());
    const int64_t size = shape[axis];
    Shape order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    for (size_t i = 1; i < order.size(); ++i) std::swap(order[i], order[below(i + 1)]);
    Pad pad{.mode = below(3) == 0 ? Pad::Mode::edge : Pad::Mode::constant,
            .begin = Shape(shape.size()),
            .end = Shape(shape.size())};
    pad.begin[axis] = below(2);
    pad.end[axis] = below(3);
    switch (below(9)) {
      case 0: return slice(x, axis, size / 2, size - size / 2);
      case 1: return slice(x, axis, size - 1, (size + 1) / 2, -2);
      case 2: return expand(mean(x, {axis}) + 1.0, shape);
      case 3: return net_.op(Concat{axis}, {x, expand(partner(shape), shape)});
      case 4: return net_.op(pad, {x});
      case 5:
        return net_.op(Gather{axis}, {x, net_.constant({2}, {-1.0 * below(2), size - 1.0}, DType::i64)});
      case 6: {
        std::vector<double> scales(shape.size(), 1);
        scales[axis] = 2;
        shape[axis] *= 2;
        return net_.op(Resize{.mode = Resize::Mode::linear, .sizes = shape, .scales = scales}, {x});
      }
      default: return transpose(x, order);
    }
  }

  V convolved(V x) {
    const Shape shape = x.shape();
    const int64_t least = *std::min_element(shape.begin() + 2, shape.end());
    switch (below(7)) {
      case 0: return max_pool(x);
      case 1: return conv(x, shape[1], {.groups = shape[1]});
      case 2: return conv(x, 8, {.kernel = std::min<int64_t>(least, 2), .stride = 2, .pad = 0});
      case 3: return conv(x, one_of({5, 8}), {.kernel = one_of({3, 5}), .stride = 2});
      case 4: return conv(x, shape[1], {.stride = one_of({1, 1, 3}), .dilation = one_of({2, 5})});
      default: return conv(x, one_of({shape[1], 16}), {.kernel = one_of({1, 3})});
    }
  }

  V attended(V x) {
    const Shape shape = x.shape();
    const int64_t length = shape[shape.size() - 2];
    Shape order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::swap(order[order.size() - 1], order[order.size() - 2]);
    V scores = matmul(x, transpose(expand(partner(shape), shape), order)) / static_cast<double>(shape.back());
    const auto causal = [&](V triangle) { return reshape(triangle, {length, length}); };
    for (int64_t masks = below(3); masks > 0; --masks) {
      switch (below(4)) {
        case 0: scores = scores + causal(net_.triangle(length, 0, -HUGE_VAL)); break;
        case 1:
          scores = call(Fn::select, {causal(net_.triangle(length, 1, 0, DType::boolean)), scores, -HUGE_VAL});
          break;
        case 2: scores = scores * 0.5; break;
        default: scores = partner(scores.shape()) + scores;
      }
    }
    return matmul(softmax(scores), x);
  }

  V step(V x) {
    const Shape shape = x.shape();
    // A norm of a short row, or of equal values, magnifies rounding without bound.
    const auto varied = [&] { return x + net_.weights(shape, 2); };
    const int64_t axis = below(shape.size());
    switch (below(16)) {
      case 0:
      case 1:
      case 2: return arithmetic(x);
      case 3:
      case 4: return activation(x);
      case 5: return reshaped(x);
      case 6:
      case 7: return moved(x);
      case 8:
      case 9:
      case 10: return shape.size() > 2 ? convolved(x) : reshaped(x);
      case 11: return linear(x, one_of({shape.back(), 8, 3}), below(2) == 0);
      case 12: return linear(x, 8) * sigmoid(linear(x, 8, below(2) == 0));
      case 13: return shape[axis] < 6 ? net_.op(Softmax{axis}, {x}) : spelled_layer_norm(varied(), axis);
      case 14: return shape.back() < 6 ? x : layer_norm(values_.emplace_back(varied()));
      default: return shape.size() == 3 && shape[2] % 2 == 0 ? self_attention(x, 2) : attended(x);
    }
  }

  Net& net_;
  std::vector<V> values_;
};

}  // namespace

void grow_at_random(Net& net) { Grower(net).run(); }

}  // namespace ridgeline::test
