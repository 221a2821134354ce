#include "runtime/engine.h"

#include <dlfcn.h>

#include "base/error.h"
#include "base/folders.h"
#include "runtime/engine_file.h"

namespace ridgeline {
namespace {

std::vector<api::Port> ports_of(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<api::Port> result;
  for (const auto& [name, id] : ports) result.push_back({name, public_type(graph[id].type), graph[id].shape});
  return result;
}

OpenPlanner* planner_entry(const std::string& origin) {
  void* module = ::dlopen((library_folder() / "libridgeline_flexible.so").c_str(), RTLD_NOW | RTLD_LOCAL);
  void* entry = module != nullptr ? ::dlsym(module, "ridgeline_open_planner") : nullptr;
  if (entry != nullptr) return reinterpret_cast<OpenPlanner*>(entry);
  throw UserError(
      "the engine '{}' plans for shapes as they come, which takes all of Ridgeline and not only its runtime: "
      "{}",
      origin, ::dlerror());
}

}  // namespace

Engine::Engine(const Sections& sections, const api::DeviceOptions& options) {
  const RuntimeFor runtime_for = [&](const Plan& plan) {
    return std::make_shared<Runtime>(open_device_for(plan, sections.origin, options.device, options.threads),
                                     options.threads, "", options.allocator);
  };
  if (is_flexible(sections)) {
    planner_.reset(planner_entry(sections.origin)(sections, runtime_for));
  } else {
    StoredEngine stored = read_engine(sections);
    fixed_plan_ = {stored.plan};
    fixed_ =
        std::make_shared<const Executable>(runtime_for(stored.plan), std::move(stored.graph), stored.plan);
  }
  find_ports();
}

Engine::Engine(std::shared_ptr<const Executable> fixed)
    : fixed_(std::move(fixed)), fixed_plan_{fixed_->plan()} {
  find_ports();
}

Engine::Engine(std::unique_ptr<Planner> planner) : planner_(std::move(planner)) { find_ports(); }

void Engine::find_ports() {
  inputs_ = planner_ ? planner_->inputs() : ports_of(fixed_->graph(), fixed_->graph().inputs);
  outputs_ = planner_ ? planner_->outputs() : ports_of(fixed_->graph(), fixed_->graph().outputs);
}

std::shared_ptr<const Executable> Engine::executable_for(const Views& inputs) const {
  if (fixed_) return fixed_;
  std::map<std::string, Shape> shapes;
  for (size_t i = 0; i < inputs.size(); ++i) shapes[inputs_[i].name] = inputs[i].shape;
  return planner_->executable_for(shapes);
}

void Engine::visit_executions(const std::vector<Tensor>& inputs,
                              const std::function<void(Execution&)>& visit) const {
  if (std::shared_ptr<const Executable> executable = executable_for(views_of(inputs))) {
    Execution execution(std::move(executable));
    execution.set_inputs(inputs);
    return visit(execution);
  }
  planner_->infer(inputs);
  for (Execution* stage : planner_->last_stages()) visit(*stage);
}

}  // namespace ridgeline
