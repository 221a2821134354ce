// Operators that run on the host, between two stages. Most find indices, and leave the data on the device.

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

using Tensors = std::vector<Tensor>;

Tensor list(const Shape& values) { return Tensor::of_integers(DType::i64, {std::ssize(values)}, values); }

/// The row-major places at which `x` is not zero.
ValueId true_places(Call& c, ValueId x) {
  return c
      .on_host({c.cast(x, DType::boolean)},
               [](const Tensors& given) {
                 Shape places;
                 const std::span<const uint8_t> flags = given[0].elements<const uint8_t>();
                 for (int64_t i = 0; i < std::ssize(flags); ++i) {
                   if (flags[i] != 0) places.push_back(i);
                 }
                 return Tensors{list(places)};
               })
      .front();
}

ValueId non_zero(Call& c) {
  const ValueId x = c.input(0);
  const Shape shape = c.rank(x) > 0 ? c.shape(x) : Shape{1};
  const ValueId places = true_places(c, x);
  const ValueId steps = c.div(places, c.along(c.integer_list(row_major_strides(shape)), 0, 2));
  const ValueId coordinates = c.apply(Fn::mod, {steps, c.along(c.integer_list(shape), 0, 2)});
  return c.slice(coordinates, 0, 0, c.rank(x));
}

/// Input 0 and the axis to pick along. Without that attribute, the input is flattened.
std::pair<ValueId, int64_t> with_axis(Call& c) {
  const ValueId x = c.input(0);
  if (const std::optional<int64_t> axis = c.find<int64_t>("axis")) return {x, checked_axis(*axis, c.rank(x))};
  return {c.reshape(x, {element_count(c.shape(x))}), 0};
}

ValueId compress(Call& c) {
  const auto [x, axis] = with_axis(c);
  const ValueId condition = c.input(1, 1);
  return c.gather(
      x, true_places(c, c.slice(condition, 0, 0, std::min(c.shape(condition)[0], c.shape(x)[axis]))), axis);
}

/// Numbers in the order of the elements, with NaN last. A long double holds every 64-bit integer.
std::vector<long double> sort_keys(const Tensor& x) {
  std::vector<long double> keys;
  with_type(x.type(), [&]<class T>(T) {
    for (const T element : x.elements<T>()) {
      using Limits = std::numeric_limits<long double>;
      const auto key = static_cast<long double>(element);
      keys.push_back(std::isnan(key) ? Limits::infinity() : std::min(key, Limits::max()));
    }
  });
  return keys;
}

/// The first place of each distinct row, which of those each row is, and how often each occurs.
Tensors distinct_rows(const Tensor& x, bool sorted) {
  const std::vector<long double> keys = sort_keys(x);
  const int64_t rows = x.shape()[0], width = count_between(x.shape(), 1, std::ssize(x.shape()));
  std::map<std::vector<long double>, Shape> groups;
  for (int64_t i = 0; i < rows; ++i)
    groups[{keys.begin() + i * width, keys.begin() + (i + 1) * width}].push_back(i);
  std::vector<Shape> members;
  for (auto& [key, places] : groups) members.push_back(std::move(places));
  if (!sorted) std::ranges::sort(members);
  Shape firsts, inverse(rows), counts;
  for (const Shape& places : members) {
    for (const int64_t place : places) inverse[place] = std::ssize(firsts);
    firsts.push_back(places.front());
    counts.push_back(std::ssize(places));
  }
  return {list(firsts), list(inverse), list(counts)};
}

ValueId unique(Call& c) {
  const auto [x, axis] = with_axis(c);
  const std::vector<ValueId> found = c.on_host(
      {c.moved(x, axis, 0)},
      [sorted = c.flag("sorted", true)](const Tensors& given) { return distinct_rows(given[0], sorted); });
  for (size_t i = 0; i < found.size(); ++i) c.set_output(i + 1, found[i]);
  return c.gather(x, found[0], axis);
}

struct Box {
  float top, left, bottom, right;

  Box(const float* given, bool centred) : top(given[0]), left(given[1]), bottom(given[2]), right(given[3]) {
    if (centred) {
      top = given[1] - given[3] / 2, bottom = given[1] + given[3] / 2;
      left = given[0] - given[2] / 2, right = given[0] + given[2] / 2;
    }
    if (top > bottom) std::swap(top, bottom);
    if (left > right) std::swap(left, right);
  }
  float area() const { return (bottom - top) * (right - left); }
  /// Their intersection over their union.
  float overlap(const Box& other) const {
    const float height = std::min(bottom, other.bottom) - std::max(top, other.top);
    const float width = std::min(right, other.right) - std::max(left, other.left);
    return height > 0 && width > 0 ? height * width / (area() + other.area() - height * width) : 0;
  }
};

