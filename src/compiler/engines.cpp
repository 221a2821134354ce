#include "compiler/engines.h"

#include "base/error.h"
#include "compiler/model_inputs.h"
#include "flexible/shape_range.h"

namespace ridgeline::compiler {
namespace {

const Graph& fixed_graph(const Engine& engine) { return engine.executable_for({})->graph(); }

}  // namespace

std::shared_ptr<Engine> open_engine(const Path& path, const std::string& device, int threads) {
  return std::make_shared<Engine>(read_container(path), api::DeviceOptions{device, threads});
}

ModelPlanner* planner_of(const Engine& engine) { return static_cast<ModelPlanner*>(engine.planner()); }

const StoredFlexible* flexible_of(const Engine& engine) {
  return engine.is_fixed() ? nullptr : &planner_of(engine)->stored();
}

bool is_staged(const Engine& engine) { return !engine.is_fixed() && flexible_of(engine)->staged; }

std::vector<DeclaredPort> declared_inputs(const Engine& engine) {
  if (!engine.is_fixed()) return flexible_of(engine)->model->inputs();
  return declared_ports(fixed_graph(engine), fixed_graph(engine).inputs);
}

std::vector<DeclaredPort> declared_outputs(const Engine& engine) {
  if (engine.is_fixed()) return declared_ports(fixed_graph(engine), fixed_graph(engine).outputs);
  std::vector<DeclaredPort> outputs = flexible_of(engine)->model->outputs();
  // Exporters declare the sizes that their example happened to give.
  for (DeclaredPort& output : outputs) output.has_rank = false;
  return outputs;
}

Samples samples_for(const Engine& engine, const Path& data, const std::vector<api::NamedTensors>& held) {
  return samples_for(data, held, declared_inputs(engine), declared_outputs(engine));
}

InputShapes checked_shapes(const Engine& engine, const Samples& samples, size_t index) {
  const Sample sample = samples.load(index);
  try {
    return engine.is_fixed() ? engine.plans()[0].shapes : planner_of(engine)->checked_shapes(sample.inputs);
  } catch (const UserError& error) {
    throw UserError("in sample '{}': {}", samples.name(index), error.what());
  }
}

std::vector<Tensor> random_inputs(const Engine& engine, const InputShapes& shapes) {
  engine.runtime()->overlook_bad_indices();
  const InputShapes& own = engine.plans().front().shapes;
  if (engine.is_fixed()) {
    if (!std::ranges::includes(own, shapes))
      throw UserError("the engine takes only {}. Leave out --shape, or build it with --max-shape",
                      shapes_text(own));
    return Samples::random(fixed_graph(engine), 1, 0).load(0).inputs;
  }
  const StoredFlexible& stored = *flexible_of(engine);
  if (stored.staged) throw UserError("this engine's work depends on the values of its inputs. Give --data");
  const InputShapes all = stored.range.admit(*stored.model, shapes.empty() ? own : shapes);
  return Samples::random(stored.model->import(all), 1, 0).load(0).inputs;
}

}  // namespace ridgeline::compiler
