#include "runtime/device_extremes.h"

#include "ir/emit.h"

namespace ridgeline {

std::shared_ptr<const Executable> DeviceExtremes::executable_for(const std::shared_ptr<Runtime>& runtime,
                                                                 const ValueType& port) {
  const Shape typical = port.shape.typical();
  const int64_t items = std::max<int64_t>(item_count(typical), 1);
  const Shape rows{items, std::max<int64_t>(element_count(typical) / items, 1)};
  Plan plan{.shapes = {{"items", rows}}, .device = runtime->device().info()};
  Sizes shape = rows;
  if (!port.shape.is_fixed()) {
    plan.range = ShapeRange{{{"items", {1, 1}}}, {{"items", Shape(2, ShapeRange::unbounded)}}};
    for (const int64_t axis : {0, 1}) shape[axis] = Size(Symbol{axis, 1, ShapeRange::unbounded, rows[axis]});
  }
  Graph graph{.range = plan.range};
  const ValueId input = graph.add_input("items", {port.type, shape});
  for (const Reduce::Kind kind : {Reduce::Kind::min, Reduce::Kind::max}) {
    const std::string name(name_of(kind));
    graph.outputs.push_back({name, emit(graph, Reduce{kind, {1}}, {input}, {name})});
    graph.nodes.back().name = name;
  }
  plan.layers = unchosen_layers(graph);
  return std::make_shared<const Executable>(runtime, std::move(graph), std::move(plan));
}

void DeviceExtremes::queue(const TensorView& tensor, Stream stream) {
  const int64_t items = item_count(tensor.shape);
  const int64_t pitch = round_up(items * static_cast<int64_t>(size_of(inner_type(tensor.type))),
                                 static_cast<int64_t>(api::memory_alignment));
  if (pitch > room_) {
    memory_ = runner_.executable().runtime().device().allocate_shared(4 * pitch);
    room_ = 2 * pitch;
  }
  for (size_t i = 0; i < outputs_.size(); ++i)
    outputs_[i] = {memory_.get() + i * room_, tensor.type, {items, 1}, tensor.gpu};
  if (items == 0) return;
  input_[0] = {tensor.data, tensor.type, {items, tensor.count() / items}, tensor.gpu};
  runner_.bind(input_);
  runner_.run(input_, outputs_, stream);
  runner_.deliver(outputs_, stream);
}

void DeviceExtremes::read(std::vector<Extremes>& found) const {
  const Tensor lows = tensor_of(outputs_[0]), highs = tensor_of(outputs_[1]);
  found.assign(lows.count(), {});
  for (int64_t i = 0; i < lows.count(); ++i) found[i].merge({lows.real_at(i), highs.real_at(i)});
}

}  // namespace ridgeline
