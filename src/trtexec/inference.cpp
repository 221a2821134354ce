#include "trtexec/inference.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <deque>
#include <nlohmann/json.hpp>
#include <numeric>

#include "base/device_json.h"
#include "base/files.h"
#include "base/quantiles.h"
#include "base/stored_json.h"
#include "compiler/output_files.h"
#include "compiler/profile.h"
#include "flexible/shape_range.h"
#include "measure/timer.h"
#include "runtime/devices.h"

namespace ridgeline::trtexec {
namespace {

using nlohmann::json;
using Clock = std::chrono::steady_clock;

/// Of a longer measurement, the last are kept.
constexpr size_t most_queries = 1'000'000;

/// One inference, in milliseconds.
struct Query {
  /// Since the warm-up began.
  double start = 0;
  double upload = 0, compute = 0, download = 0;
  /// The host's time for `compute`, which is by the device's clock.
  double call = 0;

  double latency() const { return upload + compute + download; }
};

class Querier {
 public:
  /// It refers to its arguments.
  Querier(Context& context, const std::vector<Tensor>& inputs, bool transfers)
      : inputs_(inputs), transfers_(transfers), tensors_(context, inputs), timer_(context, tensors_) {}

  double now() const { return std::chrono::duration<double, std::milli>(Clock::now() - origin_).count(); }

  Query query() {
    Query query{now()};
    if (transfers_) query.upload = timed([&] { tensors_.upload(inputs_); });
    query.call = timed([&] { query.compute = timer_.run(); });
    if (transfers_) query.download = timed([&] { tensors_.download(); });
    return query;
  }

 private:
  double timed(const auto& step) const {
    const double start = now();
    step();
    return now() - start;
  }

  const std::vector<Tensor>& inputs_;
  bool transfers_;
  Resident tensors_;
  Timer timer_;
  Clock::time_point origin_ = Clock::now();
};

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

void export_times(const std::string& path, const std::deque<Query>& queries) {
  std::string text = "[";
  for (const Query& query : queries) {
    const double called = query.start + query.upload, returned = called + query.call;
    text += fmt::format(
        R"({}{{"startEnqMs": {:.6f}, "endEnqMs": {:.6f}, "startH2dMs": {:.6f}, "endH2dMs": {:.6f}, )"
        R"("startComputeMs": {:.6f}, "endComputeMs": {:.6f}, "startD2hMs": {:.6f}, "endD2hMs": {:.6f}, )"
        R"("h2dMs": {:.6f}, "computeMs": {:.6f}, "d2hMs": {:.6f}, "latencyMs": {:.6f}}})",
        &query == &queries.front() ? "\n" : ",\n", called, returned, query.start, called, called,
        called + query.compute, returned, returned + query.download, query.upload, query.compute,
        query.download, query.latency());
  }
  write_file(path, text + "\n]\n");
}

}  // namespace

TimingFlags::TimingFlags(const Flags& flags)
    : iterations(flags.number("--iterations", 10)),
      warm_up_ms(flags.number("--warmUp", 200)),
      seconds(flags.text("--duration") == "-1" ? -1 : flags.number("--duration", 3)),
      transfers(!flags.has("--noDataTransfers")) {
  for (const std::string& item :
       split_list(flags.has("--percentile") ? flags.text("--percentile") : "90,95,99"))
    percentiles.push_back(parse_number(item, "--percentile", 0, 100));
}

bool TimingFlags::asked_for(const Flags& flags) {
  return !flags
              .among({"--iterations", "--warmUp", "--duration", "--noDataTransfers", "--percentile",
                      "--dumpProfile", "--exportTimes"})
              .empty();
}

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
  check_outputs({{FileKind::times, flags.text("--exportTimes")}}, read);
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

void Inference::time(const TimingFlags& timing) {
  const std::vector<Tensor> tensors = inputs(pairs_[0]);
  Querier timer(context_, tensors, timing.transfers);
  while (timer.now() < timing.warm_up_ms || timing.seconds < 0) timer.query();

  std::deque<Query> queries;
  const double start = timer.now();
  int64_t count = 0;
  for (; count < std::max(timing.iterations, 1.0) || timer.now() - start < 1000 * timing.seconds; ++count) {
    queries.push_back(timer.query());
    if (queries.size() > most_queries) queries.pop_front();
  }
  const double seconds = (timer.now() - start) / 1000;
  if (flags_.has("--exportTimes")) export_times(flags_.text("--exportTimes"), queries);

  json& performance = report_["performance"] = {{"device", device_to_json(engine_->device().info())},
                                                {"shapes", shapes_},
                                                {"queries", count},
                                                {"seconds", seconds},
                                                {"throughput_qps", count / seconds}};
  std::vector<std::string> lines{
      "=== Performance summary ===",
      fmt::format("{} queries of {} in {:.4g} s on {}", count, shapes_text(shapes_), seconds,
                  device_text(engine_->device().info())),
      fmt::format("Throughput: {:g} qps", count / seconds)};
  const auto add = [&](std::string_view label, const std::string& key, const auto& part) {
    std::string_view joint = ":";
    std::string& text = lines.emplace_back(label);
    for (const auto& [name, ms] : statistics(queries, part, timing.percentiles)) {
      performance[key][name] = ms;
      text += fmt::format("{} {} = {:g} ms", std::exchange(joint, ","), name, ms);
    }
  };
  add("Latency", "latency_ms", &Query::latency);
  add("H2D Latency", "h2d_ms", &Query::upload);
  // Scripts look for this label, so the CPU has it too.
  add("GPU Compute Time", "compute_ms", &Query::compute);
  add("D2H Latency", "d2h_ms", &Query::download);
  std::ranges::for_each(lines, console_.line);

  if (!flags_.has("--dumpProfile")) return;
  const std::vector<ProfiledLayer> layers = profile_layers(*engine_, tensors);
  report_["layers"] = profile_json(layers);
  console_.profile(layers);
}

}  // namespace ridgeline::trtexec
