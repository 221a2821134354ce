#include "compiler/build.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/files.h"
#include "base/version.h"
#include "builder/builder.h"
#include "builder/folds.h"
#include "builder/risks.h"
#include "compiler/default_route.h"
#include "compiler/describe.h"
#include "compiler/engine_writer.h"
#include "compiler/evidence.h"
#include "compiler/model_inputs.h"
#include "compiler/output_files.h"
#include "compiler/own_cache.h"
#include "compiler/route_options.h"
#include "compiler/slow_layers.h"
#include "data/sample_checks.h"
#include "data/samples.h"
#include "flexible/shape_range.h"
#include "heuristic/ranker.h"
#include "ir/print.h"
#include "knobs/builder_knobs.h"
#include "onnx/stage.h"
#include "passes/pipeline.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
namespace {

void dump_graphs(const Path& folder, const Graph& graph, const Plan& plan) {
  std::filesystem::create_directories(folder);
  int count = 0;
  const PassWatcher dump = [&](std::string_view pass, const Graph& after) {
    write_file(folder / fmt::format("{:02}-{}.txt", count++, pass), graph_text(after), Sync::skip);
  };
  dump("import", graph);
  lower(graph, plan.route, plan.device, plan.findings, dump);
}

void drop_guard(Plan& plan) {
  // The guard may have answered some of the samples.
  if (!plan.findings.guard.empty()) plan.evidence.reset();
  plan.findings.guard.clear();
  plan.constraints.guard = false;
}

class Build {
 public:
  Build(const Model& model, const Path& engine, const BuildOptions& options)
      : model_(model), options_(options), files_{engine, options.save_plan} {}

  Built run() {
    if (files_.engine.empty()) throw UserError("give the engine a file name");
    if (!plans_.empty() && !(route_.text + route_.precision + route_.select).empty())
      throw UserError("--plan holds its own route, so it excludes --route, --precision and --select");
    std::vector<OutputFile> written = files_.files();
    written.push_back({FileKind::timing_cache, options_.timing_cache});
    check_outputs(written, {model_.path});
    for (const std::string& path : plans_) stored_.push_back(read_plan(path));
    if (options_.no_guard) std::ranges::for_each(stored_, drop_guard);
    const Route route = route_.route();

    const std::shared_ptr<const OnnxModel> onnx = open_model(model_);
    check_outputs(written, onnx->weight_files());
    const std::optional<Samples> samples = samples_for(*onnx, options_);
    for (size_t i = 0; samples && i < samples->size(); ++i)
      samples->load(i);  // refuses one that does not fit
    Imported imported =
        stored_.empty() ? import_model(*onnx, options_, samples) : import_as_planned(*onnx, samples);
    if (!imported.graph && !options_.dump_graphs.empty())
      throw UserError(
          "this model's work depends on the values of its inputs, so it has no one graph for --dump-graphs");
    call_.check_stop();
    std::optional<Made> made;
    try {
      if (imported.graph) made = plan_graph(*onnx, *imported.graph, route);
    } catch (const NeedsFixedSize& error) {
      log::detail(fmt::format("The model has no one graph for its range: {}", error.what()));
      if (imported.graph->range) imported.graph = onnx->import(imported.shapes);
      if (imported.graph->is_fixed()) made = plan_graph(*onnx, *imported.graph, route);
    }
    if (!made) {
      const Made staged = plan_stages({onnx, imported.range, {}, true}, imported.shapes, route, samples);
      Built result = built(staged, files_.write({onnx, imported.range, {staged.plan}, true}));
      result.obstacle = imported.obstacle;
      return result;
    }
    std::vector<StoredEngine> plans{lowered_engine(*imported.graph, made->plan)};
    for (size_t i = 1; i < stored_.size(); ++i) plans.push_back(further_plan(*onnx, plans, i));
    call_.check_stop();
    if (!options_.dump_graphs.empty()) dump_graphs(options_.dump_graphs, *imported.graph, made->plan);
    return built(*made, files_.write(onnx, imported.range, std::move(plans), runtime_));
  }

 private:
  struct Made {
    Plan plan;
    /// As `Built::plan`.
    Plan shown;
  };

  Built built(const Made& made, std::optional<Flexibility> flexibility) const {
    return {files_.engine, static_cast<int64_t>(std::filesystem::file_size(files_.engine)), made.shown,
            std::move(flexibility)};
  }

