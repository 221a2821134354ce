#include "compiler/tuning/terms.h"

#include <fmt/ranges.h>

#include <cmath>
#include <ranges>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "base/text.h"
#include "base/version.h"
#include "compiler/option_values.h"
#include "compiler/route_options.h"
#include "data/sample_checks.h"
#include "data/samples.h"
#include "knobs/builder_knobs.h"
#include "knobs/expression.h"
#include "runtime/devices.h"
#include "tuner/space.h"

namespace ridgeline::compiler {
namespace {

constexpr size_t most_workers = 256;

}  // namespace

double parse_max_memory(const std::string& text) {
  return text == "inf" ? std::numeric_limits<double>::infinity() : parse_size(text, "--max-memory");
}

Closeness closeness_of(const TuneOptions& options) {
  return {options.atol.value_or(Closeness().atol), options.rtol.value_or(Closeness().rtol)};
}

Search search_of(const TuneOptions& options) {
  if (options.search.empty()) return Search::automatic;
  const auto names = names_of(Search{});
  const auto found = std::ranges::find(names, options.search);
  if (found == names.end())
    throw UserError("there is no --search '{}'. Give one of {}", options.search, fmt::join(names, ", "));
  return static_cast<Search>(found - names.begin());
}

std::vector<std::string> devices_of(const TuneOptions& options) {
  const std::string& list = options.device;
  if (options.ray.empty() && (options.ray_workers || !options.ray_resource.empty()))
    throw UserError("--ray-workers and --ray-resource need --ray ADDRESS");
  if (!options.ray.empty() && !list.empty() && list != "cpu" && list != "cuda")
    throw UserError("Ray assigns the devices, so with --ray give --device cpu or cuda, not '{}'", list);
  if (list.empty()) return {""};
  if (list.find(',') == std::string::npos) {
    parse_device(list);
    return {list};
  }
  std::vector<std::string> names;
  std::set<int> gpus;
  for (const auto part : std::views::split(list, ',')) {
    std::string& name = names.emplace_back(part.begin(), part.end());
    std::erase(name, ' ');
    const DeviceName device = parse_device(name);
    if (device.kind != parse_device(names[0]).kind) {
      throw UserError(
          "--device lists {} and {}, whose times cannot be compared. 'ridgeline tune-all' tunes "
          "for several targets",
          names[0], name);
    }
    if (device.kind == DeviceKind::cuda && !gpus.insert(device.index).second)
      throw UserError("--device lists {} twice, and two workers on it would spoil each other's timing", name);
    if (names.size() > most_workers) throw UserError("--device may list at most {} devices", most_workers);
  }
  return names;
}

Gate gate_of(const TuneOptions& options, const OnnxModel& onnx) {
  std::vector<std::string> outputs;
  for (const DeclaredPort& port : onnx.outputs()) outputs.push_back(port.name);
  const Metric usual = options.custom_metric ? Metric::custom : Metric::rel_l2;
  Gate gate{parse_tolerances(options.tolerances,
                             options.metric.empty() ? usual : metric_named(options.metric), outputs),
            options.max_latency_ms.value_or(INFINITY)};
  if (!options.max_memory.empty()) gate.max_memory_bytes = parse_max_memory(options.max_memory);
  const bool custom = std::ranges::count(gate.tolerances, Metric::custom, &Tolerance::metric) > 0;
  if (custom && !options.custom_metric) {
    throw UserError("a custom metric is a function, so it is given to 'tune' from Python, C++ or C");
  }
  if (!custom && options.custom_metric)
    throw UserError("a function is given as the metric, but no tolerance is for 'custom'");
  return gate;
}

std::optional<Expression> expression_of(const TuneOptions& options) {
  if (!options.routes_file.empty() && !options.routes.empty())
    throw UserError("--routes-file excludes --routes. Give one of them");
  if (!options.routes_file.empty()) return read_expression_file(options.routes_file);
  return options.routes.empty() ? std::nullopt : std::optional(parse_expression(options.routes));
}

Expression space_of(const TuneOptions& options, const std::optional<Expression>& expression,
                    const DeviceInfo* device) {
  Expression space = expression ? *expression : device_space(*device);
  for (const Axis& axis : space) {
    if (device != nullptr) warn_if_idle(*axis.knob, device->kind);
  }
  // Scales that suit random inputs say nothing of real ones.
  if (!has_samples(options)) space = without_8_bits(std::move(space));
  if (options.precision.empty()) return space;
  std::vector<Precision> allowed;
  for (const auto name : std::views::split(options.precision, ',')) {
    allowed.push_back(parse_precision(std::string_view(name.begin(), name.end()), device));
    if (is_8_bit(allowed.back()) && !has_samples(options)) {
      throw UserError("{} needs real samples to take its scales from. Give --data DIR",
                      name_of(allowed.back()));
    }
  }
  return with_precisions(std::move(space), allowed);
}

void check_space(const Graph& graph, const Expression& space) {
  for (const Axis& axis : space) {
    if (!axis.glob.empty()) check_glob(graph, axis.glob);
    for (const std::string& value : axis.values) axis.set({}, value);  // refuses one that the knob lacks
  }
}

void check_providers(const Expression& space, const std::vector<std::string>& providers) {
  for (const Axis& axis : space) {
    if (axis.knob != &knobs::tactic) continue;
    for (const std::string& value : axis.values) {
      const std::string provider = Tactic::from_id(value).provider;
      if (value == knobs::tactic.default_value || std::ranges::count(providers, provider) > 0) continue;
      throw UserError("tactic '{}' is of no provider. Did you mean '{}'? This device has {}", value,
                      nearest_name(provider, providers), fmt::join(providers, ", "));
    }
  }
}

Subject subject_of(const TuneOptions& options, const OnnxModel& onnx, const Gate& gate) {
  const std::optional<Samples> given = samples_for(onnx, options);
  for (const Tolerance& tolerance : gate.tolerances) {
    if (tolerance.metric == Metric::accuracy && !(given && given->has_labels(tolerance.output)))
      fail_unlabelled(tolerance);
  }
  const Imported imported = import_model(onnx, options, given);
  Graph graph = imported.only_graph();
  if (given) {
    // Held to the sizes that are now fixed, a sample that differs is refused before the first trial.
    Samples samples = samples_for(graph, options);
    check_fit_to_judge(samples, graph);
    return {std::move(graph), onnx.hash(), std::move(samples), imported.range};
  }
  log::warning("there is no --data, so loss is measured on seeded random inputs. It may differ on real ones");
  Samples samples = Samples::random(graph, random_sample_count, random_sample_seed);
  return {std::move(graph), onnx.hash(), std::move(samples), imported.range};
}

std::map<std::string, std::string> conditions_of(const TuneOptions& options, const Subject& subject,
                                                 const Gate& gate, const DeviceInfo& device) {
  const auto [atol, rtol] = closeness_of(options);
  std::vector<std::string> shapes;
  for (const Port& port : subject.graph.inputs) {
    shapes.push_back(fmt::format("{}:{}", port.name, shape_text(subject.graph[port.value].shape.typical())));
  }
  if (subject.graph.range)
    shapes.push_back(
        fmt::format("within {} to {}", shapes_text(subject.range.least), shapes_text(subject.range.most)));
  std::vector<std::string> metrics;
  for (const Tolerance& tolerance : gate.tolerances) {
    metrics.push_back(fmt::format("{}:{}", tolerance.name, name_of(tolerance.metric)));
    if (tolerance.metric != Metric::l0) continue;
    metrics.back() += fmt::format(" (atol {}, rtol {})", atol, rtol);
  }
  const Constraints constraints = builder_options(options).constraints;
  std::map<std::string, std::string> result = device.versions;
  result["Ridgeline"] = version();
  for (const auto& [name, release] : plugin_versions()) result["plugin " + name] = release;
  result["device"] = device_text(device);
  result[device.kind == DeviceKind::cuda ? "multiprocessors" : "threads"] = std::to_string(device.processors);
  const std::vector<size_t> order = subject.graph.range ? subject.samples.by_size() : std::vector<size_t>{0};
  if (const InputShapes least = subject.samples.shapes(order.front()),
      most = subject.samples.shapes(order.back());
      least != most)
    result["samples' shapes"] = fmt::format("{} to {}", shapes_text(least), shapes_text(most));
  result["shapes"] = fmt::format("{}", fmt::join(shapes, ", "));
  result["samples"] =
      fmt::format("{} {}sample{}", subject.samples.size(), !has_samples(options) ? "random " : "",
                  subject.samples.size() == 1 ? "" : "s");
  result["samples' hash"] = subject.samples.hash().hex();
  result["metrics"] = fmt::format("{}", fmt::join(metrics, ", "));
  // The l0 loss is stored even if no tolerance asks for it.
  const bool usual = atol == Closeness().atol && rtol == Closeness().rtol;
  if (!usual && std::ranges::count(gate.tolerances, Metric::l0, &Tolerance::metric) == 0) {
    result["l0"] = fmt::format("atol {}, rtol {}", atol, rtol);
  }
  if (!options.metric_id.empty()) result["custom metric"] = options.metric_id;
  result["margin"] = fmt::format("{} standard deviations", margin_of(options));
  result["workspace"] = fmt::format("{} bytes", constraints.workspace);
  result["deterministic"] = constraints.deterministic ? "yes" : "no";
  if (!constraints.guard) result["range guard"] = "none";
  return result;
}

}  // namespace ridgeline::compiler
