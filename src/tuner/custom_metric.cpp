#include "tuner/custom_metric.h"

#include <fmt/format.h>
#include <sys/socket.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "tuner/trial.h"

namespace ridgeline {
namespace {

using nlohmann::json;

int stream_socket(int descriptor) {
  int type = 0;
  socklen_t size = sizeof(type);
  if (::getsockopt(descriptor, SOL_SOCKET, SO_TYPE, &type, &size) != 0 || type != SOCK_STREAM) {
    throw UserError("--metric-fd {} is not a stream socket that this process has inherited", descriptor);
  }
  return descriptor;
}

}  // namespace

CustomMetric::CustomMetric(int descriptor, std::function<bool()> interrupted)
    : link_(stream_socket(descriptor)), interrupted_(std::move(interrupted)) {}

double CustomMetric::loss(const json& outputs, std::string_view bytes, const std::function<void()>& tick) {
  const std::scoped_lock lock(mutex_);
  if (!failure_.empty()) throw UserError("{}", failure_);
  link_.send(json{{"outputs", outputs}}.dump());
  link_.send_bytes(bytes);
  std::exception_ptr held;
  std::string line;
  try {
    line = link_.receive(INFINITY, [&] {
      try {
        tick();
      } catch (...) {
        if (interrupted_()) throw;
        held = std::current_exception();
      }
    });
  } catch (const TrialFailure&) {
    failure_ = "the custom metric's socket was closed";
    throw UserError("{}", failure_);
  }

  const json answer = json::parse(line, nullptr, false);
  if (answer.contains("error")) {
    const json& error = answer["error"];
    failure_ = "the custom metric failed: " + (error.is_string() ? error.get<std::string>() : error.dump());
  } else if (!answer.contains("loss") || !(answer["loss"].is_number() || answer["loss"].is_null())) {
    failure_ = fmt::format(R"(the custom metric answered '{:.200}', not {{"loss": NUMBER or null}})", line);
  }
  if (!failure_.empty()) throw UserError("{}", failure_);
  if (held) std::rethrow_exception(held);
  return answer["loss"].is_null() ? INFINITY : answer["loss"].get<double>();
}

}  // namespace ridgeline
