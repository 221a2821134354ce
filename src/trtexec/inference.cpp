#include "trtexec/inference.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/device_json.h"
#include "base/quantiles.h"
#include "base/stored_json.h"
#include "compiler/jobs.h"
#include "compiler/output_files.h"
#include "compiler/profile.h"
#include "flexible/shape_range.h"
#include "runtime/devices.h"
#include "trtexec/exports.h"

namespace ridgeline::trtexec {
namespace {

using nlohmann::json;

/// The statistics of one part of the queries, in the order in which they are printed.
std::vector<std::pair<std::string, double>> statistics(const std::deque<Query>& queries,
                                                       const std::function<double(const Query&)>& part,
                                                       const std::vector<double>& percentiles) {
  std::vector<double> times;
  for (const Query& query : queries) times.push_back(part(query));
  std::ranges::sort(times);
  std::vector<std::pair<std::string, double>> figures{
      {"min", times.front()},
      {"max", times.back()},
      {"mean", std::reduce(times.begin(), times.end()) / times.size()},
      {"median", quantile(times, 0.5)}};
  for (const double percent : percentiles)
    figures.emplace_back(fmt::format("percentile({:g}%)", percent), quantile(times, percent / 100));
  return figures;
}

}  // namespace

Inference::Inference(const Flags& flags, const std::string& path, const api::DeviceOptions& device,
                     const Console& console, json& report)
    : flags_(flags),
      console_(console),
      report_(report),
      engine_(open_engine(path, device.device, device.threads)),
      shapes_(shapes_from(flags, flags.has("--shapes") ? "--shapes" : "--optShapes",
                          declared_inputs(*engine_), engine_->plans().front().shapes)),
      pairs_(pairs_from(flags, declared_inputs(*engine_), declared_outputs(*engine_))) {
  std::vector<std::string> read = files_of(pairs_);
  read.push_back(path);
  check_outputs(exported_files(flags), read);
  check_formats(flags, declared_inputs(*engine_), declared_outputs(*engine_));
  // An open GPU times on one stream, so each further stream opens the engine again.
  for (int stream = 0; stream < TimingFlags(flags).streams; ++stream) {
    engines_.push_back(stream > 0 && engine_->gpu() != api::host
                           ? open_engine(path, device.device, device.threads)
                           : engine_);
  }
}

std::vector<Tensor> Inference::inputs(const Pair& pair) const {
  return inputs_of(pair, declared_inputs(*engine_), shapes_,
                   [&] { return random_inputs(*engine_, shapes_); });
}

bool Inference::check(const Accuracy& accuracy) {
  if (pairs_[0].references.empty()) return true;
  std::map<std::string, LossMeter> meters;
  for (const Pair& pair : pairs_) {
    const std::vector<Tensor> outputs = context_.infer(inputs(pair));
    std::vector<LossMeter*> checked;
    std::vector<Tensor> found, wanted;
    for (size_t i = 0; i < outputs.size(); ++i) {
      const std::string& name = engine_->outputs()[i].name;
      if (!pair.references.contains(name)) continue;
      checked.push_back(&meters.try_emplace(name, accuracy.metric, accuracy.closeness).first->second);
      found.push_back(outputs[i]);
      wanted.push_back(read_raw(pair.references.at(name), name, outputs[i].type(), outputs[i].shape()));
    }
    const std::vector<std::optional<BoxLoss>> matched = box_losses(found, wanted);
    for (size_t i = 0; i < checked.size(); ++i) checked[i]->add(found[i], wanted[i], matched[i]);
  }
  bool passed = true;
  for (const auto& [name, meter] : meters) {
    const double loss = meter.loss();
    const bool within = loss <= *accuracy.threshold;
    passed = passed && within;
    report_["accuracy_loss"][name] = stored::real(loss);
    console_.line(fmt::format("Accuracy loss for tensor {}: {:g} ({}), {} the threshold of {:g}", name, loss,
                              name_of(accuracy.metric), within ? "within" : "over", *accuracy.threshold));
  }
  return passed;
}

void Inference::list_layers() const {
  if (!asks_for_layers(flags_)) return;
  const json document = layer_info(*engine_, inputs(pairs_[0]), flags_.text("--profilingVerbosity"));
  if (flags_.has("--exportLayerInfo")) export_json(flags_.text("--exportLayerInfo"), document);
  if (!flags_.has("--dumpLayerInfo")) return;
  report_["layer_info"] = document;
  console_.line("Layers:");
  for (const json& layer : document["Layers"])
    console_.line(layer.is_string() ? layer.get<std::string>() : text_of(layer));
}

void Inference::time(const TimingFlags& timing) {
  const std::vector<Tensor> tensors = inputs(pairs_[0]);
  for (const std::shared_ptr<Engine>& engine : engines_) {
    if (engine_->runtime()->has_random_inputs()) engine->runtime()->expect_random_inputs();
  }
  const Queries queries = run_queries(engines_, tensors, timing);
  if (flags_.has("--exportTimes")) export_times(flags_.text("--exportTimes"), queries.last);
  summarise(queries, timing);
  if (!flags_.among({"--dumpOutput", "--exportOutput"}).empty()) show_outputs(tensors);
  if (!flags_.among({"--dumpProfile", "--exportProfile"}).empty()) profile(tensors);
}

void Inference::summarise(const Queries& queries, const TimingFlags& timing) const {
  const double qps = queries.count / queries.seconds;
  json& performance = report_["performance"] = {{"device", device_to_json(engine_->device().info())},
                                                {"shapes", shapes_},
                                                {"streams", timing.streams},
                                                {"queries", queries.count},
                                                {"seconds", queries.seconds},
                                                {"compute_seconds", queries.compute_seconds},
                                                {"throughput_qps", qps}};
  std::vector<std::string> lines{
      "=== Performance summary ===",
      fmt::format("{} queries of {} in {:.4g} s on {}", queries.count, shapes_text(shapes_), queries.seconds,
                  device_text(engine_->device().info())),
      fmt::format("Throughput: {:g} qps", qps)};
  const auto add = [&](std::string_view label, const std::string& key, const auto& part) {
    std::string_view joint = ":";
    std::string& text = lines.emplace_back(label);
    for (const auto& [name, ms] : statistics(queries.last, part, timing.percentiles)) {
      performance[key][name] = ms;
      text += fmt::format("{} {} = {:g} ms", std::exchange(joint, ","), name, ms);
    }
  };
  add("Latency", "latency_ms", &Query::latency);
  add("Enqueue Time", "enqueue_ms", &Query::enqueue);
  add("H2D Latency", "h2d_ms", &Query::upload);
  // Scripts look for this label, so the CPU has it too.
  add("GPU Compute Time", "compute_ms", &Query::compute);
  add("D2H Latency", "d2h_ms", &Query::download);
  lines.push_back(fmt::format("Total Host Walltime: {:g} s", queries.seconds));
  lines.push_back(fmt::format("Total GPU Compute Time: {:g} s", queries.compute_seconds));
  std::ranges::for_each(lines, console_.line);
}

void Inference::show_outputs(const std::vector<Tensor>& tensors) {
  const json outputs = output_values(*engine_, context_.infer(tensors));
  if (flags_.has("--exportOutput")) export_json(flags_.text("--exportOutput"), outputs);
  if (!flags_.has("--dumpOutput")) return;
  report_["outputs"] = outputs;
  console_.line("Output Tensors:");
  for (const json& output : outputs) {
    console_.line(
        fmt::format("{}: ({})", output["name"].get<std::string>(), output["dimensions"].get<std::string>()));
    std::string text;
    for (const json& value : output["values"])
      text += (text.empty() ? "" : " ") + (value.is_string() ? value.get<std::string>() : value.dump());
    console_.line(text);
  }
}

void Inference::profile(const std::vector<Tensor>& tensors) const {
  constexpr int runs = 7;
  const std::vector<ProfiledLayer> layers = profile_layers(*engine_, tensors, runs);
  report_["layers"] = profile_json(layers);
  if (flags_.has("--exportProfile")) export_json(flags_.text("--exportProfile"), layer_profile(layers, runs));
  if (flags_.has("--dumpProfile")) console_.profile(layers);
}

}  // namespace ridgeline::trtexec
