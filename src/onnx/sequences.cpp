#include "onnx/sequences.h"

#include <algorithm>

#include "onnx/call.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

using enum Run::Kind;

/// For ragged items, the size on their axis is that of all together.
Sizes item_shape(const Composer& c, const Run& run) {
  if (run.kind == earlier) throw UserError("it reads a sequence that its loop adds to");
  const Sizes shape = c.shape(run.value);
  return run.kind == stack ? Sizes(shape.begin() + 1, shape.end()) : shape;
}

Symbol any_length(const Composer& c, const Run& run) {
  const int64_t mean =
      c.shape(run.value)[run.axis].typical() / std::max<int64_t>(count_of(c, run).typical(), 1);
  return {.most = most_elements, .typical = std::max<int64_t>(mean, 1)};
}

ValueId lengths_along(Call& c, const Run& run, int64_t axis) {
  if (run.kind == ragged) return run.lengths;
  return c.expand(c.integer_list({item_shape(c, run)[axis]}), {count_of(c, run)});
}

}  // namespace

Run ragged_run(Composer& c, ValueId joined, int64_t axis, ValueId lengths) {
  return {joined, ragged, axis, lengths, c.emit(CumSum{}, {lengths})};
}

Size count_of(const Composer& c, const Run& run) {
  if (run.kind == earlier) throw UserError("it counts a sequence that its loop adds to");
  return run.is_item() ? Size(1) : c.shape(run.kind == stack ? run.value : run.lengths)[0];
}

ValueId item_at(Call& c, const Run& run, ValueId position) {
  if (run.is_item()) return run.value;
  const Size count = count_of(c, run);
  const auto element = [&](ValueId x) {
    if (!c.constant_of(position)) return c.gather(x, position);
    const int64_t given = c.constant_of(position)->load().converted(DType::i64).integers()[0];
    return c.item(x, 0, given < 0 ? count + given : Size(given));
  };
  if (run.kind == stack) return element(run.value);
  const ValueId length = element(run.lengths);
  const Sizes part =
      c.sizes_of(c.stack({c.sub(element(run.ends), length), length}, 0), "item's size", any_length(c, run));
  return c.slice(run.value, run.axis, part[0], part[1]);
}

std::vector<ValueId> items_of(Call& c, const Runs& runs) {
  std::vector<ValueId> items;
  for (const Run& run : runs) {
    const int64_t count = count_of(c, run);
    if (items.size() + count > most_nodes)
      throw UserError("its sequence has over {} items, which is the limit", most_nodes);
    for (int64_t i = 0; i < count; ++i)
      items.push_back(run.is_item() ? run.value : item_at(c, run, c.scalar(Size(i), DType::i64)));
  }
  return items;
}

ValueId stack_of(Call& c, const Run& run) {
  Sizes shape = item_shape(c, run);
  if (run.kind != ragged) return run.is_item() ? c.unsqueeze(run.value, 0) : run.value;
  const ValueId longest = c.reduce(Reduce::Kind::max, c.concat({run.lengths, c.integer_list({0})}, 0), {0});
  const Size count = count_of(c, run), length = c.sizes_of(longest, "items' size", any_length(c, run))[0];
  if (!assume_equal(shape[run.axis], count * length)) throw UserError("its items differ in shape");
  shape[run.axis] = length;
  shape.insert(shape.begin() + run.axis, count);
  return c.moved(c.reshape(run.value, shape), run.axis, 0);
}

ValueId joined_along(Call& c, const Run& run, int64_t axis) {
  axis = checked_axis(axis, std::ssize(item_shape(c, run)));
  if (run.is_item() || (run.kind == ragged && run.axis == axis)) return run.value;
  const ValueId side_by_side = c.moved(stack_of(c, run), 0, axis);
  Sizes shape = c.shape(side_by_side);
  shape[axis + 1] *= shape[axis];
  shape.erase(shape.begin() + axis);
  return c.reshape(side_by_side, shape);
}

std::optional<Run> one_run(Call& c, const Runs& runs, const std::function<bool(const Size&)>& varies) {
  const Sizes first = item_shape(c, runs.front());
  std::set<int64_t> uneven;
  for (const Run& run : runs) {
    const Sizes shape = item_shape(c, run);
    if (shape.size() != first.size()) return std::nullopt;
    if (run.kind == ragged) uneven.insert(run.axis);
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] != first[axis] || (varies && varies(shape[axis]))) uneven.insert(axis);
    }
  }
  if (uneven.size() > 1) return std::nullopt;
  if (runs.size() == 1 && runs[0].kind == ragged) return runs[0];
  const int64_t axis = uneven.empty() ? 0 : *uneven.begin();
  std::vector<ValueId> values, lengths;
  for (const Run& run : runs) {
    values.push_back(uneven.empty() ? stack_of(c, run) : joined_along(c, run, axis));
    if (!uneven.empty()) lengths.push_back(lengths_along(c, run, axis));
  }
  const ValueId all = c.concat(values, axis);
  return uneven.empty() ? Run{all, stack} : ragged_run(c, all, axis, c.concat(lengths, 0));
}

Runs compacted(Call& c, const Runs& runs) {
  if (std::ranges::all_of(runs, &Run::is_item) || runs.front().kind == earlier) return runs;
  const std::optional<Run> all = one_run(c, runs);
  return all ? Runs{*all} : runs;
}

}  // namespace ridgeline::importer
