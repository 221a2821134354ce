// The hidden command that `tune` runs its trials in. It speaks JSON, a line a message.
//
// Unasked, it answers first with its device and then, once it has the model, with nothing. After that it
// answers each request: "plan", "check" or "time". While it works it sends {"activity": ...}. An answer is
// {"result": ...} or {"failure": OUTCOME, "reason": ..., "fatal": whether the worker must be replaced}.
//
// A check for a custom metric also sends {"bytes": N, "outputs": ...} for each sample, and then N raw bytes.
// A worker that is one of several gets the others' "timings" with each plan, and sends {"timings": ...}.

#include <chrono>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "base/version.h"
#include "cli/worker_session.h"
#include "cli/worker_timings.h"
#include "knobs/route_text.h"
#include "runtime/devices.h"
#include "tactics/health.h"
#include "tuner/worker_process.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

std::string line_of(const json& message) {
  return message.dump(-1, ' ', false, json::error_handler_t::replace);
}

void show_sample(const WorkerChannel& channel, const std::vector<Port>& ports,
                 const std::vector<Tensor>& outputs, const std::vector<Tensor>& references, bool held_out) {
  json described = json::array();
  std::vector<std::span<const std::byte>> payload;
  size_t bytes = 0;
  for (size_t i = 0; i < outputs.size(); ++i) {
    described.push_back(
        {{"name", ports[i].name}, {"type", name_of(outputs[i].type())}, {"shape", outputs[i].shape()}});
    payload.emplace_back(outputs[i].bytes());
    bytes += 2 * outputs[i].bytes().size();
  }
  for (const Tensor& reference : references) payload.emplace_back(reference.bytes());
  channel.send(line_of({{"bytes", bytes}, {"outputs", described}, {"held_out", held_out}}), payload);
}

json serve(WorkerSession& session, const json& request, const WorkerChannel& channel) {
  const std::string kind = request.at("request");
  if (kind == "plan") {
    if (request.contains("timings")) {
      for (const json& entry : request["timings"]) store_entry(session.timings(), entry, /*lasting=*/false);
      session.timings().on_store = [&channel](const std::string& problem, const Measurements& measurements) {
        channel.send(line_of({{"timings", timings_entry(problem, measurements)}}));
      };
    }
    const auto planned =
        session.plan(parse_route(request.at("route").get<std::string>()), request.at("seconds"));
    return {{"plan", planned.plan}, {"fingerprint", planned.fingerprint}, {"unmeasured", planned.unmeasured}};
  }
  if (kind == "check") {
    WorkerSession::Show show;
    if (request.at("show")) show = std::bind_front(show_sample, std::cref(channel));
    const auto checked =
        session.check(request.at("plan"), {request.at("atol"), request.at("rtol")},
                      {.margin = request.at("margin"), .rivals = request.at("rivals")}, show);
    return {{"risk", checked.risk},
            {"coverage", checked.coverage},
            {"finite", checked.finite},
            {"all_losses", checked.all_losses},
            {"held_out_losses", checked.held_out_losses},
            {"memory", checked.memory_bytes},
            {"latency", checked.latency_ms}};
  }
  return session.time(request.at("plans"), request.at("rounds"));
}

class Worker : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    parser.add("--budget", budget_seconds_, "SECONDS", "The tuner's");
  }

  Exit run(const Output& /*output*/) override {
    channel_.emplace();
    std::optional<WorkerSession> session;
    const auto open = [&] {
      device_ = open_device(flags_.device.name, flags_.device.threads);
      json result = device_to_json(device_->info());
      for (const auto& provider : device_->providers()) result["providers"].push_back(provider->name());
      result["release"] = version();
      return result;
    };
    const auto start = [&] {
      session.emplace(device_, flags_, budget_seconds_,
                      [this](const std::string& activity) { report(activity); });
      return json();
    };
    if (!answer(open) || !answer(start)) return Exit::bad_input;
    for (std::string line; WorkerChannel::receive(line);) {
      answer([&] { return serve(*session, json::parse(line), *channel_); });
    }
    return Exit::done;
  }

 private:
  void send(const json& message) const { channel_->send(line_of(message)); }

  /// Each message wakes the tuner, which would disturb the timing if it came for every turn.
  void report(const std::string& activity) {
    const auto now = std::chrono::steady_clock::now();
    if (now - last_report_ < std::chrono::milliseconds(100)) return;
    last_report_ = now;
    send({{"activity", activity}});
  }

  bool answer(const std::function<json()>& work) {
    const auto fail = [&](Outcome outcome, const char* reason) {
      const bool fatal = outcome == Outcome::out_of_memory || !device_ || !still_works(*device_);
      send({{"failure", outcome}, {"reason", reason}, {"fatal", fatal}});
      return false;
    };
    try {
      send({{"result", work()}});
      return true;
    } catch (const UserError& error) {
      return fail(Outcome::refused, error.what());
    } catch (const std::bad_alloc&) {
      return fail(Outcome::out_of_memory, "the device or the host ran out of memory");
    } catch (const std::exception& error) {
      return fail(Outcome::failed, error.what());
    }
  }

  ModelFlags flags_;
  double budget_seconds_ = 0;
  std::optional<WorkerChannel> channel_;
  std::shared_ptr<Device> device_;
  std::chrono::steady_clock::time_point last_report_;
};

const bool registered = register_command<Worker>("worker", "");

}  // namespace
}  // namespace ridgeline::cli
