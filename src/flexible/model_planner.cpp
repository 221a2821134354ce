#include "flexible/model_planner.h"

#include <fmt/format.h>

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "base/log.h"
#include "knobs/builder_knobs.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline {
namespace {

Plan plan_anew(Builder& builder, const Plan& near, bool for_other_shapes) {
  const bool shares = for_other_shapes && knobs::exact_sizes.acts_on(builder.device().kind);
  return builder.plan(for_any_shape(near.route, shares ? Route().with(knobs::exact_sizes, "off") : Route()),
                      {}, near.findings);
}

}  // namespace

Route for_any_shape(const Route& route, Route result) {
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob != &knobs::select && setting.knob != &knobs::tactic)
      result = result.with(*setting.knob, setting.value, setting.glob);
  }
  return result;
}

struct ModelPlanner::Compiled {
  /// Without its graph.
  Stage stage;
  std::unique_ptr<Execution> execution;
};

/// One call of `infer`, as far as it has come.
class ModelPlanner::Run {
 public:
  Run(InputShapes shapes, const std::vector<Tensor>& inputs, uint64_t seed)
      : trace{std::move(shapes)}, seed_(seed) {
    for (Stage::Place place = 0; place < std::ssize(inputs); ++place) table_[place] = inputs[place];
  }

  void execute(const std::shared_ptr<Compiled>& compiled) {
    const Stage& stage = compiled->stage;
    for (const auto& [place, tensor] : stage.constants) table_[place] = tensor;
    if (compiled->execution) {
      // Each stage counts its draws from 0.
      compiled->execution->seed(seed_ + results.size() * 0xbf58476d1ce4e5b9U);
      const std::vector<Tensor> outputs = compiled->execution->infer(at(stage.inputs));
      for (size_t i = 0; i < outputs.size(); ++i) table_[stage.outputs[i]] = outputs[i];
    }
    const std::vector<Tensor>& found = results.emplace_back(at(stage.read));
    Hash decision;
    for (size_t i = 0; i < found.size() && !stage.node.empty(); ++i)
      decision = combine(decision, Constant(found[i]).id());
    trace.steps.push_back({compiled, decision});
  }
  bool finished() const { return !trace.steps.empty() && trace.steps.back().compiled->stage.node.empty(); }

  Trace trace;
  /// Of each step.
  std::vector<std::vector<Tensor>> results;

 private:
  std::vector<Tensor> at(const std::vector<Stage::Place>& places) const {
    std::vector<Tensor> tensors;
    for (const Stage::Place place : places) tensors.push_back(table_.at(place));
    return tensors;
  }

  uint64_t seed_;
  std::unordered_map<Stage::Place, Tensor> table_;
};

std::vector<api::Port> ModelPlanner::inputs() const {
  std::vector<api::Port> ports;
  for (const DeclaredPort& port : stored_.model->inputs())
    ports.push_back({port.name, public_type(port.type), port.shape});
  return ports;
}

std::vector<api::Port> ModelPlanner::outputs() const {
  stored_.model->require_output_types();
  std::vector<api::Port> ports;
  // Exporters declare the sizes that their example happened to give.
  for (const DeclaredPort& port : stored_.model->outputs())
    ports.push_back({port.name, public_type(port.type), Shape(port.shape.size(), -1)});
  return ports;
}

bool ModelPlanner::compile_ahead(const InputShapes& shapes) {
  Graph graph;
  try {
    graph = stored_.model->import(shapes);
  } catch (const UserError& error) {
    log::detail(fmt::format("{} is skipped: {}", shapes_text(shapes), error.what()));
    return false;
  }
  const Plan& near = nearest_plan(stored_.plans, shapes);
  Builder builder(runtime_, std::move(graph), {}, {.constraints = near.constraints});
  plan_near(builder, near, shapes);
  // A stored plan's kernels are its own. The shapes next to it take those that this one would share.
  if (near.shapes == shapes) plan_anew(builder, near, true);
  return true;
}

InputShapes ModelPlanner::checked_shapes(const std::vector<Tensor>& inputs) const {
  const std::vector<DeclaredPort>& ports = stored_.model->inputs();
  if (inputs.size() != ports.size())
    throw UserError("the engine takes {} inputs, but is given {}", ports.size(), inputs.size());
  InputShapes shapes;
  for (size_t i = 0; i < ports.size(); ++i) {
    if (inputs[i].type() != ports[i].type) {
      throw UserError("input '{}' is {}, but the engine takes {}", ports[i].name, name_of(inputs[i].type()),
                      name_of(ports[i].type));
    }
    shapes[ports[i].name] = inputs[i].shape();
  }
  stored_.range.check(shapes);
  return all_shapes(*stored_.model, shapes);
}

