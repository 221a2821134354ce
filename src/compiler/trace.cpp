#include "compiler/trace.h"

#include <fmt/format.h>

#include <cmath>
#include <nlohmann/json.hpp>
#include <set>

#include "runtime/devices.h"

namespace ridgeline::compiler {
namespace {

using nlohmann::json;

constexpr int run_track = 1;
constexpr int first_stream_track = 2;

/// In eighths, which are exact both in binary and in nanoseconds: a viewer drops a slice that rounding makes
/// overlap the next.
double microseconds(double ms) { return std::max(std::round(ms * 8000), 1.0) / 8; }

json label(const char* kind, int track, const std::string& name) {
  return {{"ph", "M"}, {"name", kind}, {"pid", 1}, {"tid", track}, {"args", {{"name", name}}}};
}

json slice(const std::string& name, const std::string& category, int track, double start, double length,
           const json& details) {
  return {{"ph", "X"},    {"name", name}, {"cat", category}, {"pid", 1},
          {"tid", track}, {"ts", start},  {"dur", length},   {"args", details}};
}

}  // namespace

std::string trace_text(const std::vector<ProfiledLayer>& layers, const std::string& engine,
                       const DeviceInfo& device, double latency_ms) {
  json events =
      json::array({label("process_name", run_track, fmt::format("{} on {}", engine, device_text(device))),
                   label("thread_name", run_track, "engine")});
  const json details = profile_json(layers);
  std::set<int> streams;
  double now = 0;
  for (size_t i = 0; i < layers.size(); ++i) {
    const ProfiledLayer& row = layers[i];
    const int track = first_stream_track + row.stream;
    if (streams.insert(row.stream).second)
      events.push_back(label("thread_name", track, fmt::format("stream {}", row.stream)));
    events.push_back(slice(row.layer.name, row.layer.op, track, now, microseconds(row.ms), details[i]));
    now += microseconds(row.ms);
  }
  events.push_back(slice("run", "engine", run_track, 0, now, {{"latency_ms", latency_ms}}));
  return json{{"displayTimeUnit", "ns"}, {"traceEvents", events}}.dump(-1, ' ', false,
                                                                       json::error_handler_t::replace) +
         '\n';
}

}  // namespace ridgeline::compiler
