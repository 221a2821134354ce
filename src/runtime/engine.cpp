#include "runtime/engine.h"

#include <dlfcn.h>

#include <malloc.h>
#include "base/error.h"
#include "base/folders.h"
#include "runtime/engine_file.h"

namespace ridgeline {
namespace {

std::vector<api::Port> ports_of(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<api::Port> result;
  for (const Port& port : ports) {
    Shape& shape = result.emplace_back(port.name, public_type(graph[port.value].type)).shape;
    for (const Size& size : graph[port.value].shape) shape.push_back(size.is_fixed() ? int64_t{size} : -1);
  }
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
    std::shared_ptr<Runtime> runtime;
    for (StoredEngine& stored : read_engines(sections)) {
      if (runtime) check_plan_on_device(stored.plan, runtime->device().info(), sections.origin);
      if (!runtime) runtime = runtime_for(stored.plan);
      plans_.push_back(stored.plan);
      Guard::WideGraph wide;
      if (stored.wide) wide = [graph = *std::move(stored.wide)] { return graph; };
      executables_.push_back(
          std::make_shared<const Executable>(runtime, std::move(stored.graph), stored.plan, std::move(wide)));
    }
  }
  sections.check_unread();
  find_ports();
  // Reading and packing have left the heap full of holes.
  ::malloc_trim(0);
}

Engine::Engine(std::shared_ptr<const Executable> only, std::shared_ptr<GuardTally> tally)
    : executables_{std::move(only)}, plans_{executables_[0]->plan()} {
  if (!tally) tally_->told_of_wide_call.test_and_set();
  if (tally) tally_ = std::move(tally);
  find_ports();
}

Engine::Engine(std::unique_ptr<Planner> planner) : planner_(std::move(planner)) { find_ports(); }

void Engine::find_ports() {
  // The last plan serves the most shapes.
  const Graph* graph = planner_ ? nullptr : &executables_.back()->graph();
  inputs_ = planner_ ? planner_->inputs() : ports_of(*graph, graph->inputs);
  outputs_ = planner_ ? planner_->outputs() : ports_of(*graph, graph->outputs);
}

std::shared_ptr<const Executable> Engine::executable_for(const Views& inputs) const {
  if (executables_.size() == 1) return executables_[0];
  InputShapes shapes;
  for (size_t i = 0; i < inputs.size(); ++i) shapes[inputs_[i].name] = inputs[i].shape;
  return planner_ ? planner_->executable_for(shapes)
                  : executables_[&nearest_plan(plans_, shapes) - plans_.data()];
}

void Engine::visit_executions(const std::vector<Tensor>& inputs,
                              const std::function<void(Execution&)>& visit) const {
  if (std::shared_ptr<const Executable> executable = executable_for(views_of(inputs))) {
    Execution execution(std::move(executable));
    execution.set_inputs(inputs);
    return visit(execution);
  }
  planner_->infer(inputs, 0);
  for (Execution* stage : planner_->last_stages()) visit(*stage);
}

}  // namespace ridgeline
