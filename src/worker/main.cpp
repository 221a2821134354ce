// The program that `tune` runs its trials in. It speaks JSON, a line a message.
//
// It is sent a WorkerSetup, and answers first with its device and then, once it has the model, with nothing.
// After that it answers each request: "plan", "contrast", "check" or "time". While it works it sends
// {"activity": ...}. An answer is
// {"result": ...} or {"failure": OUTCOME, "reason": ..., "fatal": whether the worker must be replaced}.
//
// A plan or contrast may name the routes that are likely to come "next".
// A check for a custom metric also sends {"bytes": N, "outputs": ...} for each sample, and then N raw bytes.
// A worker that is one of several gets the others' "timings" with each plan, and sends {"timings": ...}.

#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>

#include "base/device_json.h"
#include "base/error.h"
#include "base/log.h"
#include "base/stored_json.h"
#include "base/version.h"
#include "compiler/failure.h"
#include "compiler/jobs.h"
#include "compiler/tuning/worker_session.h"
#include "compiler/tuning/worker_timings.h"
#include "knobs/route_text.h"
#include "runtime/devices.h"
#include "tactics/health.h"
#include "tuner/worker_process.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;

void show_sample(const WorkerChannel& channel, size_t index, const std::vector<api::Port>& ports,
                 const Judged& judged, bool held_out) {
  json described = json::array();
  std::vector<Tensor> tensors = judged.outputs;
  for (size_t i = 0; i < ports.size(); ++i) {
    const Tensor& output = judged.outputs[i];
    described.push_back(
        {{"name", ports[i].name}, {"type", name_of(output.type())}, {"shape", output.shape()}});
    tensors.push_back(judged.references[i]->converted(output.type()));
  }
  std::vector<std::span<const std::byte>> payload;
  size_t bytes = 0;
  for (const Tensor& tensor : tensors) bytes += payload.emplace_back(tensor.bytes()).size();
  channel.send(text_of({{"bytes", bytes}, {"outputs", described}, {"sample", index}, {"held_out", held_out}}),
               payload);
}

json serve(WorkerSession& session, const json& request, const WorkerChannel& channel) {
  const std::string kind = request.at("request");
  if (request.contains("timings")) {
    for (const json& entry : request["timings"]) store_entry(session.timings(), entry, /*lasting=*/false);
    session.timings().on_store = [&channel](const std::string& problem, const Measurements& measurements) {
      channel.send(text_of({{"timings", timings_entry(problem, measurements)}}));
    };
  }
  const Route route = parse_route(request.value("route", ""));
  std::vector<Route> next;
  for (const json& text : request.value("next", json::array()))
    next.push_back(parse_route(text.get<std::string>()));
  if (kind == "plan") {
    const auto planned = session.plan(route, request.at("seconds"), next);
    return {{"plan", planned.plan}, {"fingerprint", planned.fingerprint}, {"unmeasured", planned.unmeasured}};
  }
  if (kind == "contrast") {
    const std::optional<Contrast> found = session.contrast(request.at("plan"), route, next);
    if (!found) return nullptr;
    return {{"stake", found->stake},
            {"cost", found->cost},
            {"gain", found->gain},
            {"globs", stored::texts(found->globs)}};
  }
  if (kind == "check") {
    WorkerSession::Show show;
    if (request.at("show")) show = std::bind_front(show_sample, std::cref(channel));
    const auto checked =
        session.check(request.at("plan"), {request.at("atol"), request.at("rtol")},
                      {.margin = request.at("margin"), .rivals = request.at("rivals")}, show);
    const auto listed = [](const std::vector<double>& losses) {
      json list = json::array();
      for (const double loss : losses) list.push_back(stored::real(loss));
      return list;
    };
    return {{"risk", checked.risk},
            {"coverage", checked.coverage},
            {"finite", checked.finite},
            {"shape_differences", checked.shape_differences},
            {"all_losses", listed(checked.all_losses)},
            {"held_out_losses", listed(checked.held_out_losses)},
            {"memory", checked.memory_bytes},
            {"latency", checked.latency_ms}};
  }
  return session.time(request.at("plans"), request.at("rounds"));
}

class Worker {
 public:
  explicit Worker(WorkerSetup setup) : setup_(std::move(setup)) {}

  Exit run() {
    std::optional<WorkerSession> session;
    const auto open = [&] {
      for (const Path& library : setup_.options.plugins) load_plugin(library);
      device_ = open_device(setup_.options.device, setup_.options.threads);
      json result = device_to_json(device_->info());
      for (const auto& provider : device_->providers()) result["providers"].push_back(provider->name());
      result["release"] = version();
      return result;
    };
    const auto start = [&] {
      session.emplace(device_, setup_, [this](const std::string& activity) { report(activity); });
      return json();
    };
    if (!answer(open) || !answer(start)) return Exit::bad_input;
    for (std::string line; WorkerChannel::receive(line);) {
      answer([&] { return serve(*session, json::parse(line), channel_); });
    }
    return Exit::done;
  }

 private:
  void send(const json& message) const { channel_.send(text_of(message)); }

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

  const WorkerSetup setup_;
  const WorkerChannel channel_;
  log::Listener listener_{.verbose = setup_.options.verbose};
  const log::Scope scope_{&listener_};
  std::shared_ptr<Device> device_;
  std::chrono::steady_clock::time_point last_report_;
};

}  // namespace
}  // namespace ridgeline::compiler

int main(int argc, char** /*argv*/) {
  using namespace ridgeline;
  std::signal(SIGXFSZ, SIG_IGN);  // A write past `ulimit -f` then fails as on a full disk.
  try {
    if (std::string line; argc == 1 && WorkerChannel::receive(line))
      return static_cast<int>(compiler::Worker(compiler::WorkerSetup::from_line(line)).run());
    log::note("This program runs the trials of 'ridgeline tune', which starts it");
  } catch (const std::exception& error) {
    log::note(error.what());
  }
  return static_cast<int>(compiler::Exit::bad_input);
}
