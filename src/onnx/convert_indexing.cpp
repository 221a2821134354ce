// Operators that pick elements by index.

#include <algorithm>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

/// Of the index tables that import builds or scans.
constexpr int64_t most_indices = int64_t{1} << 24;

/// Indices that are known at build time are refused there if they are out of range.
void check_known_indices(Call& c, ValueId indices, int64_t size) {
  const std::optional<Constant> known = c.constant_of(indices);
  if (!known || element_count(known->shape()) > most_indices) return;
  for (const int64_t index : known->load().integers()) {
    if (index < -size || index >= size) {
      throw UserError(
          "index {} is out of range for an axis of size {}. Check that the input shapes are ones "
          "that the model can take",
          index, size);
    }
  }
}

template <bool elements>
ValueId gather(Call& c) {
  const ValueId data = c.input(0), indices = c.input(1);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(data));
  check_known_indices(c, indices, c.shape(data)[axis]);
  return c.emit(Gather{axis, elements}, {data, indices});
}

/// The tuples along the last axis of `indices` as row-major places among the first dimensions of `data`, of
/// which the first `batch` are shared with `indices`. A tuple that is out of range gives a place that is too.
ValueId flat_places(Call& c, const Shape& data, ValueId indices, int64_t batch) {
  const Shape shape = c.shape(indices);
  const int64_t last = c.rank(indices) - 1, depth = shape.back();
  if (batch < 0 || batch > last || batch + depth > std::ssize(data) ||
      !std::equal(shape.begin(), shape.begin() + batch, data.begin())) {
    throw UserError("indices of shape {} do not fit data of shape {}", shape_text(shape), shape_text(data));
  }
  indices = c.cast(indices, DType::i64);
  const auto number = [&](int64_t value) { return c.scalar(static_cast<double>(value), indices); };
  const auto stride = [&](int64_t axis) {
    return static_cast<double>(count_between(data, axis, batch + depth));
  };
  Shape batches(shape.begin(), shape.begin() + batch);
  batches.resize(shape.size(), 1);
  ValueId place = c.scaled(c.reshape(c.iota(element_count(batches)), batches), stride(batch));
  for (int64_t i = 0; i < depth; ++i) {
    const int64_t size = data[batch + i];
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
  Shape shape = c.shape(x);
  const int64_t rows = count_between(shape, 0, count);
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

/// With known indices, as an assignment to a slice exports, each row comes from the data or from the updates.
ValueId scatter_nd(Call& c) {
  c.choice("reduction", {"none"});
  const ValueId data = c.input(0, 1), indices = c.input(1, 1), updates = c.input(2, c.rank(indices) - 1);
  c.known(1, "indices");
  const Shape places = c.constant_of(flat_places(c, c.shape(data), indices, 0))->load().integers();
  const ValueId old_rows = as_rows(c, data, c.shape(indices).back());
  const ValueId new_rows = as_rows(c, updates, c.rank(indices) - 1);
  const int64_t rows = c.shape(old_rows).front();
  if (c.shape(new_rows).front() != std::ssize(places)) {
    throw UserError("updates of shape {} do not fit indices of shape {}", shape_text(c.shape(updates)),
                    shape_text(c.shape(indices)));
  }
  if (std::max(rows, std::ssize(places)) > most_indices) {
    throw UserError("it indexes over {} rows, which is the limit", most_indices);
  }
  Shape sources = axis_range(0, rows);
  for (int64_t i = 0; i < std::ssize(places); ++i) sources[places[i]] = rows + i;
  return c.reshape(c.emit(Gather{}, {c.emit(Concat{}, {old_rows, new_rows}), c.integer_list(sources)}),
                   c.shape(data));
}

ValueId one_hot(Call& c) {
  const ValueId given = c.cast(c.input(0), DType::i64), values = c.reshape(c.input(2), {2});
  c.scalar_input(1);
  const int64_t depth = c.known(1, "depth").integers().front(), rank = c.rank(given) + 1;
  const int64_t axis = checked_axis(c.integer("axis", -1), rank);
  const ValueId classes = c.along(c.iota(depth), axis, rank);
  const ValueId wrapped = c.add(given, c.scalar(static_cast<double>(depth), given));
  const ValueId index = c.select(c.less(given, c.scalar(0, given)), wrapped, given);
  Shape shape = c.shape(given);
  shape.insert(shape.begin() + axis, 1);
  return c.apply(Fn::select, {c.apply(Fn::equal, {c.reshape(index, shape), classes}),
                              c.slice(values, 0, 1, 1), c.slice(values, 0, 0, 1)});
}

constexpr Converter table[] = {
    {"Gather", gather<false>}, {"GatherElements", gather<true>}, {"GatherND", gather_nd},
    {"OneHot", one_hot},       {"ScatterND", scatter_nd},
};

}  // namespace

std::span<const Converter> indexing_converters() { return table; }

}  // namespace ridgeline::importer
