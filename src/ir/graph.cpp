#include "ir/graph.h"
#include <algorithm>

namespace ridgeline {

ValueId Graph::add_value(ValueType type, std::string name) {
  auto layout = BasicLayout<Sizes>::row_major(type.shape);
  values.push_back({std::move(type), std::move(name), std::nullopt, std::move(layout)});
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::add_constant(Constant constant, std::string name) {
  const ValueId id = add_value({constant.type(), constant.shape()}, std::move(name));
  values[id].constant = std::move(constant);
  return id;
}

ValueId Graph::add_input(std::string name, ValueType type) {
  const ValueId id = add_value(std::move(type), name);
  inputs.push_back({std::move(name), id});
  return id;
}

bool Graph::is_fixed() const {
  return std::ranges::all_of(inputs, [&](const Port& port) { return values[port.value].shape.is_fixed(); }) &&
         std::ranges::none_of(nodes, is_control, &Node::op);
}

InputShapes Graph::input_shapes(const std::function<int64_t(const Symbol&)>& value_of) const {
  Shape symbols;
  InputShapes shapes;
  for (const Port& port : inputs) {
    for (const Size& size : values[port.value].shape) {
      size.for_each_symbol([&](const Symbol& symbol) {
        symbols.resize(std::max<size_t>(symbols.size(), symbol.id + 1));
        symbols[symbol.id] = value_of(symbol);
      });
    }
    shapes[port.name] = values[port.value].shape.at(symbols);
  }
  return shapes;
}

InputShapes Graph::typical_shapes(const InputShapes& given) const {
  std::map<int64_t, int64_t> known;
  for (const Port& port : inputs) {
    const auto found = given.find(port.name);
    const Sizes& shape = values[port.value].shape;
    for (size_t i = 0; found != given.end() && i < std::min(shape.size(), found->second.size()); ++i) {
      if (const Symbol* symbol = shape[i].symbol()) known.try_emplace(symbol->id, found->second[i]);
    }
  }
  InputShapes shapes = input_shapes(
      [&](const Symbol& symbol) { return known.contains(symbol.id) ? known[symbol.id] : symbol.typical; });
  for (const auto& [name, shape] : given) shapes[name] = shape;
  return shapes;
}

OptionalValueTypes Graph::types_of(const std::vector<ValueId>& ids) const {
  OptionalValueTypes types(ids.size());
  for (size_t i = 0; i < ids.size(); ++i) {
    if (ids[i] != no_value) types[i] = static_cast<const ValueType&>(values[ids[i]]);
  }
  return types;
}

}  // namespace ridgeline