/// Of boxes, scores, the most to keep for a class, and the thresholds of overlap and score.
Tensor surviving_boxes(const Tensors& given, bool centred) {
  const Shape& shape = given[1].shape();
  const int64_t count = shape[2], most = given[2].integers().front();
  const double most_overlap = given[3].real_at(0), least_score = given[4].real_at(0);
  Shape chosen;
  for (int64_t row = 0; row < shape[0] * shape[1]; ++row) {
    const float* scores = given[1].elements<float>().data() + row * count;
    Shape order = axis_range(0, count);
    std::erase_if(order, [&](int64_t i) { return !(scores[i] > least_score); });
    std::ranges::stable_sort(order, std::greater<>(), [&](int64_t i) { return scores[i]; });
    std::vector<Box> kept;
    for (const int64_t i : order) {
      if (std::ssize(kept) >= most) break;
      const Box box(given[0].elements<float>().data() + (row / shape[1] * count + i) * 4, centred);
      if (std::ranges::any_of(kept, [&](const Box& other) { return box.overlap(other) > most_overlap; }))
        continue;
      kept.push_back(box);
      chosen.insert(chosen.end(), {row / shape[1], row % shape[1], i});
    }
  }
  return Tensor::of_integers(DType::i64, {std::ssize(chosen) / 3, 3}, chosen);
}

ValueId non_max_suppression(Call& c) {
  const ValueId boxes = c.cast(c.input(0, 3), DType::f32), scores = c.cast(c.input(1, 3), DType::f32);
  if (c.rank(scores) != 3 || c.shape(boxes) != Shape{c.shape(scores)[0], c.shape(scores)[2], 4}) {
    throw UserError("boxes of shape {} do not fit scores of shape {}", shape_text(c.shape(boxes)),
                    shape_text(c.shape(scores)));
  }
  const auto setting = [&](size_t index, double usual) {
    return c.has_input(index) ? c.scalar_input(index) : c.scalar(usual, DType::f32);
  };
  return c
      .on_host(
          {boxes, scores, setting(2, 0), setting(3, 0), setting(4, -std::numeric_limits<double>::infinity())},
          [centred = c.flag("center_point_box")](const Tensors& given) {
            return Tensors{surviving_boxes(given, centred)};
          })
      .front();
}

/// By elimination, which overwrites `matrix`.
double determinant_of(double* matrix, int64_t side) {
  double product = 1;
  for (int64_t column = 0; column < side && product != 0; ++column) {
    double* row = matrix + column * side;
    double* pivot = row;
    for (double* other = row; other != matrix + side * side; other += side) {
      if (std::abs(other[column]) > std::abs(pivot[column])) pivot = other;
    }
    if (pivot != row) std::swap_ranges(row, row + side, pivot);
    product *= pivot != row ? -row[column] : row[column];
    for (double* other = row + side; other != matrix + side * side; other += side) {
      const double factor = other[column] / row[column];
      for (int64_t i = column; i < side; ++i) other[i] -= factor * row[i];
    }
  }
  return product;
}

ValueId determinant(Call& c) {
  const ValueId x = c.input(0, 2);
  const Shape shape = c.shape(x), batch(shape.begin(), shape.end() - 2);
  const int64_t side = shape.back();
  if (shape[batch.size()] != side) throw UserError("its input, {}, is not square", shape_text(shape));
  return c
      .on_host({x},
               [batch, side](const Tensors& given) {
                 std::vector<double> matrices = given[0].reals(), results(element_count(batch));
                 for (int64_t i = 0; i < std::ssize(results); ++i)
                   results[i] = determinant_of(matrices.data() + i * side * side, side);
                 return Tensors{Tensor::of_reals(given[0].type(), batch, results)};
               })
      .front();
}

constexpr Converter host_table[] = {
    {"Compress", compress}, {"Det", determinant}, {"NonMaxSuppression", non_max_suppression},
    {"NonZero", non_zero},  {"Unique", unique},
};

}  // namespace

std::span<const Converter> host_converters() { return host_table; }

}  // namespace ridgeline::importer
