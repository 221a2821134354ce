#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "builder/fitter.h"
#include "builder/safe_lowering.h"
#include "cli/describe.h"
#include "cli/engine_writer.h"
#include "cli/options.h"
#include "cli/route_flags.h"
#include "cli/slow_layers.h"
#include "cli/verify.h"
#include "data/sample_checks.h"
#include "flexible/flexible_engine.h"
#include "heuristic/ranker.h"
#include "knobs/builder_knobs.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

Evidence finite_evidence(const Verification& verification, const Samples& samples) {
  if (!verification.fault) return verification.evidence;
  throw UserError(
      "on sample '{}', output '{}' and its reference differ by a NaN or an infinity, so no engine is "
      "written. Use a wider --precision, or let 'ridgeline tune' find one",
      samples.name(verification.fault->sample), verification.fault->output);
}

/// A plan that has run the samples, with its loss as evidence. Layers that FP16 would break on them stay
/// wide.
Plan verified_plan(Builder& builder, const Route& route, const Samples& samples) {
  check_precisions(route, builder.device());
  std::vector<KeptWide> fragile;
  if (has_narrow_range(route)) {
    fragile = fragile_nodes(builder, fusions_of(route), [&](size_t index) {
      return index < samples.size() ? std::optional(samples.load(index).inputs) : std::nullopt;
    });
  }
  Fitter fitter(builder, {samples.size(), [&](size_t index) { return samples.load(index).inputs; }});
  Plan plan = builder.plan(route, logged_progress(), fitter.fit(route, std::move(fragile)));
  plan.evidence = finite_evidence(verify(builder, plan, samples), samples);
  warn_of_few_samples(plan);
  return plan;
}

