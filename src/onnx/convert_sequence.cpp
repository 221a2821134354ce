// Sequences and optionals, which exist only while a model is imported.

#include "onnx/call.h"
#include "onnx/converters.h"
#include "onnx/limits.h"

namespace ridgeline::importer {
namespace {

/// Input `index`, or else `last`, as a place from 0 to `last` in a sequence of `size`.
int64_t position(Call& c, size_t index, int64_t size, int64_t last) {
  const int64_t given = c.has_input(index) ? c.known_integer(index, "position") : last;
  const int64_t place = given < 0 ? given + size : given;
  if (place < 0 || place > last)
    throw UserError("position {} is out of range for a sequence of {}", given, size);
  return place;
}

ValueId empty(Call& c) {
  c.irrelevant("dtype");
  return c.sequence_of({});
}

ValueId at(Call& c) {
  const std::vector<ValueId> items = c.sequence_input(0);
  return items[position(c, 1, std::ssize(items), std::ssize(items) - 1)];
}

ValueId insert(Call& c) {
  std::vector<ValueId> items = c.sequence_input(0);
  items.insert(items.begin() + position(c, 2, std::ssize(items), std::ssize(items)), c.input(1));
  return c.sequence_of(std::move(items));
}

ValueId erase(Call& c) {
  std::vector<ValueId> items = c.sequence_input(0);
  items.erase(items.begin() + position(c, 1, std::ssize(items), std::ssize(items) - 1));
  return c.sequence_of(std::move(items));
}

ValueId split_to_sequence(Call& c) {
  const ValueId x = c.input(0);
  const int64_t axis = checked_axis(c.integer("axis", 0), c.rank(x)), total = c.shape(x)[axis];
  const bool keeps_axis = c.flag("keepdims", true) || c.has_input(1);
  Shape sizes = c.has_input(1) ? c.known_integers(1, "split") : Shape{1};
  if (!c.has_input(1) || c.rank(c.input(1)) == 0) {
    const int64_t each = sizes.front();
    if (each < 1 || total / each > static_cast<int64_t>(most_nodes))
      throw UserError("it cannot split {} elements into parts of {}", total, each);
    sizes.assign(total / each, each);
    if (total % each != 0) sizes.push_back(total % each);
  }
  std::vector<ValueId> parts;
  int64_t start = 0;
  for (const int64_t size : sizes) {
    if (size < 0 || size > total - start) break;
    parts.push_back(keeps_axis ? c.slice(x, axis, start, size) : c.item(x, axis, start));
    start += size;
  }
  if (start != total || parts.size() != sizes.size())
    throw UserError("its parts do not add up to {} elements", total);
  return c.sequence_of(std::move(parts));
}

ValueId join(Call& c) {
  const std::vector<ValueId> items = c.sequence_input(0);
  if (items.empty()) throw UserError("its sequence is empty, so its result has no shape");
  const bool stacks = c.flag("new_axis");
  const int64_t axis = checked_axis(c.required<int64_t>("axis"), c.rank(items.front()) + (stacks ? 1 : 0));
  return stacks ? c.stack(items, axis) : c.concat(items, axis);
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
    {"SequenceConstruct", [](Call& c) { return c.sequence_of(c.inputs()); }},
    {"SequenceEmpty", empty},
    {"SequenceErase", erase},
    {"SequenceInsert", insert},
    {"SequenceLength",
     [](Call& c) { return c.scalar(static_cast<double>(c.sequence_input(0).size()), DType::i64); }},
    {"SplitToSequence", split_to_sequence},
};

}  // namespace

std::span<const Converter> sequence_converters() { return sequence_table; }

}  // namespace ridgeline::importer
