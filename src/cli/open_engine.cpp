#include "cli/open_engine.h"

#include <chrono>

namespace ridgeline::cli {

OpenEngine::OpenEngine(const EngineFlags& flags) {
  const auto open_for = [&](const Plan& plan) {
    return device_ = open_device_for(plan, flags.engine, flags.device.name, flags.device.threads);
  };
  std::visit(Overloaded{[&](StoredEngine stored) {
                          inputs_ = declared_ports(stored.graph, stored.graph.inputs);
                          outputs_ = declared_ports(stored.graph, stored.graph.outputs);
                          fixed_plan_ = {stored.plan};
                          auto runtime =
                              std::make_shared<Runtime>(open_for(stored.plan), flags.device.threads);
                          fixed_.emplace(std::make_shared<const Engine>(runtime, std::move(stored.graph),
                                                                        std::move(stored.plan)));
                        },
                        [&](const StoredFlexible& stored) {
                          inputs_ = stored.model->inputs();
                          outputs_ = stored.model->outputs();
                          // Exporters declare the sizes that their example happened to give.
                          for (DeclaredPort& output : outputs_) output.has_rank = false;
                          flexible_.emplace(stored, open_for(stored.plans.front()), flags.device.threads);
                          check_other_plans(stored, device(), flags.engine);
                        }},
             read_any_engine(flags.engine));
}

const DeviceInfo& OpenEngine::device() const {
  return fixed_ ? fixed_->engine().runtime().device().info() : flexible_->device();
}

Sample OpenEngine::load(const Samples& samples, size_t index) const {
  Sample sample = samples.load(index);
  try {
    if (flexible_) flexible_->checked_shapes(sample.inputs);
  } catch (const UserError& error) {
    throw UserError("in sample '{}': {}", samples.name(index), error.what());
  }
  return sample;
}

std::vector<Tensor> OpenEngine::random_inputs(const InputShapes& shapes) const {
  (fixed_ ? fixed_->engine().runtime() : flexible_->runtime()).overlook_bad_indices();
  if (fixed_) {
    for (const auto& [name, shape] : shapes) {
      const InputShapes& own = fixed_->engine().plan().shapes;
      if (own.contains(name) && own.at(name) == shape) continue;
      throw UserError("the engine takes only {}. Leave out --shape, or build it with --max-shape",
                      shapes_text(own));
    }
    return Samples::random(fixed_->engine().graph(), 1, 0).load(0).inputs;
  }
  const StoredFlexible& stored = flexible_->stored();
  if (stored.staged) throw UserError("this engine's work depends on the values of its inputs. Give --data");
  const InputShapes all =
      stored.range.admit(*stored.model, shapes.empty() ? stored.plans.front().shapes : shapes);
  return Samples::random(stored.model->import(all), 1, 0).load(0).inputs;
}

std::vector<Tensor> OpenEngine::infer(const std::vector<Tensor>& inputs) {
  return fixed_ ? fixed_->infer(inputs) : flexible_->infer(inputs);
}

double OpenEngine::time(const std::vector<Tensor>& inputs, int times) {
  if (const auto contexts = last_contexts(); contexts.size() == 1 && !staged())
    return contexts[0]->run(times);
  const auto start = std::chrono::steady_clock::now();
  for (int i = 0; i < times; ++i) infer(inputs);
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count() / times;
}

std::vector<Context*> OpenEngine::last_contexts() {
  return fixed_ ? std::vector{&*fixed_} : flexible_->last_contexts();
}

}  // namespace ridgeline::cli
