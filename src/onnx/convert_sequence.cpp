// Sequences and optionals, which exist only while a model is imported.

#include <algorithm>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

/// A split into more equal parts than this stays one tensor, which a loop can read without being unrolled.
constexpr int64_t few_parts = 16;

/// Input `index`, or else `last`, as a place from 0 to `last` in a sequence of `size`.
int64_t position(Call& c, size_t index, int64_t size, int64_t last) {
  const int64_t given = c.has_input(index) ? c.known_integer(index, "position") : last;
  const int64_t place = given < 0 ? given + size : given;
  if (place < 0 || place > last)
    throw UserError("position {} is out of range for a sequence of {}", given, size);
  return place;
}

ValueId list_of_items(Call& c, const std::vector<ValueId>& items) {
  Runs runs;
  for (const ValueId item : items) runs.push_back({item});
  return c.sequence_of(std::move(runs));
}

Size length_of(const Call& c, const Runs& runs) {
  Size length;
  for (const Run& run : runs) length += count_of(c, run);
  return length;
}

ValueId empty(Call& c) {
  c.irrelevant("dtype");
  return c.sequence_of({});
}

ValueId at(Call& c) {
  const Runs runs = c.sequence_input(0);
  if (!std::ranges::all_of(runs, &Run::is_item)) {
    c.integer_input(1, "position");
    const ValueId place = c.scalar_input(1);
    // The items at either end are found without counting the others.
    if (c.constant_of(place)) {
      const int64_t given = c.known_integer(1, "position");
      const auto steps = static_cast<size_t>(given < 0 ? -(given + 1) : given);
      if (steps < runs.size()) {
        const std::span passed =
            given < 0 ? std::span(runs).last(steps + 1) : std::span(runs).first(steps + 1);
        if (std::ranges::all_of(passed, &Run::is_item))
          return (given < 0 ? passed.front() : passed.back()).value;
      }
    }
    if (const std::optional<Run> all = one_run(c, runs)) return item_at(c, *all, place);
  }
  const std::vector<ValueId> items = items_of(c, runs);
  return items[position(c, 1, std::ssize(items), std::ssize(items) - 1)];
}

ValueId insert(Call& c) {
  Runs runs = c.sequence_input(0);
  if (!c.has_input(2)) {
    runs.push_back({c.input(1)});
    return c.sequence_of(std::move(runs));
  }
  std::vector<ValueId> items = items_of(c, runs);
  items.insert(items.begin() + position(c, 2, std::ssize(items), std::ssize(items)), c.input(1));
  return list_of_items(c, items);
}

ValueId erase(Call& c) {
  std::vector<ValueId> items = items_of(c, c.sequence_input(0));
  items.erase(items.begin() + position(c, 1, std::ssize(items), std::ssize(items) - 1));
  return list_of_items(c, items);
}

[[noreturn]] void refuse_parts(const Size& total) {
  throw UserError("its parts do not add up to {} elements", total);
}

ValueId split_by_sizes(Call& c, ValueId x, int64_t axis, const Sizes& sizes, bool keeps_axis = true) {
  const Size total = c.shape(x)[axis];
  Runs parts;
  Size start;
  for (const Size& size : sizes) {
    if (!assume_at_most(0, size) || !assume_at_most(size, total - start)) refuse_parts(total);
    parts.push_back({keeps_axis ? c.slice(x, axis, start, size) : c.item(x, axis, start)});
    start += size;
  }
  if (!assume_equal(start, total)) refuse_parts(total);
  return c.sequence_of(std::move(parts));
}

/// `count` parts of `each`, as a stack.
Run even_parts(Call& c, ValueId x, int64_t axis, const Size& count, const Size& each,
               bool keeps_axis = true) {
  Sizes shape = c.shape(x);
  if (!assume_equal(count * each, shape[axis])) refuse_parts(shape[axis]);
  shape[axis] = count;
  if (keeps_axis) shape.insert(shape.begin() + axis + 1, each);
  return {c.moved(c.reshape(x, shape), axis, 0), Run::Kind::stack};
}