  /// The range is the first plan's own, unless the options give one.
  Imported import_as_planned(const OnnxModel& onnx, const std::optional<Samples>& samples) const {
    const Plan& first = stored_.front();
    InputShapes given = options_.shapes;
    if (samples && !first.range) given.merge(samples->shapes());
    check_stored(first, plans_.front(), onnx, given, builder_options_.constraints);
    Imported imported{range_for(onnx, first, options_.min_shapes, options_.max_shapes),
                      all_shapes(onnx, first.shapes)};
    if (stored_.size() > 1 && (imported.range.is_fixed() || !files_.plan.empty()))
      throw UserError("several plans make one engine only with --max-shape, and without --save-plan");
    for (const Plan& plan : stored_) {
      if (!plan.range) imported.range.check(all_shapes(onnx, plan.shapes));
    }
    try {
      imported.graph = first.range ? onnx.import(imported.range, first.shapes) : onnx.import(first.shapes);
    } catch (const DependsOnValues& error) {
      if (first.range) throw;
      imported.obstacle = error.what();
    }
    return imported;
  }

  std::shared_ptr<Device> open_for_route(const Route& route) const {
    if (!stored_.empty())
      return open_device_for(stored_.front(), plans_.front(), options_.device, options_.threads);
    std::shared_ptr<Device> device = open_device(options_.device, options_.threads);
    for (const Route::Setting& setting : route.settings()) warn_if_idle(*setting.knob, device->info().kind);
    return device;
  }

  Made plan_graph(const OnnxModel& onnx, const Graph& graph, const Route& asked) {
    const Route& route = stored_.empty() ? asked : stored_.front().route;
    if (stored_.empty()) check_globs(graph, route);
    // Samples are run only if the route can lose accuracy.
    std::optional<Samples> samples;
    if (has_samples(options_) && changes_numerics(route)) samples = samples_for(graph, options_);
    if (samples) check_fit_to_judge(*samples, graph);

    BuilderOptions building = builder_options_;
    if (stored_.empty() && std::ranges::count(route.settings(), &knobs::select, &Route::Setting::knob) > 0)
      building.timing_cache = timing_cache_of(options_);
    Builder builder(open_for_route(route), graph, onnx.hash(), building);
    runtime_ = builder.shared_runtime();
    if (stored_.empty()) {
      require_samples_for(route, builder.device(), samples.has_value());
      builder.runtime().ranker().note_if_unknown();
      const Plan plan = samples ? verified_plan(builder, route_.route(builder.device()), *samples)
                                : builder.plan(route, call_.pacing());
      name_slow_layers(builder, plan, samples ? *samples : Samples::random(graph, 1, 0));
      return {plan, plan};
    }
    const Plan plan = builder.adopt(stored_.front());
    Made made{plan, plan};
    if (samples) made.shown.evidence = checked(builder, plan, *samples);
    return made;
  }

  /// Its layers are not known until it runs, so the plan holds only the route.
  Made plan_stages(StoredFlexible flexible, const InputShapes& shapes, const Route& route,
                   const std::optional<Samples>& samples) {
    const std::shared_ptr<Device> device = open_for_route(route);
    Plan plan = !stored_.empty() ? stored_.front()
                                 : Plan{std::string(version()), flexible.model->hash().hex(), shapes,
                                        device->info(),         builder_options_.constraints, route};
    std::vector<std::string> types;
    for (const auto& [type, count] : flexible.model->operator_counts()) types.push_back(type);
    plan.plugins = plugins_defining(types);
    check_precisions(plan.route, device->info());
    if (needs_samples(plan.route)) {
      throw UserError(
          "this model's work depends on the values of its inputs, so it cannot be calibrated. Use a float "
          "precision, with no -error_budget");
    }
    flexible.plans = {plan};
    Ranker::open(device->info()).note_if_unknown();
    Made made{plan, plan};
    const auto engine = std::make_shared<Engine>(
        std::make_unique<ModelPlanner>(flexible, std::make_shared<Runtime>(device, options_.threads)));
    if (samples && changes_numerics(plan.route)) {
      const auto plain = [&](const auto&...) { return Context(default_route_of(*engine, flexible.model)); };
      made.shown.evidence = evidence_for(engine, Judge(*samples, plain), call_);
      if (stored_.empty()) made.plan = made.shown;
    } else if (samples) {
      // What is wrong past the first stage shows only when it runs.
      Context(engine).infer(samples->load(0).inputs);
    }
    return made;
  }

