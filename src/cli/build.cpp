#include <fmt/format.h>

#include <nlohmann/json.hpp>

#include "base/error.h"
#include "builder/fitter.h"
#include "builder/safe_lowering.h"
#include "cli/describe.h"
#include "cli/options.h"
#include "cli/route_flags.h"
#include "cli/verify.h"
#include "data/sample_checks.h"
#include "knobs/builder_knobs.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

[[noreturn]] void refuse_non_finite(const Samples& samples, const Verification::Fault& fault) {
  throw UserError(
      "on sample '{}', output '{}' and its reference differ by a NaN or an infinity, so no engine is "
      "written. Use a wider --precision, or let 'ridgeline tune' find one",
      samples.name(fault.sample), fault.output);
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
  const Verification verification = verify(builder, plan, samples);
  if (verification.fault) refuse_non_finite(samples, *verification.fault);
  plan.evidence = verification.evidence;
  warn_of_few_samples(plan);
  return plan;
}

class Build : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    parser.add("-o,--output", engine_, "ENGINE", "The engine to write").required();
    route_.declare(parser);
    parser.add("--select", route_.select, "MODE", "How tactics are chosen (default: heuristic)")
        .one_of(knobs::select.values());
    parser.add("--plan", plan_, "PLAN.json", "Rebuilds the engine that this plan describes")
        .excludes("--route")
        .excludes("--precision")
        .excludes("--select");
    parser.add("--save-plan", save_plan_, "FILE", "Writes the plan as well");
  }

  Exit run(const Output& output) override {
    if (engine_.empty()) throw UserError("-o needs a file name");
    check_outputs({engine_, save_plan_, flags_.timing_cache}, {flags_.model});
    check_outputs({engine_}, {plan_});
    const std::optional<Plan> stored = plan_.empty() ? std::nullopt : std::optional(read_plan(plan_));
    const Route route = stored ? stored->route : route_.route();
    const BuildOptions options = flags_.build_options();

    const OnnxModel onnx(flags_.model);
    check_outputs({engine_, save_plan_, flags_.timing_cache}, onnx.weight_files());
    std::optional<Samples> samples = flags_.samples(onnx);
    for (size_t i = 0; samples && i < samples->size(); ++i)
      samples->load(i);  // refuses one that does not fit
    const InputShapes shapes = flags_.input_shapes(samples);
    if (stored) check_stored(*stored, onnx, shapes, options.constraints);
    const Graph graph = onnx.import(stored ? stored->shapes : shapes);
    if (!stored) check_globs(graph, route);
    // Samples are run only if the route can lose accuracy, and must then have the very shapes that are bound.
    samples =
        samples && changes_numerics(route) ? std::optional(samples_for(graph, flags_.data)) : std::nullopt;
    if (samples) check_fit_to_judge(*samples, graph);

    const DeviceFlags& device = flags_.device;
    Builder builder(stored ? open_device_for(*stored, plan_, device.name, device.threads)
                           : open_device(device.name, device.threads),
                    graph, onnx.hash(), options);
    Plan plan;
    if (stored) {
      plan = builder.adopt(*stored);
    } else {
      require_samples_for(route, builder.device(), samples.has_value());
      for (const Route::Setting& setting : route.settings())
        warn_if_idle(*setting.knob, builder.device().kind);
      plan = samples ? verified_plan(builder, route, *samples) : builder.plan(route, logged_progress());
    }
    // A stored plan keeps its own evidence, so that its engine keeps its bytes.
    Plan shown = plan;
    if (stored && samples) {
      const Verification verification = verify(builder, plan, *samples);
      if (verification.fault) refuse_non_finite(*samples, *verification.fault);
      shown.evidence = verification.evidence;
    }
    write(graph, plan);
    report(shown, output);
    return Exit::done;
  }

 private:
  void check_stored(const Plan& plan, const OnnxModel& onnx, const InputShapes& shapes,
                    const Constraints& asked) const {
    if (plan.model != onnx.hash().hex()) {
      throw UserError(
          "the plan '{}' was made for another model than '{}', or for other weights. Give the model that "
          "it was made for, or tune this one",
          plan_, flags_.model);
    }
    for (const auto& [name, shape] : shapes) {
      const auto found = plan.shapes.find(name);
      if (found != plan.shapes.end() && found->second == shape) continue;
      throw UserError(
          "the plan '{}' was not made for input '{}' of shape {}. Leave out --shape and --data, or tune "
          "for that shape",
          plan_, name, shape_text(shape));
    }
    if ((asked.deterministic && !plan.constraints.deterministic) ||
        (!flags_.workspace.empty() && asked.workspace < plan.constraints.workspace)) {
      throw UserError(
          "the plan '{}' was made under a looser --workspace or without --deterministic. Leave that flag "
          "out, or tune with it",
          plan_);
    }
  }

  /// Both files are whole before either appears.
  void write(const Graph& graph, const Plan& plan) const {
    AtomicFile engine(engine_);
    save_engine(engine, graph, plan);
    if (!save_plan_.empty()) write_file(save_plan_, plan_text(plan));
    engine.commit();
  }

  void report(const Plan& plan, const Output& output) const {
    const auto bytes = static_cast<int64_t>(std::filesystem::file_size(engine_));
    if (output.json) {
      nlohmann::json document = summary_json(plan);
      document.update({{"engine", engine_}, {"file_bytes", bytes}, {"layer_count", plan.layers.size()}});
      Output::document(document);
    } else {
      Output::line(fmt::format("Wrote {} ({}, {} layer{})", engine_, size_text(bytes), plan.layers.size(),
                               plan.layers.size() == 1 ? "" : "s"));
      print_summary(plan);
    }
  }

  ModelFlags flags_;
  RouteFlags route_;
  std::string engine_;
  std::string plan_;
  std::string save_plan_;
};

const bool registered = register_command<Build>("build", "Compile a model by one route, quickly");

}  // namespace
}  // namespace ridgeline::cli
