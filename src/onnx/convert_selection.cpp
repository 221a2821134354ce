// Operators that pick elements by their values. A kernel finds the places, and the host reads only how many
// there are.

#include <cmath>
#include <limits>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

ValueId flattened(Call& c, ValueId x) { return c.reshape(x, {element_count(c.shape(x))}); }

/// The row-major places at which `x` is not zero.
ValueId true_places(Call& c, ValueId x) {
  // Indexing several tensors by one mask exports as a NonZero for each.
  if (const auto found = c.sizes().true_places().find(x); found != c.sizes().true_places().end())
    return found->second;
  const Size all = element_count(c.shape(x));
  if (all == 0) return c.integer_list({});
  const std::vector<ValueId> found = c.emit_all(NonZero{}, {c.reshape(c.cast(x, DType::boolean), {1, all})});
  const Symbol bounds{.most = std::min(all.most(), most_elements),
                      .typical = std::min(all.generic(), Call::any_count.typical)};
  const Size count = c.sizes_of(found[NonZero::counts], "count", bounds, {found[NonZero::places]}).front();
  return c.sizes().true_places()[x] = c.slice(flattened(c, found[NonZero::places]), 0, 0, count);
}

/// The coordinates of row-major `places` in `shape`, as a matrix with a row for each dimension.
ValueId coordinates_of(Call& c, ValueId places, const Sizes& shape) {
  if (shape.size() == 1) return c.unsqueeze(places, 0);
  const ValueId steps = c.div(places, c.along(c.integer_list(row_major_strides(shape)), 0, 2));
  return c.apply(Fn::mod, {steps, c.along(c.integer_list(shape), 0, 2)});
}

ValueId non_zero(Call& c) {
  const ValueId x = c.input(0);
  return c.slice(coordinates_of(c, true_places(c, x), with_rank(c.shape(x), 1)), 0, 0, c.rank(x));
}

/// Input 0 and the axis to pick along. Without that attribute, the input is flattened.
std::pair<ValueId, int64_t> with_axis(Call& c) {
  const ValueId x = c.input(0);
  if (const std::optional<int64_t> axis = c.find<int64_t>("axis")) return {x, checked_axis(*axis, c.rank(x))};
  return {flattened(c, x), 0};
}

ValueId compress(Call& c) {
  const auto [x, axis] = with_axis(c);
  const ValueId condition = c.input(1, 1);
  return c.gather(
      x, true_places(c, c.slice(condition, 0, 0, min_of(c.shape(condition)[0], c.shape(x)[axis]))), axis);
}

/// The places of a vector's elements from the smallest to the largest, with NaN last. Equal ones keep their
/// order.
ValueId sorting_order(Call& c, ValueId x) { return c.emit(Top{0, c.shape(x)[0], false}, {x}); }

/// The vector that has `values` at the places `order`, which name each once.
ValueId unsorted(Call& c, ValueId values, ValueId order) {
  return c.emit(Scatter{}, {values, order, values});
}

/// Sorts the rows, and finds where each run of equal ones starts.
ValueId unique(Call& c) {
  const auto [x, axis] = with_axis(c);
  const Sizes shape = c.shape(c.moved(x, axis, 0));
  const Size& count = shape[0];
  const int64_t width = count_between(shape, 1, c.rank(x));
  const ValueId rows = c.reshape(
      c.cast(c.moved(x, axis, 0), c.type(x) == DType::boolean ? DType::u8 : c.type(x)), {count, width});
  const ValueId places = c.iota(count), zero = c.scalar(0, places);
  ValueId order = places;
  for (int64_t column = width; column-- > 0;)
    order = c.gather(order, sorting_order(c, c.gather(c.item(rows, 1, column), order)));
  const ValueId sorted = c.gather(rows, order),
                before = c.gather(sorted, c.apply(Fn::max, {c.shifted(places, -1), zero}));
  ValueId same = c.apply(Fn::equal, {sorted, before});
  if (is_float(c.type(x)))
    same =
        c.apply(Fn::logical_or, {same, c.both(c.apply(Fn::is_nan, {sorted}), c.apply(Fn::is_nan, {before}))});
  const ValueId matches = c.squeeze(c.reduce(Reduce::Kind::sum, c.cast(same, DType::i64), {1}), {1});
  const ValueId is_first = c.apply(
      Fn::logical_or, {c.less(matches, c.scalar(width, matches)), c.apply(Fn::equal, {places, zero})});

  const ValueId starts = true_places(c, is_first);
  const Size distinct = c.shape(starts)[0];
  ValueId firsts = c.gather(order, starts);
  ValueId inverse = unsorted(c, c.shifted(c.emit(CumSum{}, {c.cast(is_first, DType::i64)}), -1), order);
  ValueId counts = c.sub(c.slice(c.concat({starts, c.integer_list({count})}, 0), 0, 1, distinct), starts);
  if (!c.flag("sorted", true)) {
    const ValueId by_place = sorting_order(c, firsts);
    firsts = c.gather(firsts, by_place), counts = c.gather(counts, by_place);
    inverse = c.gather(unsorted(c, c.iota(distinct), by_place), inverse);
  }
  c.set_output(1, firsts);
  c.set_output(2, inverse);
  c.set_output(3, counts);
  return c.gather(x, firsts, axis);
}

