#include "onnx/taps.h"
#include "onnx/converters.h"

namespace ridgeline::importer {

Taps linear_taps(Call& c, ValueId position) {
  const ValueId low = c.apply(Fn::floor, {position}), past = c.sub(position, low);
  return {{low, c.sub(c.scalar(1, past), past)}, {c.shifted(low, 1), past}};
}

Taps cubic_taps(Call& c, ValueId position, double a) {
  const auto polynomial = [&](ValueId x, std::initializer_list<double> coefficients) {
    ValueId sum = no_value;
    for (const double next : coefficients)
      sum = sum == no_value ? c.scalar(next, x) : c.shifted(c.mul(sum, x), next);
    return sum;
  };
  const ValueId low = c.apply(Fn::floor, {position});
  Taps taps;
  for (int offset = -1; offset <= 2; ++offset) {
    const ValueId index = c.shifted(low, offset), distance = c.apply(Fn::abs, {c.sub(position, index)});
    const bool near = offset == 0 || offset == 1;
    taps.push_back({index, near ? polynomial(distance, {a + 2, -(a + 3), 0, 1})
                                : polynomial(distance, {a, -5 * a, 8 * a, -4 * a})});
  }
  return taps;
}

Taps with_zero_padding(Call& c, Taps taps, const Size& size) {
  for (Tap& tap : taps) tap.inside = c.between(tap.index, 0, size - 1);
  return taps;
}

ValueId held_index(Call& c, const Tap& tap, const Size& size) {
  return c.clamped(c.cast(tap.index, DType::i64), 0, size - 1);
}

std::vector<ValueId> weighted_pixels(Call& c, ValueId image, ValueId item, const std::vector<Taps>& axes) {
  const Sizes shape = c.shape(image);
  const auto joined = [&](Fn fn, ValueId a, ValueId b) {
    return a == no_value ? b : b == no_value ? a : c.apply(fn, {a, b});
  };
  // Here an index is a row of the table below.
  Taps corners{{item}};
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    Taps next;
    for (const Tap& tap : axes[axis]) {
      const ValueId index = held_index(c, tap, shape[axis + 2]);
      for (const Tap& corner : corners) {
        next.push_back({c.add(c.scaled(corner.index, shape[axis + 2]), index),
                        joined(Fn::mul, corner.weight, tap.weight),
                        joined(Fn::logical_and, corner.inside, tap.inside)});
      }
    }
    corners = std::move(next);
  }
  const int64_t rank = c.rank(image);
  const ValueId table =
      c.reshape(c.moved(image, 1, rank - 1), {shape[0] * count_between(shape, 2, rank), shape[1]});
  std::vector<ValueId> terms;
  for (const Tap& corner : corners) {
    check_known_indices(c, corner.index, c.shape(table)[0]);
    ValueId term = c.gather(table, corner.index);
    if (corner.weight != no_value) {
      term = c.mul(term, c.cast(c.unsqueeze(corner.weight, c.rank(corner.weight)), c.type(term)));
    }
    if (corner.inside != no_value)
      term = c.select(c.unsqueeze(corner.inside, c.rank(corner.inside)), term, c.scalar(0, term));
    terms.push_back(term);
  }
  return terms;
}

}  // namespace ridgeline::importer