/// Parts of `each`, and a shorter one for what is left.
ValueId split_evenly(Call& c, ValueId x, int64_t axis, const Size& each, bool keeps_axis) {
  const Size total = c.shape(x)[axis];
  if (!assume_at_most(1, each)) throw UserError("it cannot split {} elements into parts of {}", total, each);
  const Size count = ceil_div(total, each);
  if (count.is_fixed() && count <= few_parts) {
    Sizes sizes(int64_t{count}, each);
    if (!sizes.empty()) sizes.back() = total - (count - 1) * each;
    return split_by_sizes(c, x, axis, sizes, keeps_axis);
  }
  if (count * each == total) return c.sequence_of({even_parts(c, x, axis, count, each, keeps_axis)});
  const ValueId left = c.sub(c.scalar(total, DType::i64), c.scaled(c.iota(count), each));
  return c.sequence_of({ragged_run(c, x, axis, c.apply(Fn::min, {left, c.scalar(each, left)}))});
}

ValueId split_to_sequence(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(x));
  const bool keeps_axis = c.flag("keepdims", true);
  if (!c.has_input(1)) return split_evenly(c, x, axis, 1, keeps_axis);
  const ValueId split = c.integer_input(1, "split");
  if (c.rank(split) == 0) {
    // ONNX ignores `keepdims` here, but PyTorch's `unbind` counts on it, and ONNX Runtime obliges.
    const Size each = c.size_input(1, "split", Call::any_count);
    return split_evenly(c, x, axis, each, keeps_axis || int64_t{each} != 1);
  }

  const Size count = element_count(c.shape(split)), total = c.shape(x)[axis];
  const bool is_few = count.is_fixed() && count <= few_parts;
  if (const std::optional<int64_t> each = c.filling_of(split); each && *each >= 0 && !is_few)
    return c.sequence_of({even_parts(c, x, axis, count, *each)});
  if (is_few || c.constant_of(split))
    return split_by_sizes(c, x, axis, c.size_list(1, "split", Call::any_count));
  const ValueId lengths = c.reshape(c.cast(split, DType::i64), {count});
  // A negative length makes one of these sums miss.
  const auto sum_of = [&](ValueId terms) { return c.reduce(Reduce::Kind::sum, terms, {0}); };
  const Sizes sums = c.sizes_of(c.concat({sum_of(lengths), sum_of(c.apply(Fn::abs, {lengths}))}, 0), "split");
  if (!assume_equal(sums[0], total) || !assume_equal(sums[1], total)) refuse_parts(total);
  return c.sequence_of({ragged_run(c, x, axis, lengths)});
}

ValueId join(Call& c) {
  const Runs runs = compacted(c, c.sequence_input(0));
  if (runs.empty()) throw UserError("its sequence is empty, so its result has no shape");
  const bool stacks = c.flag("new_axis");
  const auto axis = c.required<int64_t>("axis");
  std::vector<ValueId> parts;
  for (const Run& run : runs) {
    if (!stacks) {
      parts.push_back(joined_along(c, run, axis));
    } else if (run.is_item()) {
      parts.push_back(c.unsqueeze(run.value, checked_axis(axis, c.rank(run.value) + 1)));
    } else {
      const ValueId stack = stack_of(c, run);
      parts.push_back(c.moved(stack, 0, checked_axis(axis, c.rank(stack))));
    }
  }
  return c.concat(parts, checked_axis(axis, c.rank(parts.front())));
}

ValueId optional(Call& c) {
  c.irrelevant("type");
  return c.has_input(0) ? c.input(0) : c.sequence_of({});
}

ValueId has_element(Call& c) {
  const bool has = c.has_input(0) && c.any_input(0) >= 0;
  if (c.has_input(0) && !has && !c.sequence_input(0).empty())
    throw UserError("optional sequences are not supported");
  return c.scalar(has ? 1 : 0, DType::boolean);
}

constexpr Converter sequence_table[] = {
    {"ConcatFromSequence", join},
    {"Optional", optional},
    {"OptionalGetElement", [](Call& c) { return c.input(0); }},
    {"OptionalHasElement", has_element},
    {"SequenceAt", at},
    {"SequenceConstruct", [](Call& c) { return list_of_items(c, c.inputs()); }},
    {"SequenceEmpty", empty},
    {"SequenceErase", erase},
    {"SequenceInsert", insert},
    {"SequenceLength", [](Call& c) { return c.scalar(length_of(c, c.sequence_input(0)), DType::i64); }},
    {"SplitToSequence", split_to_sequence},
};

}  // namespace

std::span<const Converter> sequence_converters() { return sequence_table; }

}  // namespace ridgeline::importer