class Build : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    parser.add("-o,--output", files_.engine, "ENGINE", "The engine to write").required();
    route_.declare(parser);
    range_.declare(parser);
    parser.add("--select", route_.select, "MODE", "How tactics are chosen (default: heuristic)")
        .one_of(knobs::select.values());
    parser
        .add("--plan", plans_, "PLAN.json",
             "Rebuilds the engine that this plan describes. Repeated, for several shapes")
        .excludes("--route")
        .excludes("--precision")
        .excludes("--select");
    parser.add("--save-plan", files_.plan, "FILE", "Writes the plan as well");
  }

  Exit run(const Output& output) override {
    if (files_.engine.empty()) throw UserError("-o needs a file name");
    std::vector<OutputFile> written = files_.files();
    written.push_back({FileKind::timing_cache, flags_.timing_cache});
    check_outputs(written, {flags_.model});
    for (const std::string& path : plans_) stored_.push_back(read_plan(path));
    const Route route = route_.route();
    options_ = flags_.build_options();

    const auto onnx = std::make_shared<const OnnxModel>(flags_.model);
    check_outputs(written, onnx->weight_files());
    const std::optional<ShapeRange> range = range_.range(*onnx);
    if (stored_.size() > 1 && (!range || !files_.plan.empty())) {
      throw UserError("several plans make one engine only with --max-shape, and without --save-plan");
    }
    const std::optional<Samples> samples = flags_.samples(*onnx);
    for (size_t i = 0; samples && i < samples->size(); ++i)
      samples->load(i);  // refuses one that does not fit
    const InputShapes shapes = first_shapes(*onnx, samples, range);
    StoredFlexible flexible{onnx, range.value_or(ShapeRange{shapes, shapes})};
    flexible.range.check(shapes);

    std::optional<Graph> graph;
    try {
      graph = onnx->import(shapes);
    } catch (const DependsOnValues&) {
      flexible.staged = true;
    }
    const Made made =
        graph ? plan_graph(*onnx, *graph, route) : plan_stages(flexible, shapes, route, samples);
    if (graph && !range) {
      files_.write(*graph, made.plan);
      return report(made.shown, nullptr, output);
    }
    flexible.plans = {made.plan};
    for (size_t i = 1; i < stored_.size(); ++i) add_plan(flexible, i);
    files_.write(flexible);
    return report(made.shown, &flexible, output);
  }

 private:
  struct Made {
    Plan plan;
    /// With what the samples gave. A stored plan keeps its own evidence, so that its engine keeps its bytes.
    Plan shown;
  };

  InputShapes first_shapes(const OnnxModel& onnx, const std::optional<Samples>& samples,
                           const std::optional<ShapeRange>& range) const {
    const InputShapes given = flags_.input_shapes(samples);
    if (stored_.empty() && range) return given.empty() ? range->most : range->admit(onnx, given);
    if (stored_.empty()) return all_shapes(onnx, given);
    check_stored(stored_.front(), plans_.front(), onnx, given, options_.constraints);
    return all_shapes(onnx, stored_.front().shapes);
  }

  std::shared_ptr<Device> open_for_route(const Route& route) const {
    const DeviceFlags& flags = flags_.device;
    if (!stored_.empty()) return open_device_for(stored_.front(), plans_.front(), flags.name, flags.threads);
    std::shared_ptr<Device> device = open_device(flags.name, flags.threads);
    for (const Route::Setting& setting : route.settings()) warn_if_idle(*setting.knob, device->info().kind);
    return device;
  }

  Made plan_graph(const OnnxModel& onnx, const Graph& graph, const Route& asked) const {
    const Route& route = stored_.empty() ? asked : stored_.front().route;
    if (stored_.empty()) check_globs(graph, route);
    // Samples are run only if the route can lose accuracy, and must then have the very shapes that are bound.
    std::optional<Samples> samples;
    if (!flags_.data.empty() && changes_numerics(route)) samples = samples_for(graph, flags_.data);
    if (samples) check_fit_to_judge(*samples, graph);

    Builder builder(open_for_route(route), graph, onnx.hash(), options_);
    if (stored_.empty()) {
      require_samples_for(route, builder.device(), samples.has_value());
      builder.runtime().ranker().note_if_unknown();
      const Plan plan = samples ? verified_plan(builder, route_.route(builder.device()), *samples)
                                : builder.plan(route, logged_progress());
      name_slow_layers(builder, plan, samples ? *samples : Samples::random(graph, 1, 0));
      return {plan, plan};
    }
    const Plan plan = builder.adopt(stored_.front());
    Made made{plan, plan};
    if (samples) made.shown.evidence = finite_evidence(verify(builder, plan, *samples), *samples);
    return made;
  }

  /// Its layers are not known until it runs, so the plan holds only the route.
  Made plan_stages(StoredFlexible flexible, const InputShapes& shapes, const Route& route,
                   const std::optional<Samples>& samples) const {
    const std::shared_ptr<Device> device = open_for_route(route);
    const Plan plan = !stored_.empty() ? stored_.front()
                                       : Plan{std::string(version()), flexible.model->hash().hex(), shapes,
                                              device->info(),         options_.constraints,         route};
    check_precisions(plan.route, device->info());
    if (needs_samples(plan.route)) {
      throw UserError(
          "this model's work depends on the values of its inputs, so it cannot be calibrated. Use a float "
          "precision, with no -error_budget");
    }
    flexible.plans = {plan};
    warn_of_host_nodes(flexible, device->info());
    Ranker::open(device->info()).note_if_unknown();
    Made made{plan, plan};
    if (samples && changes_numerics(plan.route)) {
      made.shown.evidence = finite_evidence(verify(flexible, device, *samples), *samples);
      if (stored_.empty()) made.plan = made.shown;
    } else if (samples) {
      // What is wrong past the first stage shows only when it runs.
      FlexibleEngine(flexible, device, options_.threads).infer(samples->load(0).inputs);
    }
    return made;
  }

  void add_plan(StoredFlexible& flexible, size_t index) const {
    const Plan& plan = stored_[index];
    check_stored(plan, plans_[index], *flexible.model, {}, options_.constraints);
    flexible.range.check(all_shapes(*flexible.model, plan.shapes));
    if (std::ranges::count(flexible.plans, plan.shapes, &Plan::shapes) > 0) {
      throw UserError("the plan '{}' is for {}, as an earlier one is. Give one plan for each shape",
                      plans_[index], shapes_text(plan.shapes));
    }
    const std::string_view kind = name_of(flexible.plans.front().device.kind);
    Builder builder(
        open_device_for(plan, plans_[index], flags_.device.name.empty() ? kind : flags_.device.name,
                        flags_.device.threads),
        flexible.model->import(plan.shapes), flexible.model->hash(), options_);
    flexible.plans.push_back(builder.adopt(plan));
  }

  void check_stored(const Plan& plan, const std::string& path, const OnnxModel& onnx,
                    const InputShapes& shapes, const Constraints& asked) const {
    if (plan.model != onnx.hash().hex()) {
      throw UserError(
          "the plan '{}' was made for another model than '{}', or for other weights. Give the model that "
          "it was made for, or tune this one",
          path, flags_.model);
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
        (!flags_.workspace.empty() && asked.workspace < plan.constraints.workspace)) {
      throw UserError(
          "the plan '{}' was made under a looser --workspace or without --deterministic. Leave that flag "
          "out, or tune with it",
          path);
    }
  }

  Exit report(const Plan& plan, const StoredFlexible* flexible, const Output& output) const {
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(files_.engine));
    if (output.json) {
      nlohmann::json document = summary_json(plan);
      document.update(
          {{"engine", files_.engine}, {"file_bytes", bytes}, {"layer_count", plan.layers.size()}});
      if (flexible != nullptr) document["flexible"] = flexible_json(*flexible);
      Output::document(document);
      return Exit::done;
    }
    const std::string layers =
        fmt::format(", {} layer{}", plan.layers.size(), plan.layers.size() == 1 ? "" : "s");
    Output::line(fmt::format("Wrote {} ({}{})", files_.engine, size_text(bytes),
                             flexible != nullptr && flexible->staged ? "" : layers));
    print_summary(plan, flexible);
    return Exit::done;
  }

  ModelFlags flags_;
  RouteFlags route_;
  RangeFlags range_;
  EngineWriter files_;
  std::vector<std::string> plans_;
  std::vector<Plan> stored_;
  BuildOptions options_;
};

const bool registered = register_command<Build>("build", "Compile a model by one route, quickly");

}  // namespace
}  // namespace ridgeline::cli