  StoredEngine further_plan(const OnnxModel& onnx, const std::vector<StoredEngine>& earlier,
                            size_t index) const {
    const Plan& plan = stored_[index];
    check_stored(plan, plans_[index], onnx, {}, builder_options_.constraints);
    if (std::ranges::any_of(earlier,
                            [&](const StoredEngine& one) { return one.plan.shapes == plan.shapes; })) {
      throw UserError("the plan '{}' is for {}, as an earlier one is. Give one plan for each shape",
                      plans_[index], shapes_text(plan.shapes));
    }
    const Plan& first = earlier.front().plan;
    const std::string_view kind = name_of(first.device.kind);
    Builder builder(
        open_device_for(plan, plans_[index], options_.device.empty() ? kind : options_.device,
                        options_.threads),
        first.range && plan.range ? onnx.import(*first.range, plan.shapes) : imported_for(onnx, plan),
        onnx.hash(), builder_options_);
    return lowered_engine(builder.graph(), builder.adopt(plan));
  }

  void check_stored(const Plan& plan, const std::string& path, const OnnxModel& onnx,
                    const InputShapes& shapes, const Constraints& asked) const {
    if (plan.model != onnx.hash().hex()) {
      throw UserError(
          "the plan '{}' was made for another model than '{}', or for other weights. Give the model that "
          "it was made for. 'ridgeline refit' gives an engine new weights",
          path, name_);
    }
    for (const auto& [name, shape] : shapes) {
      const auto found = plan.shapes.find(name);
      if (found != plan.shapes.end() && found->second == shape) continue;
      throw UserError(
          "the plan '{}' was not made for input '{}' of shape {}. Leave out --shape and --data, or tune "
          "for that shape",
          path, name, shape_text(shape));
    }
    if ((asked.deterministic && !plan.constraints.deterministic) ||
        (!options_.workspace.empty() && asked.workspace < plan.constraints.workspace)) {
      throw UserError(
          "the plan '{}' was made under a looser --workspace or without --deterministic. Leave that flag "
          "out, or tune with it",
          path);
    }
  }

  Evidence checked(Builder& builder, const Plan& plan, const Samples& samples,
                   const std::shared_ptr<Engine>& twin = nullptr) {
    const auto plain = [&](const auto&...) { return Context(builder.engine(builder.plan({}))); };
    return evidence_for(builder.engine(plan), Judge(samples, plain), call_, twin);
  }

  /// A plan that is fitted to the samples and has run them, with its loss as evidence.
  Plan verified_plan(Builder& builder, const Route& route, const Samples& samples) {
    Fitter fitter(builder, fitting_source(samples, call_));
    Plan plan = builder.plan(route, call_.pacing(), fitter.fit(route));
    std::shared_ptr<Engine> twin;
    if (plan.findings.has_statistics() && samples.size() > held_out_fold) {
      const Pacing untimed{std::chrono::steady_clock::now()};
      twin = builder.engine(builder.plan(route, untimed, fitter.refit(plan, held_out_fold)));
    }
    plan.evidence = checked(builder, plan, samples, twin);
    warn_of_few_samples(plan);
    return plan;
  }

  const Model& model_;
  const BuildOptions& options_;
  const EngineWriter files_;
  Call call_{options_};
  const std::string name_ = model_.bytes ? "the one in memory" : model_.path.string();
  const RouteOptions route_{options_.route, options_.precision, options_.select};
  const BuilderOptions builder_options_ = builder_options(options_);
  const std::vector<std::string> plans_{options_.plan.begin(), options_.plan.end()};
  std::vector<Plan> stored_;
  std::shared_ptr<Runtime> runtime_;
};

}  // namespace

nlohmann::json Built::json() const {
  nlohmann::json document = summary_json(plan);
  document.update({{"engine", engine}, {"file_bytes", file_bytes}, {"layer_count", plan.layers.size()}});
  if (flexible) document["flexible"] = flexible_json(*flexible);
  if (!obstacle.empty()) document["obstacle"] = obstacle;
  return document;
}

Built build(const Model& model, const Path& engine, const BuildOptions& options) {
  return Build(model, engine, options).run();
}

}  // namespace ridgeline::compiler
