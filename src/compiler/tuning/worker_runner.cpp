#include "compiler/tuning/worker_runner.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/folders.h"
#include "base/log.h"
#include "base/stored_json.h"
#include "base/version.h"
#include "compiler/tuning/worker_timings.h"
#include "knobs/route_text.h"
#include "runtime/devices.h"
#include "runtime/views.h"
#include "tuner/worker_process.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;

constexpr int most_failed_starts = 3;
constexpr size_t most_chatter_lines = 10000;

std::vector<double> losses_of(const json& list) {
  std::vector<double> losses;
  for (const json& loss : list) losses.push_back(stored::real_of(loss));
  return losses;
}

}  // namespace

std::string unlikeness(const DeviceInfo& first, const DeviceInfo& other) {
  if (first == other) return {};
  const std::vector<std::string> differences = device_differences(first, other);
  return differences.empty() ? "its libraries or precisions differ"
                             : fmt::format("{}", fmt::join(differences, "; "));
}

Path worker_program() {
  Path program = std::filesystem::weakly_canonical(library_folder() / "../bin/ridgeline-worker");
  if (std::filesystem::exists(program)) return program;
  throw UserError("this installation cannot tune, since '{}' is missing. Install Ridgeline again",
                  program.string());
}

WorkerRunner::WorkerRunner(Options options) : options_(std::move(options)) { spawn(); }

WorkerRunner::~WorkerRunner() = default;

void WorkerRunner::spawn() {
  // A later worker must not fall back to the CPU if the GPU is gone.
  std::string& device = options_.setup.options.device;
  if (device.empty() && device_) device = name_of(device_->kind);
  opening_answers_ = 0;
  timings_sent_ = 0;
  worker_ = options_.start_elsewhere ? options_.start_elsewhere()
                                     : std::make_unique<WorkerProcess>(
                                           std::vector<std::string>{worker_program()}, options_.environment,
                                           std::bind_front(&WorkerRunner::hear, this));
  worker_->send_now(options_.setup.line());
}

void WorkerRunner::hear(const std::string& chatter) {
  if (chatter_.size() == most_chatter_lines) chatter_.clear();
  if (!chatter_.insert(chatter).second) return;
  constexpr std::string_view warning = "warning: ";
  chatter.starts_with(warning) ? log::warning(chatter.substr(warning.size())) : log::note(chatter);
}

void WorkerRunner::judge(const json& message, const std::string& bytes, const Tick& tick) {
  api::MetricSample sample;
  std::vector<Tensor> tensors;
  std::span<const std::byte> rest = std::as_bytes(std::span(bytes));
  for (Views* side : {&sample.outputs, &sample.references}) {
    for (const json& port : message.at("outputs")) {
      const Tensor& tensor = tensors.emplace_back(stored::enum_of<DType>(port.at("type")),
                                                  stored::integers_of(port.at("shape")));
      if (tensor.bytes().size() > rest.size()) throw InternalError("a worker sent only a part of a sample");
      std::ranges::copy(rest.first(tensor.bytes().size()), tensor.bytes().begin());
      rest = rest.subspan(tensor.bytes().size());
      side->push_back(view_of(tensor));
    }
  }
  for (const json& port : message.at("outputs")) sample.output_names.push_back(port.at("name"));
  try {
    const double loss = options_.custom_metric(message.at("sample"), std::move(sample));
    (message.at("held_out") ? custom_held_out_ : custom_fitted_).add(std::isnan(loss) ? INFINITY : loss);
  } catch (const Stopped&) {
    tick("in the custom metric");  // which ends the search
    throw;
  }
}

void WorkerRunner::join(const DeviceInfo& device, SharedTimings& timings) {
  device_ = device;
  timings_ = &timings;
}

void WorkerRunner::meet(const json& answer) {
  if (const std::string release = answer.value("release", "of an older release"); release != version()) {
    throw TrialFailure(Outcome::refused,
                       fmt::format("the worker's Ridgeline is {}, and this is {}", release, version()));
  }
  if (!device_) {
    device_ = device_from_json(answer);
    answer.at("providers").get_to(providers_);
  }
  const std::string difference = timings_ != nullptr ? unlikeness(*device_, device_from_json(answer)) : "";
  if (!difference.empty())
    throw TrialFailure(Outcome::refused, "its device is not like the first worker's: " + difference);
}

void WorkerRunner::get_ready(const Tick& tick) {
  while (!is_ready()) {
    try {
      await_start(2, tick);
    } catch (const TrialFailure& failure) {
      log::warning(fmt::format("{}: {}; starting another", name(), failure.what()));
    }
  }
}

const DeviceInfo& WorkerRunner::device(const Tick& tick) {
  while (!device_) {
    try {
      await_start(1, tick);
    } catch (const TrialFailure& failure) {
      log::warning(fmt::format("{}; starting another", failure.what()));
    } catch (const RunnerLost& lost) {
      throw UserError("{}", lost.what());
    }
  }
  return *device_;
}

double WorkerRunner::patience(double longest_silence) const {
  // Until a route has been timed, nothing tells how slow the model and the machine are, so a worker that
  // seemed to hang may only have needed longer.
  if (!has_timed_) return std::max(20.0, options_.setup.budget_seconds / 2) * (has_hung_ ? 30 : 1);
  return std::max(5 * longest_silence, std::clamp(options_.setup.budget_seconds / 3, 5.0, 60.0));
}

