#include "cli/tune_flags.h"

#include <algorithm>
#include <ranges>
#include <set>

#include "base/error.h"
#include "cli/route_flags.h"
#include "runtime/devices.h"
#include "tuner/space.h"

namespace ridgeline::cli {

constexpr int most_workers = 256;

double parse_max_memory(const std::string& text) {
  return text == "inf" ? std::numeric_limits<double>::infinity() : parse_size(text, "--max-memory");
}

void TuneFlags::declare(Parser& parser) {
  constexpr double huge = 1e9;
  const auto searches = names_of(Search{});
  model.declare(parser);
  range.declare(parser);
  parser.add("-o,--output", engine, "ENGINE", "Where to write the winner's engine");
  parser.add(
      "--tolerance", tolerances, "X",
      "The most loss allowed: X for every output, or OUTPUT:METRIC=X. May be repeated; 0 and inf are valid");
  parser.add("--metric", metric, "NAME", "rel-l2 (default), l0, l1, l2, linf, cos or top1");
  parser.add("--metric-fd", metric_descriptor, "N", "").within(0, std::numeric_limits<int>::max());
  parser.add("--metric-id", metric_id, "TEXT", "");
  parser.add("--atol", closeness.atol, "A", "For l0: the absolute error that still counts as equal (1e-5)")
      .within(0, huge);
  parser.add("--rtol", closeness.rtol, "R", "For l0: the relative error that still counts as equal (1e-5)")
      .within(0, huge);
  parser
      .add("--margin", margin, "K",
           "The confidence of the bound on new inputs' loss, in standard deviations (2). 0 takes the worst "
           "sample's")
      .within(0, huge);
  parser.add("--max-latency", max_latency_ms, "MS", "Exclude slower routes")
      .within(0, std::numeric_limits<double>::infinity());
  parser.add("--max-memory", max_memory, "SIZE",
             "Exclude routes whose weights and arena need more device memory");
  parser.add("--budget", budget_seconds, "SECONDS", "For the whole command (120)").within(0, huge);
  parser.add("--search", search_name, "NAME", "auto (default), fast, full or mixed")
      .one_of({searches.begin(), searches.end()});
  parser.add("--seed", seed, "N", "Fixes the random choices of auto (0)")
      .within(0, std::numeric_limits<int>::max());
  parser.add("--routes", routes, "EXPRESSION",
             R"(The routes to search, as in --routes="-a=[x|y] -b=*". By default, all knobs)");
  parser.add("--routes-file", routes_file, "FILE", "The same, from a file").excludes("--routes");
  parser.add(
      "--precision", precisions, "LIST",
      "The precisions to try beside the model's own, as in fp16,bf16. By default, all of the device's");
  parser.flag("--dry-run", dry_run, "List the routes, and build nothing");
  parser.add("--study", study, "FILE", "Where to record the trials (ENGINE.study)");
  parser.flag("--resume", resume, "Continue the study instead of starting a new one");
  parser.add("--save-plan", save_plan, "FILE",
             "Write the winner's plan, from which 'build --plan' makes the engine");
  parser
      .add("--trial-timeout", trial_timeout_seconds, "SECONDS",
           "Count a trial as hung once it shows no progress for this long")
      .within(0.1, huge);
  parser.add("--ray", ray_address, "ADDRESS",
             "Spread the trials over a Ray cluster. On this machine, list devices: --device cuda:0,cuda:1");
  parser.add("--ray-workers", ray_workers, "N", "How many workers (default: as many as the cluster holds)")
      .within(1, most_workers);
  parser.add("--ray-resource", ray_resource, "NAME",
             "Use only the nodes that have this Ray resource, such as accelerator_type:H100");
  parser.flag("--check-only", check_only, "");
  parser.add("--report", report, "FILE.html", "Write the study's report as well");
}

Search TuneFlags::search() const {
  const auto names = names_of(Search{});
  return static_cast<Search>(std::ranges::find(names, search_name) - names.begin());
}

std::vector<std::string> TuneFlags::devices() const {
  const std::string& list = model.device.name;
  if (ray_address.empty() && (ray_workers != 0 || !ray_resource.empty()))
    throw UserError("--ray-workers and --ray-resource need --ray ADDRESS");
  if (!ray_address.empty() && !list.empty() && list != "cpu" && list != "cuda")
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

Gate TuneFlags::gate(const OnnxModel& onnx) const {
  std::vector<std::string> outputs;
  for (const DeclaredPort& port : onnx.outputs()) outputs.push_back(port.name);
  Gate gate{parse_tolerances(tolerances, metric_named(metric), outputs), max_latency_ms};
  if (!max_memory.empty()) gate.max_memory_bytes = parse_max_memory(max_memory);
  const bool custom = std::ranges::count(gate.tolerances, Metric::custom, &Tolerance::metric) > 0;
  if (custom && metric_descriptor < 0) {
    throw UserError("a custom metric is a function, so it is given to 'tune' from Python");
  }
  if (!custom && metric_descriptor >= 0) throw UserError("--metric-fd needs --metric custom");
  return gate;
}

std::optional<Expression> TuneFlags::expression() const {
  if (!routes_file.empty()) return read_expression_file(routes_file);
  return routes ? std::optional(parse_expression(*routes)) : std::nullopt;
}

Expression TuneFlags::space(const std::optional<Expression>& expression, const DeviceInfo* device) const {
  Expression space = expression ? *expression : device_space(*device);
  for (const Axis& axis : space) {
    if (device != nullptr) warn_if_idle(*axis.knob, device->kind);
  }
  // Scales that suit random inputs say nothing of real ones.
  if (model.data.empty()) space = without_8_bits(std::move(space));
  if (precisions.empty()) return space;
  std::vector<Precision> allowed;
  for (const std::string& list : precisions) {
    for (const auto name : std::views::split(list, ',')) {
      allowed.push_back(parse_precision(std::string_view(name.begin(), name.end()), device));
      if (is_8_bit(allowed.back()) && model.data.empty()) {
        throw UserError("{} needs real samples to take its scales from. Give --data DIR",
                        name_of(allowed.back()));
      }
    }
  }
  return with_precisions(std::move(space), allowed);
}

}  // namespace ridgeline::cli
