#include "cli/socket_metric.h"

#include <fmt/format.h>
#include <sys/socket.h>

#include <cmath>
#include <nlohmann/json.hpp>

#include "base/error.h"
#include "cli/signals.h"
#include "compiler/jobs.h"
#include "compiler/option_values.h"
#include "tuner/link.h"
#include "tuner/trial.h"

namespace ridgeline::cli {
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

class SocketMetric {
 public:
  explicit SocketMetric(int descriptor) : link_(descriptor) {}

  double loss(const api::MetricSample& sample) {
    if (!failure_.empty()) throw UserError("{}", failure_);
    send(sample);
    const std::string line = receive();
    const json answer = json::parse(line, nullptr, false);
    if (answer.contains("error")) {
      const json& error = answer["error"];
      failure_ = "the custom metric failed: " + (error.is_string() ? error.get<std::string>() : error.dump());
    } else if (!answer.contains("loss") || !(answer["loss"].is_number() || answer["loss"].is_null())) {
      failure_ = fmt::format(R"(the custom metric answered '{:.200}', not {{"loss": NUMBER or null}})", line);
    }
    if (!failure_.empty()) throw UserError("{}", failure_);
    return answer["loss"].is_null() ? INFINITY : answer["loss"].get<double>();
  }

 private:
  void send(const api::MetricSample& sample) {
    json ports = json::array();
    for (size_t i = 0; i < sample.outputs.size(); ++i)
      ports.push_back({{"name", sample.output_names[i]},
                       {"type", type_name(sample.outputs[i].type)},
                       {"shape", sample.outputs[i].shape}});
    link_.send(compiler::text_of({{"outputs", ports}}));
    for (const auto* side : {&sample.outputs, &sample.references}) {
      for (const api::TensorView& tensor : *side)
        link_.send_bytes({static_cast<const char*>(tensor.data), tensor.bytes()});
    }
  }

  std::string receive() {
    try {
      return link_.receive(INFINITY, [] {
        if (interruption().stop_requested()) throw Stopped("the custom metric was interrupted");
      });
    } catch (const TrialFailure&) {
      failure_ = "the custom metric's socket was closed";
      throw UserError("{}", failure_);
    }
  }

  SocketLink link_;
  std::string failure_;
};

}  // namespace

api::CustomMetric socket_metric(const std::string& descriptor) {
  const auto number = static_cast<int>(compiler::parse_number(descriptor, "--metric-fd", 0, 1e9));
  return std::bind_front(&SocketMetric::loss, std::make_shared<SocketMetric>(stream_socket(number)));
}

}  // namespace ridgeline::cli
