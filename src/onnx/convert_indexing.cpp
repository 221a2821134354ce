// Operators that pick elements by index.

#include <algorithm>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

/// Of the index tables that import scans.
constexpr int64_t most_indices = int64_t{1} << 24;

template <bool elements>
ValueId gather(Call& c) {
  const ValueId data = c.input(0), indices = c.input(1);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(data));
  check_known_indices(c, indices, c.shape(data)[axis]);
  return c.emit(Gather{axis, elements}, {data, indices});
}

/// The tuples along the last axis of `indices` as row-major places among the first dimensions of `data`, of
/// which the first `batch` are shared with `indices`. A tuple that is out of range gives a place that is too.
ValueId flat_places(Call& c, const Sizes& data, ValueId indices, int64_t batch) {
  const Sizes shape = c.shape(indices);
  const int64_t last = c.rank(indices) - 1, depth = shape.back();
  if (batch < 0 || batch > last || batch + depth > std::ssize(data) ||
      !std::equal(shape.begin(), shape.begin() + batch, data.begin(), assume_equal)) {
    throw UserError("indices of shape {} do not fit data of shape {}", shape_text(shape), shape_text(data));
  }
  indices = c.cast(indices, DType::i64);
  const auto number = [&](const Size& value) { return c.scalar(value, indices); };
  const auto stride = [&](int64_t axis) { return count_between(data, axis, batch + depth); };
  Sizes batches(shape.begin(), shape.begin() + batch);
  batches.resize(shape.size(), 1);
  ValueId place = c.scaled(c.reshape(c.iota(element_count(batches)), batches), stride(batch));
  for (int64_t i = 0; i < depth; ++i) {
    const Size& size = data[batch + i];
    const ValueId given = c.slice(indices, last, i, 1);
    check_known_indices(c, given, size);
    const ValueId index = c.apply(Fn::select, {c.less(given, number(0)), c.add(given, number(size)), given});
    const ValueId valid = c.apply(Fn::logical_and, {c.less(number(-1), index), c.less(index, number(size))});
    const ValueId offset = c.scaled(index, stride(batch + i + 1));
    place = c.add(place, c.select(valid, offset, number(count_between(data, 0, batch + depth))));
  }
  return c.expand(c.squeeze(place, {last}), {shape.begin(), shape.end() - 1});
}

/// `x` with its first `count` dimensions merged.
ValueId as_rows(Call& c, ValueId x, int64_t count) {
  Sizes shape = c.shape(x);
  const Size rows = count_between(shape, 0, count);
  shape.erase(shape.begin(), shape.begin() + count);
  shape.insert(shape.begin(), rows);
  return c.reshape(x, shape);
}

ValueId gather_nd(Call& c) {
  const ValueId data = c.input(0, 1), indices = c.input(1, 1);
  const int64_t batch = c.integer("batch_dims", 0);
  const ValueId places = flat_places(c, c.shape(data), indices, batch);
  return c.emit(Gather{}, {as_rows(c, data, batch + c.shape(indices).back()), places});
}

ValueId one_hot(Call& c) {
  const ValueId given = c.cast(c.input(0), DType::i64), values = c.reshape(c.input(2), {2});
  c.scalar_input(1);
  const Size depth = c.sizes_of(c.input(1), "depth", Call::any_count).front();
  const int64_t rank = c.rank(given) + 1;
  const int64_t axis = checked_axis(c.integer("axis", -1), rank);
  const ValueId classes = c.along(c.iota(depth), axis, rank);
  const ValueId wrapped = c.add(given, c.scalar(depth, given));
  const ValueId index = c.opset() < 11 ? given : c.select(c.less(given, c.scalar(0, given)), wrapped, given);
  Sizes shape = c.shape(given);
  shape.insert(shape.begin() + axis, 1);
  return c.apply(Fn::select, {c.apply(Fn::equal, {c.reshape(index, shape), classes}),
                              c.slice(values, 0, 1, 1), c.slice(values, 0, 0, 1)});
}

Scatter::Reduction read_reduction(Call& c) {
  return static_cast<Scatter::Reduction>(c.choice("reduction", {"none", "add", "mul", "max", "min"}));
}

ValueId scatter_elements(Call& c) {
  const ValueId data = c.input(0), indices = c.input(1);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(data));
  check_known_indices(c, indices, c.shape(data)[axis]);
  return c.emit(Scatter{axis, read_reduction(c)}, {data, indices, c.input(2)});
}

