#include <fmt/format.h>

#include <cmath>

#include "base/error.h"
#include "base/log.h"
#include "cli/engine_writer.h"
#include "cli/study_model.h"
#include "cli/tune_flags.h"
#include "cli/winner.h"
#include "tuner/verdict.h"

namespace ridgeline::cli {
namespace {

class Pick : public Command {
 public:
  void declare(Parser& parser) override {
    parser.add("study", files_.study, "STUDY", "The study that 'tune' wrote").required();
    parser.add("-o,--output", files_.engine, "ENGINE", "Where to write the winner's engine").required();
    parser.add("--tolerance", tolerances_, "X",
               "The most loss allowed: X for every output, or OUTPUT:METRIC=X. May be repeated (default: the "
               "study's)");
    parser.add("--metric", metric_, "NAME", "rel-l2, l0, l1, l2, linf, cos or top1 (default: the study's)");
    parser
        .add("--max-latency", max_latency_ms_, "MS",
             "Exclude slower routes (default: the study's; inf lifts it)")
        .within(0, std::numeric_limits<double>::infinity());
    parser.add("--max-memory", max_memory_, "SIZE",
               "Exclude routes that need more device memory (default: the study's; inf lifts it)");
    parser.add("--model", model_, "MODEL.onnx", "The study's model, if it has moved");
    parser.add("--save-plan", files_.plan, "FILE", "Write the winner's plan as well");
    range_.declare(parser);
    device_.declare(parser);
  }

  Exit run(const Output& output) override {
    if (files_.engine.empty()) throw UserError("-o needs a file name");
    const Study study = Study::open(files_.study);
    const std::vector<Run> runs = study.runs();
    Run run = runs.empty() ? Run() : runs.back();
    const std::deque<Trial> trials = study.trials_under(run.conditions);
    if (Standings(run, trials).default_trial() == nullptr) {
      throw UserError("the study '{}' holds no measured trial. Continue it with 'ridgeline tune --resume'",
                      files_.study);
    }
    const Standings standings(run, trials, gate_for(run));
    if (const Tolerance* lacking = standings.unrecorded()) {
      throw UserError(
          "the study '{}' does not hold the {} loss of output '{}'. Use the metrics that it was tuned with "
          "('ridgeline inspect' shows them), or tune again",
          files_.study, name_of(lacking->metric), lacking->name);
    }
    const std::string model = study_model_path(run, files_.study, model_);
    check_outputs(writer().files(), {files_.study, model});
    const auto onnx = open_study_model(run, files_.study, model);
    if (const size_t others = study.trials().size() - trials.size(); others > 0) {
      log::warning(fmt::format(
          "{} trials were made under other conditions than the study's last run, and are left out", others));
    }

    crown(run, Ledger(run, trials), standings.gate());
    if (run.winner != 0) build(onnx, winning_plan(standings, study, files_.study));
    print_summary(standings, run.winner != 0 ? files_ : TuneFiles{files_.study}, output);
    return run.winner != 0 ? Exit::done : Exit::no_route;
  }

 private:
  EngineWriter writer() const { return {files_.engine, files_.plan}; }

  Gate gate_for(const Run& run) const {
    Gate gate = run.gate;
    if (!tolerances_.empty()) {
      std::vector<std::string> outputs;
      for (const Tolerance& tolerance : uniform_gate(run, 0).tolerances) outputs.push_back(tolerance.name);
      gate.tolerances =
          parse_tolerances(tolerances_, metric_ ? metric_named(*metric_) : usual_metric(run), outputs);
    } else if (metric_) {
      throw UserError("--metric needs a --tolerance, since the study's are for its own metrics");
    }
    if (max_latency_ms_) {
      gate.max_latency_ms = *max_latency_ms_;
    } else if (std::isfinite(gate.max_latency_ms)) {
      log::note(fmt::format("The study's --max-latency of {:g} ms holds; inf lifts it", gate.max_latency_ms));
    }
    if (max_memory_) {
      gate.max_memory_bytes = parse_max_memory(*max_memory_);
    } else if (std::isfinite(gate.max_memory_bytes)) {
      log::note(fmt::format("The study's --max-memory of {} holds; inf lifts it",
                            size_text(gate.max_memory_bytes)));
    }
    return gate;
  }

  void build(const std::shared_ptr<const OnnxModel>& onnx, const Plan& plan) const {
    check_outputs(writer().files(), onnx->weight_files());
    const std::optional<ShapeRange> range = range_.range(*onnx);
    if (range) range->check(plan.shapes);
    std::shared_ptr<Device> device = open_device_for(plan, files_.study, device_.name, device_.threads);
    Builder builder(std::move(device), onnx->import(plan.shapes), onnx->hash(),
                    {.constraints = plan.constraints, .threads = device_.threads});
    writer().write(onnx, range, builder.graph(), builder.adopt(plan));
  }

  TuneFiles files_;
  std::string model_;
  std::vector<std::string> tolerances_;
  std::optional<std::string> metric_;
  std::optional<double> max_latency_ms_;
  std::optional<std::string> max_memory_;
  RangeFlags range_;
  DeviceFlags device_;
};

const bool registered =
    register_command<Pick>("pick", "Build a study's winner for another tolerance, with no new trials");

}  // namespace
}  // namespace ridgeline::cli
