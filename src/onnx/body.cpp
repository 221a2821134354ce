#include "onnx/body.h"

#include <algorithm>

namespace ridgeline::importer {

ValueId tensor_output(ValueId id) {
  if (id < 0) throw UserError("its body gives a sequence where a tensor is needed");
  return id;
}

std::string Body::carried_place(size_t index, size_t axis) const {
  return fmt::format("{}.{}[{}]", place_, index, axis);
}

void Body::for_each_captured(const std::function<void(ValueId&)>& visit) {
  for (ValueId& id : captured_) {
    if (!is_sequence(id)) {
      visit(id);
      continue;
    }
    Runs runs = c_.runs_of(id);
    for (Run& run : runs) {
      for (ValueId* tensor : {&run.value, &run.lengths, &run.ends}) {
        if (*tensor >= 0) visit(*tensor);
      }
    }
    id = c_.sequence_of(std::move(runs));
  }
}

Body::Body(Call& c, const GraphRecord& graph, const Size& enters, const std::vector<ValueId>& carried,
           const std::vector<ValueId>& given)
    : c_(c), graph_(graph), place_(c.sizes().place_in(c.name())), captured_(c.scopes().captured_by(graph)) {
  // Or else each trip that reads an item would join them anew.
  for (ValueId& id : captured_) {
    if (is_sequence(id)) id = c.sequence_of(compacted(c, c.runs_of(id)));
  }
  OpenSizes& sizes = c.sizes();
  sizes.record(c.name());
  enter_ = {.enters = enters, .trip = sizes.define_trip(place_), .carried = std::ssize(carried)};
  std::vector<ValueId> inputs = carried;
  for (size_t i = 0; i < carried.size(); ++i) {
    Sizes& shape = enter_.shapes.emplace_back(c.shape(tensor_output(carried[i])));
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      if (!sizes.lessons().varying.contains(carried_place(i, axis))) continue;
      const Symbol bounds{.most = most_elements, .typical = std::max<int64_t>(shape[axis].typical(), 1)};
      shape[axis] = enter_.varying.emplace_back(sizes.define(carried_place(i, axis), bounds));
    }
  }
  sizes.enter(place_);
  captured_.insert(captured_.end(), given.begin(), given.end());
  // Constants, and what follows from sizes, need not be passed in.
  const auto is_passed = [&](ValueId id) {
    return !c.constant_of(tensor_output(id)) && sizes.known(id) == nullptr;
  };
  for_each_captured([&](ValueId id) {
    if (!is_passed(id)) return;
    inputs.push_back(id);
    enter_.shapes.push_back(sizes.settled(c.shape(id)));
  });
  if (inputs.empty()) inputs.push_back(c.scalar(0, DType::i64)), enter_.shapes.emplace_back();
  const std::vector<ValueId> outputs = c.emit_all(enter_, inputs);
  auto next = outputs.begin() + enter_.carried;
  carried_.assign(outputs.begin(), next);
  for_each_captured([&](ValueId& id) {
    if (is_passed(id)) {
      id = *next++;
    } else if (const KnownElements* known = sizes.known(id)) {
      id = c.from_elements(KnownElements(*known), {c.type(id), c.shape(id)});
    }
  });
  given_.assign(captured_.end() - std::ssize(given), captured_.end());
}

std::vector<ValueId> Body::run(const std::vector<ValueId>& inputs) const {
  return c_.scopes().run_body(graph_, c_.opset(), inputs, captured_);
}

Size Body::joined_size(ValueId items, const Size& trips) const {
  constexpr int64_t most_typical = 1 << 12;
  const Size each = c_.shape(items)[0];
  if (!varies(each)) return trips * each;
  const int64_t typical =
      std::min(trips.typical(), most_typical) * std::clamp<int64_t>(each.typical(), 1, most_typical);
  return c_.sizes().define(c_.sizes().place_in(c_.name()),
                           {.most = most_elements, .typical = std::clamp<int64_t>(typical, 1, most_typical)});
}

std::vector<ValueId> Body::leave(std::vector<ValueId> results, const Size& again, int64_t stacked,
                                 const Size& trips, const std::vector<ValueId>& joined) const {
  std::ranges::for_each(results, tensor_output);
  Leave op{.again = again,
           .trips = trips,
           .shapes = {enter_.shapes.begin(), enter_.shapes.begin() + enter_.carried},
           .stacked = stacked};
  for (size_t i = 0; i < carried_.size(); ++i) {
    const Sizes next = c_.shape(results[i]);
    if (c_.type(results[i]) != c_.type(carried_[i]) || next.size() != op.shapes[i].size())
      throw UserError("carried value {} changes its type or its rank", i);
    for (size_t axis = 0; axis < next.size(); ++axis) {
      if (next[axis] != op.shapes[i][axis] && next[axis] != c_.sizes().settled(op.shapes[i][axis]))
        c_.sizes().lessons().varying.insert(carried_place(i, axis));
    }
  }
  for (size_t i = results.size() - stacked; i < results.size(); ++i) {
    element_count(c_.shape(results[i])).for_each_symbol([&](const Symbol& symbol) {
      if (Size(symbol) == trip() || std::ranges::count(enter_.varying, Size(symbol)) > 0)
        throw UserError("the items that it stacks may differ in shape");
    });
  }
  for (const ValueId items : joined) {
    results.push_back(items);
    op.joined.push_back(joined_size(items, trips));
    ++op.stacked;
  }
  const std::vector<ValueId> outputs = c_.emit_all(op, results);
  c_.sizes().leave();
  return outputs;
}

}  // namespace ridgeline::importer
