#include "flexible/flexible_engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <unordered_map>
#include <utility>

#include "base/log.h"
#include "knobs/builder_knobs.h"
#include "knobs/cuda_knobs.h"

namespace ridgeline {
namespace {

/// Without what times tactics or fixes them, which holds only for the shapes that it was chosen on.
/// If `shares`, kernels are those that serve many shapes, unless the route says otherwise.
Route for_any_shape(const Route& route, bool shares) {
  Route result = shares ? Route().with(knobs::exact_sizes, "off") : Route();
  for (const Route::Setting& setting : route.settings()) {
    if (setting.knob != &knobs::select && setting.knob != &knobs::tactic)
      result = result.with(*setting.knob, setting.value, setting.glob);
  }
  return result;
}

Plan plan_anew(Builder& builder, const Plan& near, bool for_other_shapes) {
  const bool shares = for_other_shapes && knobs::exact_sizes.acts_on(builder.device().kind);
  return builder.plan(for_any_shape(near.route, shares), {}, near.findings);
}

/// The whole of a model that needs no stages.
Stage only_stage(Graph graph) {
  Stage stage;
  Stage::Place next = 0;
  for (size_t i = 0; i < graph.inputs.size(); ++i) stage.inputs.push_back(next++);
  for (size_t i = 0; i < graph.outputs.size(); ++i) stage.outputs.push_back(next++);
  stage.read = stage.outputs;
  stage.graph = std::move(graph);
  return stage;
}

}  // namespace

const Plan& nearest_plan(const std::vector<Plan>& plans, const InputShapes& shapes) {
  return *std::ranges::min_element(plans, {}, [&](const Plan& plan) {
    double distance = 0;
    for (const auto& [name, shape] : shapes) {
      for (size_t i = 0; i < shape.size(); ++i)
        distance += std::abs(std::log((shape[i] + 1.0) / (plan.shapes.at(name)[i] + 1.0)));
    }
    return distance;
  });
}

struct FlexibleEngine::Compiled {
  /// Without its graph.
  Stage stage;
  std::unique_ptr<Context> context;
};

/// One call of `infer`, as far as it has come.
class FlexibleEngine::Run {
 public:
  Run(InputShapes shapes, const std::vector<Tensor>& inputs) : trace{std::move(shapes)} {
    for (Stage::Place place = 0; place < std::ssize(inputs); ++place) table_[place] = inputs[place];
  }

  void execute(const std::shared_ptr<Compiled>& compiled) {
    const Stage& stage = compiled->stage;
    for (const auto& [place, tensor] : stage.constants) table_[place] = tensor;
    if (compiled->context) {
      const std::vector<Tensor> outputs = compiled->context->infer(at(stage.inputs));
      for (size_t i = 0; i < outputs.size(); ++i) table_[stage.outputs[i]] = outputs[i];
    }
    const std::vector<Tensor>& found =
        results.emplace_back(stage.host ? stage.host(at(stage.read)) : at(stage.read));
    Hash decision;
    for (Stage::Place i = 0; i < std::ssize(found) && !stage.node.empty(); ++i) {
      decision =
          combine(decision, stage.host ? hash_of(shape_text(found[i].shape())) : Constant(found[i]).id());
      if (stage.host) table_[stage.first_result + i] = found[i];
    }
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

  std::unordered_map<Stage::Place, Tensor> table_;
};

void FlexibleEngine::prepare() {
  runtime_->ranker();
  if (!stored_.staged) engine_for(stored_.plans.front().shapes);
}

bool FlexibleEngine::compile_ahead(const InputShapes& shapes) {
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

InputShapes FlexibleEngine::checked_shapes(const std::vector<Tensor>& inputs) const {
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

std::vector<Tensor> FlexibleEngine::infer(const std::vector<Tensor>& inputs) {
  Run run(checked_shapes(inputs), inputs);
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

void FlexibleEngine::plan_rest(Run& run) {
  const InputShapes shapes = run.trace.shapes;
  if (!stored_.staged && std::ranges::count(stored_.plans, shapes, &Plan::shapes) > 0) {
    return run.execute(compile(only_stage(stored_.model->import(shapes)), shapes));
  }
  // The import starts over, and is told what the stages that have run found.
  size_t step = 0;
  stored_.model->trace(shapes, [&](Stage stage) {
    if (step == run.results.size()) run.execute(compile(std::move(stage), shapes));
    return run.results[step++];
  });
}

std::shared_ptr<FlexibleEngine::Compiled> FlexibleEngine::compile(Stage stage, const InputShapes& shapes) {
  Graph graph = std::exchange(stage.graph, {});
  auto compiled = std::make_shared<Compiled>(std::move(stage));
  if (!graph.outputs.empty())
    compiled->context = std::make_unique<Context>(plan_engine(std::move(graph), shapes));
  return compiled;
}

Plan FlexibleEngine::plan_near(Builder& builder, const Plan& near, const InputShapes& shapes) const {
  if (!stored_.staged && near.shapes == shapes) return builder.adopt(near);
  return plan_anew(builder, near, near.shapes != shapes);
}

std::shared_ptr<const Engine> FlexibleEngine::plan_engine(Graph graph, const InputShapes& shapes) {
  const Plan& near = nearest_plan(stored_.plans, shapes);
  if (near.evidence && near.shapes != shapes && !std::exchange(warned_, true)) {
    log::note(fmt::format(
        "The loss was not checked for shapes such as {}. They take the route that was checked for {}",
        shapes_text(shapes), shapes_text(near.shapes)));
  }
  Builder builder(runtime_, std::move(graph), {}, {.constraints = near.constraints});
  return builder.load(plan_near(builder, near, shapes));
}

std::shared_ptr<const Engine> FlexibleEngine::engine_for(const InputShapes& given) {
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

void FlexibleEngine::remember(Trace trace) {
  traces_.push_front(std::move(trace));
  keep_within_bounds(traces_, [](const Trace& kept) {
    int64_t bytes = 0;
    for (const Step& step : kept.steps)
      bytes += step.compiled->context ? step.compiled->context->engine().memory().arena : 0;
    return bytes;
  });
  trim();
}

void FlexibleEngine::trim() {
  // Each shape may fold constants of its own, which the next ones never ask for.
  runtime_->weights().trim_to_use();
  runtime_->trim();
}

std::vector<Context*> FlexibleEngine::last_contexts() const {
  std::vector<Context*> contexts;
  for (const Step& step : traces_.front().steps) {
    if (step.compiled->context) contexts.push_back(step.compiled->context.get());
  }
  return contexts;
}

void check_other_plans(const StoredFlexible& engine, const DeviceInfo& device, std::string_view origin) {
  for (const Plan& plan : std::span(engine.plans).subspan(1)) check_plan_on_device(plan, device, origin);
  warn_of_host_nodes(engine, device);
}

void warn_of_host_nodes(const StoredFlexible& engine, const DeviceInfo& device) {
  if (device.kind != DeviceKind::cuda) return;
  for (const auto& [node, type] : engine.model->host_nodes()) {
    log::warning(fmt::format("node '{}' ({}) runs on the host, and the GPU waits for it", node, type));
  }
}

}  // namespace ridgeline