void WorkerRunner::await_start(int answers, const Tick& tick) {
  if (!worker_) spawn();
  try {
    for (; opening_answers_ < answers; ++opening_answers_) {
      const double limit = std::max(patience(longest_start_), options_.timeout_seconds.value_or(0));
      const json result = await("starting a worker", limit, longest_start_, tick);
      if (opening_answers_ == 0) meet(result);
    }
  } catch (const TrialFailure& failure) {
    worker_.reset();
    const bool may_pass = failure.outcome() == Outcome::crashed || failure.outcome() == Outcome::hung;
    if (may_pass && ++failed_starts_ < most_failed_starts) throw;
    throw RunnerLost(failure.what());
  }
}

json WorkerRunner::await(std::string activity, double patience, double& longest_silence, const Tick& tick) {
  json message;
  try {
    while (!message.contains("result") && !message.contains("failure")) {
      const auto start = std::chrono::steady_clock::now();
      message = json::parse(worker_->receive(patience, [&] { tick(activity); }), nullptr, false);
      const std::chrono::duration<double> silence = std::chrono::steady_clock::now() - start;
      longest_silence = std::max(longest_silence, silence.count());
      if (message.contains("activity")) activity = message["activity"];
      if (message.contains("timings")) timings_->add(std::move(message["timings"]));
      // What a child process tells by other means, the relay of a distant worker tells in these.
      if (message.contains("place")) options_.name = message["place"];
      if (message.contains("chatter")) hear(message["chatter"]);
      if (message.contains("died")) throw TrialFailure(Outcome::crashed, message["died"]);
      if (message.contains("bytes")) {
        judge(message, worker_->receive_bytes(message["bytes"], patience, [&] { tick(activity); }), tick);
      }
    }
  } catch (const TrialFailure& failure) {
    worker_.reset();
    has_lost_one_ = true;
    has_hung_ = has_hung_ || failure.outcome() == Outcome::hung;
    throw TrialFailure(failure.outcome(), fmt::format("while {}, {}", activity, failure.what()));
  } catch (...) {
    worker_.reset();
    throw;
  }
  if (message.contains("result")) return std::move(message["result"]);
  if (message.at("fatal")) worker_.reset();
  throw TrialFailure(message.at("failure"), message.at("reason"));
}

json WorkerRunner::call(const json& request, const std::string& activity, const Tick& tick) {
  await_start(2, tick);
  failed_starts_ = 0;
  worker_->send(request.dump());
  return await(activity, options_.timeout_seconds.value_or(patience(longest_step_)), longest_step_, tick);
}

TrialRunner::Planned WorkerRunner::plan(const Route& route, double seconds, const Tick& tick) {
  const json result = call_to_plan({{"request", "plan"}, {"seconds", seconds}}, route, tick);
  return {result.at("plan"), result.at("fingerprint"), result.at("unmeasured")};
}

std::optional<Contrast> WorkerRunner::contrast(const std::string& plan, const Route& route,
                                               const Tick& tick) {
  const json result = call_to_plan({{"request", "contrast"}, {"plan", plan}}, route, tick);
  if (result.is_null()) return std::nullopt;
  return Contrast{result.at("stake"), result.at("cost"), result.at("gain"),
                  stored::texts_of(result.at("globs"))};
}

json WorkerRunner::call_to_plan(json request, const Route& route, const Tick& tick) {
  request["route"] = route_text(route);
  // Compiling ahead may be what ended that worker, and would then fail one sound route after another.
  if (has_lost_one_) expected_.clear();
  for (const Route& next : std::exchange(expected_, {})) request["next"].push_back(route_text(next));
  if (timings_ != nullptr) request["timings"] = timings_->news(timings_sent_);
  return call(request, "planning", tick);
}

TrialRunner::Checked WorkerRunner::check(const std::string& plan, const Tick& tick) {
  const bool custom = std::ranges::count(tolerances_, Metric::custom, &Tolerance::metric) > 0;
  custom_held_out_ = custom_fitted_ = {};
  const json result = call({{"request", "check"},
                            {"plan", plan},
                            {"show", custom},
                            {"atol", options_.closeness.atol},
                            {"rtol", options_.closeness.rtol},
                            {"margin", options_.margin},
                            {"rivals", rivals_}},
                           "loading", tick);
  Checked checked{.memory_bytes = result.at("memory"),
                  .latency_ms = result.at("latency"),
                  .all_losses = losses_of(result.at("all_losses")),
                  .held_out_losses = losses_of(result.at("held_out_losses")),
                  .risk = result.at("risk"),
                  .coverage = result.at("coverage"),
                  .shape_differences = result.at("shape_differences")};
  // Nothing is known of a user's function, so its loss may well be stepped.
  double custom_loss =
      std::max(custom_held_out_.bound({checked.risk, options_.margin, rivals_}, /*stepped=*/true),
               custom_fitted_.worst());
  if (checked.risk != Risk::none && custom_held_out_.count() > 0)
    checked.held_out_custom_loss = custom_held_out_.worst();
  // A NaN that the reference lacks excludes a route even if the user's metric overlooks it.
  if (!result.at("finite")) custom_loss = INFINITY;
  for (const Tolerance& tolerance : tolerances_) {
    checked.losses.push_back(tolerance.metric == Metric::custom ? custom_loss
                                                                : checked.all_losses.at(tolerance.place()));
  }
  return checked;
}

TrialRunner::Rounds WorkerRunner::time(const std::vector<std::string>& plans, int rounds, const Tick& tick) {
  Rounds times = call({{"request", "time"}, {"plans", plans}, {"rounds", rounds}}, "timing", tick);
  has_timed_ = true;
  return times;
}

}  // namespace ridgeline::compiler