std::vector<Tensor> ModelPlanner::infer(const std::vector<Tensor>& inputs, uint64_t seed) {
  Run run(checked_shapes(inputs), inputs, seed);
  std::vector<std::list<Trace>::iterator> fitting;
  for (auto trace = traces_.begin(); trace != traces_.end(); ++trace) {
    if (trace->shapes == run.trace.shapes) fitting.push_back(trace);
  }
  for (size_t step = 0; !fitting.empty() && !run.finished(); ++step) {
    run.execute(fitting.front()->steps[step].compiled);
    std::erase_if(fitting, [&](const auto& trace) {
      return trace->steps[step].decision != run.trace.steps[step].decision;
    });
  }
  if (run.finished()) {
    traces_.splice(traces_.begin(), traces_, fitting.front());
  } else {
    plan_rest(run);
    remember(std::move(run.trace));
  }
  return run.results.back();
}

void ModelPlanner::plan_rest(Run& run) {
  const InputShapes shapes = run.trace.shapes;
  // The import starts over, and is told what the stages that have run found.
  size_t step = 0;
  stored_.model->trace(shapes, [&](Stage stage) {
    if (step == run.results.size()) run.execute(compile(std::move(stage), shapes));
    return run.results[step++];
  });
}

std::shared_ptr<ModelPlanner::Compiled> ModelPlanner::compile(Stage stage, const InputShapes& shapes) {
  Graph graph = std::exchange(stage.graph, {});
  auto compiled = std::make_shared<Compiled>(std::move(stage));
  if (!graph.outputs.empty())
    compiled->execution = std::make_unique<Execution>(plan_engine(std::move(graph), shapes));
  return compiled;
}

Plan ModelPlanner::plan_near(Builder& builder, const Plan& near, const InputShapes& shapes) const {
  if (!stored_.staged && near.shapes == shapes) return builder.adopt(near);
  return plan_anew(builder, near, near.shapes != shapes);
}

std::shared_ptr<const Executable> ModelPlanner::plan_engine(Graph graph, const InputShapes& shapes) {
  const Plan& near = nearest_plan(stored_.plans, shapes);
  if (near.evidence && near.shapes != shapes && !std::exchange(warned_, true)) {
    log::note(fmt::format(
        "The loss was not checked for shapes such as {}. They take the route that was checked for {}",
        shapes_text(shapes), shapes_text(near.shapes)));
  }
  Builder builder(runtime_, std::move(graph), {}, {.constraints = near.constraints});
  return builder.load(plan_near(builder, near, shapes));
}

std::shared_ptr<const Executable> ModelPlanner::executable_for(const InputShapes& given) {
  stored_.range.check(given);
  const InputShapes shapes = all_shapes(*stored_.model, given);
  if (stored_.staged) return nullptr;
  const auto known = std::ranges::find_if(engines_, [&](const auto& kept) { return kept.first == shapes; });
  if (known != engines_.end()) {
    engines_.splice(engines_.begin(), engines_, known);
    return known->second;
  }
  try {
    engines_.emplace_front(shapes, plan_engine(stored_.model->import(shapes), shapes));
  } catch (const DependsOnValues&) {
    return nullptr;
  }
  keep_within_bounds(engines_, [](const auto& /*kept*/) { return 0; });
  trim();
  return engines_.front().second;
}

void ModelPlanner::remember(Trace trace) {
  traces_.push_front(std::move(trace));
  keep_within_bounds(traces_, [](const Trace& kept) {
    int64_t bytes = 0;
    for (const Step& step : kept.steps)
      bytes += step.compiled->execution ? step.compiled->execution->executable().memory().arena : 0;
    return bytes;
  });
  trim();
}

void ModelPlanner::trim() {
  // Each shape may fold constants of its own, which the next ones never ask for.
  runtime_->weights().trim_to_use();
  runtime_->trim();
}

std::vector<Execution*> ModelPlanner::last_stages() const {
  std::vector<Execution*> stages;
  for (const Step& step : traces_.front().steps) {
    if (step.compiled->execution) stages.push_back(step.compiled->execution.get());
  }
  return stages;
}

extern "C" Planner* ridgeline_open_planner(const Sections& sections, const RuntimeFor& runtime_for) {
  const StoredFlexible stored = read_flexible(sections);
  const std::shared_ptr<Runtime> runtime = runtime_for(stored.plans.front());
  for (const Plan& plan : std::span(stored.plans).subspan(1))
    check_plan_on_device(plan, runtime->device().info(), sections.origin);
  auto planner = std::make_unique<ModelPlanner>(stored, runtime);
  // The first call would wait for the heuristic's database, the weights and the libraries, whatever its
  // shape.
  runtime->ranker();
  planner->executable_for(stored.plans.front().shapes);
  return planner.release();
}

}  // namespace ridgeline