ValueId non_max_suppression(Call& c) {
  const ValueId boxes = c.cast(c.input(0, 3), DType::f32), scores = c.cast(c.input(1, 3), DType::f32);
  const auto setting = [&](size_t index, double usual, DType type) {
    return c.has_input(index) ? c.cast(c.scalar_input(index), type) : c.scalar(usual, type);
  };
  const ValueId most = setting(2, 0, DType::i64);
  Suppress op{c.flag("center_point_box"), c.shape(scores).back()};
  if (c.constant_of(most))
    op.room = min_of(op.room, std::clamp<int64_t>(c.sizes_of(most, "limit").front(), 0, Size::limit));
  const ValueId kept = c.emit(op, {boxes, scores, most, setting(3, 0, DType::f32),
                                   setting(4, -std::numeric_limits<double>::infinity(), DType::f32)});
  const ValueId places = true_places(c, c.less(c.scalar(-1, kept), kept));
  const Sizes shape = c.shape(kept), column{c.shape(places)[0], 1};
  const ValueId groups = shape[0] * shape[1] == 1
                             ? c.filled({column[0], 2}, 0, DType::i64)
                             : c.transpose(c.slice(coordinates_of(c, places, shape), 0, 0, 2), {1, 0});
  return c.concat({groups, c.reshape(c.gather(flattened(c, kept), places), column)}, 1);
}

/// TensorRT's plugin. It keeps a fixed number of boxes, over all classes, and zeros stand for those that it
/// lacks.
ValueId efficient_nms(Call& c) {
  c.irrelevant("plugin_version");
  c.irrelevant("plugin_namespace");
  ValueId boxes = c.cast(c.input(0, 3), DType::f32), scores = c.cast(c.input(1, 3), DType::f32);
  const Size batch = c.shape(scores)[0], count = c.shape(scores)[1], classes = c.shape(scores)[2],
             all = count * classes;
  if (c.rank(boxes) == 3) boxes = c.unsqueeze(boxes, 2);
  if (c.rank(boxes) != 4 || c.rank(scores) != 3)
    throw UserError("it needs boxes of B,N,4 or B,N,C,4, and scores of B,N,C");
  if (c.flag("box_coding")) {
    const ValueId centre = c.slice(boxes, 3, 0, 2), half = c.scaled(c.slice(boxes, 3, 2, 2), 0.5);
    boxes = c.concat({c.sub(centre, half), c.add(centre, half)}, 3);
  }
  boxes = c.reshape(c.expand(boxes, {batch, count, classes, 4}), {batch, all, 4});
  if (c.flag("score_activation")) scores = c.apply(Fn::sigmoid, {scores});
  const ValueId each_class = c.iota(classes),
                none = c.scalar(-std::numeric_limits<double>::infinity(), scores);
  if (const int64_t background = c.integer("background_class", -1); background >= 0)
    scores = c.select(c.apply(Fn::equal, {each_class, c.scalar(background, each_class)}), none, scores);
  scores = c.reshape(scores, {batch, 1, all});
  const ValueId labels = c.reshape(c.expand(each_class, {batch, count, classes}), {batch, 1, all});
  // Its thresholds count where they are met, and those of Suppress where they are passed.
  const auto threshold = [&](std::string_view name) {
    return c.scalar(std::nextafter(static_cast<float>(c.required<double>(name)), -INFINITY), DType::f32);
  };
  const auto most = c.required<int64_t>("max_output_boxes");
  const ValueId kept =
      c.squeeze(c.emit(Suppress{false, most},
                       {boxes, scores, c.scalar(most, DType::i64), threshold("iou_threshold"),
                        threshold("score_threshold"), c.flag("class_agnostic") ? no_value : labels}),
                {1});
  const ValueId found = c.less(c.scalar(-1, kept), kept),
                places = c.apply(Fn::max, {kept, c.scalar(0, kept)});
  const auto picked = [&](ValueId x, DType type) {
    const Sizes shape{batch, most, element_count(c.shape(x)) == batch * all ? 1 : 4};
    const ValueId rows = c.emit(
        Gather{1, true}, {c.reshape(x, {batch, all, shape[2]}), c.expand(c.unsqueeze(places, 2), shape)});
    return c.cast(c.select(c.unsqueeze(found, 2), rows, c.scalar(0, rows)), type);
  };
  c.set_output(1, picked(boxes, c.type(c.input(0))));
  c.set_output(2, c.squeeze(picked(scores, c.type(c.input(1))), {2}));
  c.set_output(3, c.squeeze(picked(labels, DType::i32), {2}));
  return c.reduce(Reduce::Kind::sum, c.cast(found, DType::i32), {1});
}

constexpr Converter selection_table[] = {
    {"Compress", compress},
    {"EfficientNMS_TRT", efficient_nms},
    {"NonMaxSuppression", non_max_suppression},
    {"NonZero", non_zero},
    {"TRT.EfficientNMS_TRT", efficient_nms},
    {"Unique", unique},
    {"trt.plugins.EfficientNMS_TRT", efficient_nms},
};

}  // namespace

std::span<const Converter> selection_converters() { return selection_table; }

}  // namespace ridgeline::importer
