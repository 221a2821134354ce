#include "compiler/engines.h"

#include "base/error.h"
#include "compiler/model_inputs.h"
#include "flexible/shape_range.h"
#include "onnx/bind_shapes.h"
#include "runtime/runner.h"

namespace ridgeline::compiler {
namespace {

const Graph& widest_graph(const Engine& engine) { return engine.executables().back()->graph(); }

}  // namespace

std::shared_ptr<Engine> open_engine(const Path& path, const std::string& device, int threads) {
  return std::make_shared<Engine>(read_container(path), api::DeviceOptions{device, threads});
}

ModelPlanner* planner_of(const Engine& engine) { return static_cast<ModelPlanner*>(engine.planner()); }

const StoredFlexible* flexible_of(const Engine& engine) {
  return engine.planner() == nullptr ? nullptr : &planner_of(engine)->stored();
}

bool is_staged(const Engine& engine) { return engine.planner() != nullptr && flexible_of(engine)->staged; }

std::vector<DeclaredPort> declared_inputs(const Engine& engine) {
  if (engine.planner() != nullptr) return flexible_of(engine)->model->inputs();
  return declared_ports(widest_graph(engine), widest_graph(engine).inputs);
}

std::vector<DeclaredPort> declared_outputs(const Engine& engine) {
  if (engine.planner() == nullptr) return declared_ports(widest_graph(engine), widest_graph(engine).outputs);
  std::vector<DeclaredPort> outputs = flexible_of(engine)->model->outputs();
  // Exporters declare the sizes that their example happened to give.
  for (DeclaredPort& output : outputs) output.has_rank = false;
  return outputs;
}

Samples samples_for(const Engine& engine, const Path& data, const std::vector<api::NamedTensors>& held) {
  return samples_for(data, held, declared_inputs(engine), declared_outputs(engine));
}

InputShapes checked_shapes(const Engine& engine, const Samples& samples, size_t index) {
  const std::vector<Tensor> inputs = samples.load(index).inputs;
  try {
    if (engine.planner() != nullptr) return planner_of(engine)->checked_shapes(inputs);
    InputShapes shapes;
    for (size_t i = 0; i < inputs.size(); ++i) shapes[engine.inputs()[i].name] = inputs[i].shape();
    if (engine.plans().back().range) Runner(engine.executables().back()).bind(views_of(inputs));
    return shapes;
  } catch (const UserError& error) {
    throw UserError("in sample '{}': {}", samples.name(index), error.what());
  }
}

std::vector<Tensor> random_inputs(const Engine& engine, const InputShapes& shapes) {
  engine.runtime()->expect_random_inputs();
  const InputShapes& own = engine.plans().front().shapes;
  if (const StoredFlexible* stored = flexible_of(engine)) {
    if (stored->staged)
      throw UserError("this engine's work depends on the values of its inputs. Give --data");
    const InputShapes all = admitted(stored->range, *stored->model, shapes.empty() ? own : shapes);
    return Samples::random(stored->model->import(all), 1, 0).load(0).inputs;
  }
  const std::optional<ShapeRange>& range = engine.plans().back().range;
  if (!range && !std::ranges::includes(own, shapes))
    throw UserError("the engine takes only {}. Leave out --shape, or build it with --max-shape",
                    shapes_text(own));
  const InputShapes settled = importer::settled_shapes(declared_inputs(engine), shapes);
  InputShapes given = shapes.empty() ? own : shapes;
  for (const auto& [name, shape] : settled) {
    if (std::ranges::count(shape, -1) == 0) given.try_emplace(name, shape);
  }
  if (range) range->check(shapes);
  return Samples::random(widest_graph(engine), 1, 0, given).load(0).inputs;
}

}  // namespace ridgeline::compiler
