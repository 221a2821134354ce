#include "ir/graph.h"

namespace ridgeline {

ValueId Graph::add_value(TensorType type, std::string name) {
  Layout layout = Layout::row_major(type.shape);
  values.push_back({std::move(type), std::move(name), std::nullopt, std::move(layout)});
  return static_cast<ValueId>(values.size()) - 1;
}

ValueId Graph::add_constant(Constant constant, std::string name) {
  const ValueId id = add_value({constant.type(), constant.shape()}, std::move(name));
  values[id].constant = std::move(constant);
  return id;
}

ValueId Graph::add_input(std::string name, TensorType type) {
  const ValueId id = add_value(std::move(type), name);
  inputs.push_back({std::move(name), id});
  return id;
}

}  // namespace ridgeline