ValueId scatter_nd(Call& c) {
  const Scatter::Reduction reduction = read_reduction(c);
  const ValueId data = c.input(0, 1), indices = c.input(1, 1), updates = c.input(2, c.rank(indices) - 1);
  const ValueId places = flat_places(c, c.shape(data), indices, 0);
  const ValueId old_rows = as_rows(c, data, c.shape(indices).back());
  const ValueId new_rows = as_rows(c, updates, c.rank(indices) - 1);
  const Size rows = c.shape(old_rows).front(), count = element_count(c.shape(places));
  Sizes fitting = c.shape(old_rows);
  fitting.front() = count;
  if (!assume_same(c.shape(new_rows), fitting)) {
    throw UserError("updates of shape {} do not fit indices of shape {}", shape_text(c.shape(updates)),
                    shape_text(c.shape(indices)));
  }
  const std::optional<Constant> known = c.constant_of(places);
  if (!known || reduction != Scatter::Reduction::none || !rows.is_fixed() ||
      max_of(rows, count) > most_indices) {
    const ValueId each = c.expand(c.along(places, 0, std::ssize(fitting)), fitting);
    return c.reshape(c.emit(Scatter{0, reduction}, {old_rows, each, new_rows}), c.shape(data));
  }
  // An assignment to a slice exports so. Each row is then known to come from the data or from the updates.
  const Shape targets = known->load().integers();
  Shape sources = axis_range(0, rows);
  for (int64_t i = 0; i < count; ++i) sources[targets[i]] = rows + i;
  return c.reshape(c.gather(c.concat({old_rows, new_rows}, 0), c.integer_list(sources)), c.shape(data));
}

ValueId tensor_scatter(Call& c) {
  const ValueId cache = c.input(0, 2), update = c.input(1, c.rank(cache));
  const int64_t rank = c.rank(cache), axis = checked_axis(c.integer("axis", -2), rank);
  ValueId places = c.along(c.iota(c.shape(update)[axis]), axis, rank);
  if (c.has_input(2)) places = c.add(places, c.along(c.input(2), 0, rank));
  if (c.choice("mode", {"linear", "circular"}) == 1) {
    places = c.apply(Fn::mod, {places, c.scalar(c.shape(cache)[axis], places)});
  }
  check_known_indices(c, places, c.shape(cache)[axis]);
  return c.emit(Scatter{axis}, {cache, c.expand(places, c.shape(update)), update});
}

ValueId reverse_sequence(Call& c) {
  const ValueId x = c.input(0, 2);
  const int64_t rank = c.rank(x), time = checked_axis(c.integer("time_axis", 0), rank);
  const ValueId lengths = c.along(c.input(1), checked_axis(c.integer("batch_axis", 1), rank), rank);
  const ValueId steps = c.along(c.iota(c.shape(x)[time]), time, rank);
  const ValueId mirrored = c.sub(c.shifted(lengths, -1), steps);
  const ValueId places = c.select(c.less(steps, lengths), mirrored, steps);
  check_known_indices(c, places, c.shape(x)[time]);
  return c.emit(Gather{time, true}, {x, c.expand(places, c.shape(x))});
}

constexpr Converter indexing_table[] = {
    {"Gather", gather<false>},
    {"GatherElements", gather<true>},
    {"GatherND", gather_nd},
    {"OneHot", one_hot},
    {"ReverseSequence", reverse_sequence},
    {"Scatter", scatter_elements},
    {"ScatterElements", scatter_elements},
    {"ScatterND", scatter_nd},
    {"TensorScatter", tensor_scatter},
};

}  // namespace

void check_known_indices(Call& c, ValueId indices, const Size& size) {
  const std::optional<Constant> known = c.constant_of(indices);
  if (const std::optional<Size> highest = known ? std::nullopt : c.highest_of(indices);
      highest && !highest->is_fixed() && !c.sizes().counts_trips(*highest) && !c.sizes().counts_trips(size)) {
    // Checked with the sizes, it is refused by the name of the input that is too short or too long.
    assume(max_of(is_equal(element_count(c.shape(indices)), 0), is_at_most(*highest + 1, size)));
  }
  const int64_t count = known ? element_count(known->shape()) : 0;
  if (count == 0 || count > most_indices) return;
  const auto [lowest, highest] = std::ranges::minmax(known->load().integers());
  const bool low_fits = assume_at_most(-size, lowest);
  if (low_fits && assume_at_most(highest, size - 1)) return;
  throw UserError(
      "index {} is out of range for an axis of size {}. Check that the input shapes are ones "
      "that the model can take",
      low_fits ? highest : lowest, size);
}

std::span<const Converter> indexing_converters() { return indexing_table; }

}  // namespace ridgeline::importer
