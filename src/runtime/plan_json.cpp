#include <fmt/ranges.h>

#include "base/hash.h"
#include "base/log.h"
#include "base/stored_json.h"
#include "base/text.h"
#include "runtime/devices.h"
#include "runtime/forms_json.h"
#include "runtime/plan.h"
#include "upgrade/format_1.h"

namespace ridgeline {
namespace {

using nlohmann::json;

constexpr std::string_view format_name = "ridgeline-plan";
constexpr int64_t plan_version = 2;

constexpr std::pair<const char*, std::optional<double> Evidence::*> optional_figures[] = {
    {"coverage", &Evidence::coverage},
    {"latency_ms", &Evidence::latency_ms},
    {"default_latency_ms", &Evidence::default_latency_ms},
    {"max_latency_ms", &Evidence::max_latency_ms},
    {"atol", &Evidence::atol},
    {"rtol", &Evidence::rtol}};

json evidence_to_json(const Evidence& evidence) {
  json object{
      {"samples", evidence.samples}, {"random_samples", evidence.random_samples}, {"losses", json::array()}};
  for (const Evidence::Loss& loss : evidence.losses) {
    object["losses"].push_back({{"output", stored::text(loss.output)},
                                {"metric", loss.metric},
                                {"loss", stored::real(loss.loss)},
                                {"tolerance", stored::real(loss.tolerance)}});
    if (loss.held_out) object["losses"].back()["held_out_loss"] = stored::real(*loss.held_out);
  }
  for (const auto& [key, figure] : optional_figures) {
    if (evidence.*figure) object[key] = stored::real(*(evidence.*figure));
  }
  if (evidence.mixed_shapes) object["mixed_shapes"] = true;
  if (!evidence.samples_hash.empty()) object["samples_hash"] = evidence.samples_hash;
  return object;
}

Evidence evidence_from_json(const json& object) {
  Evidence evidence{.samples = stored::integer_of(object.at("samples")),
                    .random_samples = object.at("random_samples")};
  for (const json& loss : object.at("losses")) {
    evidence.losses.push_back({stored::text_of(loss.at("output")), loss.at("metric"),
                               stored::real_of(loss.at("loss")), stored::real_of(loss.at("tolerance"))});
    if (loss.contains("held_out_loss"))
      evidence.losses.back().held_out = stored::real_of(loss["held_out_loss"]);
  }
  for (const auto& [key, figure] : optional_figures) {
    if (object.contains(key)) evidence.*figure = stored::real_of(object[key]);
  }
  evidence.mixed_shapes = object.value("mixed_shapes", false);
  evidence.samples_hash = object.value("samples_hash", "");
  return evidence;
}

json wide_to_json(const std::vector<KeptWide>& entries) {
  json list = json::array();
  for (const KeptWide& wide : entries) {
    list.push_back({{"nodes", stored::texts(wide.sources)}, {"reason", stored::text(wide.reason)}});
  }
  return list;
}

std::vector<KeptWide> wide_from_json(const json& list) {
  std::vector<KeptWide> entries;
  for (const json& wide : list) {
    entries.push_back({stored::texts_of(wide.at("nodes")), stored::text_of(wide.at("reason"))});
    if (entries.back().sources.empty()) throw UserError("an entry names no nodes");
  }
  return entries;
}

/// The double with the fewest digits that reads back as `value`.
double short_real(float value) { return real_from(fmt::format("{}", value)); }

json scales_to_json(const std::vector<InputScale>& scales) {
  json list = json::array();
  for (const InputScale& scale : scales) {
    json object{{"node", stored::text(scale.node)}, {"step", short_real(scale.step)}, {"zero", scale.zero}};
    for (const float factor : scale.factors) object["factors"].push_back(short_real(factor));
    for (const float mean : scale.means) object["means"].push_back(short_real(mean));
    list.push_back(std::move(object));
  }
  return list;
}

std::vector<InputScale> scales_from_json(const json& list) {
  const auto is_step = [](float value) { return std::isnormal(value) && value > 0; };
  const auto is_finite = [](float value) { return std::isfinite(value); };
  std::vector<InputScale> scales;
  for (const json& object : list) {
    const InputScale& scale = scales.emplace_back(
        stored::text_of(object.at("node")), object.at("step"), stored::integer_of<int>(object.at("zero")),
        object.value("factors", std::vector<float>()), object.value("means", std::vector<float>()));
    if (!is_step(scale.step) || scale.zero < 0 || scale.zero > 255 ||
        !std::ranges::all_of(scale.factors, is_step) || !std::ranges::all_of(scale.means, is_finite)) {
      throw UserError("the scale of node '{}' is out of range", scale.node);
    }
  }
  return scales;
}

json guard_to_json(const std::vector<InputBounds>& guard) {
  json list = json::array();
  for (const InputBounds& bounds : guard) {
    list.push_back({{"input", stored::text(bounds.input)},
                    {"low", stored::real(bounds.low)},
                    {"high", stored::real(bounds.high)},
                    {"least_peak", bounds.least_peak}});
  }
  return list;
}

std::vector<InputBounds> guard_from_json(const json& list, const InputShapes& shapes) {
  std::vector<InputBounds> guard;
  for (const json& object : list) {
    const InputBounds& bounds =
        guard.emplace_back(stored::text_of(object.at("input")), stored::real_of(object.at("low")),
                           stored::real_of(object.at("high")), object.at("least_peak"));
    if (!shapes.contains(bounds.input)) throw UserError("it guards '{}', which is no input", bounds.input);
    if (bounds.low <= 0 && bounds.high >= 0 && bounds.least_peak >= 0) continue;
    throw UserError("the bounds of input '{}' must hold 0, and its least peak must not be negative",
                    bounds.input);
  }
  return guard;
}

/// A setting that this release lacks is left at its default, as a vanished tactic is chosen again.
Route with_stored(const Route& route, const std::string& name, const std::string& value,
                  const std::string& glob, std::string_view origin) {
  if (const Knob* knob = find_knob(name)) {
    const std::vector<std::string> values = knob->values();
    if (values.empty() || std::ranges::find(values, value) != values.end())
      return route.with(*knob, value, glob);
  }
  log::warning(
      fmt::format("'{}' sets -{}={}, which this release lacks. It is left out, so speed and loss are "
                  "unverified here",
                  origin, name, value));
  return route;
}

/// What the evidence was measured of. Editors respell numbers, so `findings` are those that were read.
std::string decisions_hash(const json& object, const Findings& findings) {
  json decisions = json::array({scales_to_json(findings.scales)});
  if (!findings.guard.empty()) decisions.push_back(guard_to_json(findings.guard));
  for (const char* key : {"model", "shapes", "route", "layer_settings", "fragile", "spared", "layers"})
    decisions.push_back(object.value(key, json()));
  for (const char* key : {"moments", "forms"}) {
    if (object.contains(key)) decisions.push_back(object[key]);
  }
  return hash_of(decisions.dump()).hex();
}

Plan plan_from_json(const json& as_stored, std::string_view origin) {
  json object = as_stored;
  if (object.value("version", json()) == 1) upgrade::plan_from_format_1(object);
  Plan plan{.release = object.at("release"), .model = object.at("model")};
  for (const json& input : object.at("shapes")) {
    const std::string name = stored::text_of(input.at("input"));
    const Shape& shape = plan.shapes[name] = stored::integers_of(input.at("shape"));
    if (!object["shapes"][0].contains("min")) continue;
    if (!plan.range) plan.range.emplace();
    const Shape& least = plan.range->least[name] = stored::integers_of(input.at("min"));
    const Shape& most = plan.range->most[name] = stored::integers_of(input.at("max"));
    const auto are_bounds = [](int64_t low, int64_t high) {
      return low >= 0 && low <= high && high <= ShapeRange::unbounded;
    };
    if (shape.size() != least.size() || !std::ranges::equal(least, most, are_bounds))
      throw UserError("input '{}' has no valid range", name);
  }
  plan.device = device_from_json(object.at("device"));
  plan.constraints = {stored::integer_of(object.at("constraints").at("workspace")),
                      object.at("constraints").at("deterministic"),
                      stored::integer_of(object.at("constraints").value("trips", json(Constraints().trips))),
                      object.at("constraints").value("guard", true)};
  for (const auto& [name, value] : object.at("route").items()) {
    plan.route = with_stored(plan.route, name, stored::text_of(value), "", origin);
  }
  for (const json& setting : object.at("layer_settings")) {
    plan.route = with_stored(plan.route, setting.at("knob"), stored::text_of(setting.at("value")),
                             stored::text_of(setting.at("glob")), origin);
  }
  for (const json& layer : object.at("layers")) {
    plan.layers.push_back({stored::text_of(layer.at("name")), layer.at("op"),
                           stored::enum_of<Precision>(layer.at("precision")),
                           Tactic::from_id(layer.at("tactic").get<std::string>())});
  }
  plan.kept_wide = wide_from_json(object.at("kept_wide"));
  plan.findings = {wide_from_json(object.value("fragile", json::array())),
                   wide_from_json(object.value("spared", json::array())),
                   scales_from_json(object.value("scales", json::array()))};
  plan.findings.guard = guard_from_json(object.value("guard", json::array()), plan.shapes);
  plan.findings.moments = moments_from_json(object.value("moments", json::array()));
  plan.findings.forms = forms_from_json(object.value("forms", json::array()));
  plan.plugins = object.value("plugins", PluginVersions());
  if (!object.contains("evidence")) return plan;
  if (object.contains("evidence_for") && object["evidence_for"] != decisions_hash(as_stored, plan.findings)) {
    log::warning(
        fmt::format("'{}' was edited after it was measured, so its speed and loss are unverified", origin));
  } else {
    plan.evidence = evidence_from_json(object["evidence"]);
  }
  return plan;
}

/// A list has an item on each line, so that two plans can be compared with diff.
std::string member_text(const json& value) {
  if (value.empty() || !value.is_structured()) return value.dump();
  std::vector<std::string> lines;
  for (const auto& [key, item] : value.items()) {
    lines.push_back(value.is_array() ? item.dump() : fmt::format("\"{}\": {}", key, item.dump()));
  }
  return fmt::format("{}\n    {}\n  {}", value.is_array() ? '[' : '{', fmt::join(lines, ",\n    "),
                     value.is_array() ? ']' : '}');
}

}  // namespace

json plan_to_json(const Plan& plan) {
  json object{
      {"format", format_name}, {"version", plan_version}, {"release", plan.release}, {"model", plan.model}};
  object["device"] = device_to_json(plan.device);
  object["constraints"] = {{"workspace", plan.constraints.workspace},
                           {"deterministic", plan.constraints.deterministic}};
  if (plan.constraints.trips != Constraints().trips) object["constraints"]["trips"] = plan.constraints.trips;
  if (!plan.constraints.guard) object["constraints"]["guard"] = false;
  for (const char* list : {"shapes", "layer_settings", "layers"}) object[list] = json::array();
  for (const auto& [name, shape] : plan.shapes) {
    object["shapes"].push_back({{"input", stored::text(name)}, {"shape", shape}});
    if (plan.range)
      object["shapes"].back().update(
          {{"min", plan.range->least.at(name)}, {"max", plan.range->most.at(name)}});
  }
  for (const Knob* knob : all_knobs()) {
    object["route"][std::string(knob->name)] = stored::text(std::string(plan.route.get(*knob)));
  }
  for (const Route::Setting& setting : plan.route.settings()) {
    if (setting.glob.empty()) continue;
    object["layer_settings"].push_back({{"knob", setting.knob->name},
                                        {"glob", stored::text(setting.glob)},
                                        {"value", stored::text(setting.value)}});
  }
  for (const Plan::Layer& layer : plan.layers) {
    object["layers"].push_back({{"name", stored::text(layer.name)},
                                {"op", layer.op},
                                {"precision", name_of(layer.precision)},
                                {"tactic", layer.tactic.id()}});
  }
  object["kept_wide"] = wide_to_json(plan.kept_wide);
  const auto& [fragile, spared, scales, guard, moments, forms] = plan.findings;
  if (!fragile.empty()) object["fragile"] = wide_to_json(fragile);
  if (!spared.empty()) object["spared"] = wide_to_json(spared);
  if (!scales.empty()) object["scales"] = scales_to_json(scales);
  if (!moments.empty()) object["moments"] = moments_to_json(moments);
  if (!forms.empty()) object["forms"] = forms_to_json(forms);
  if (!guard.empty()) object["guard"] = guard_to_json(guard);
  if (!plan.plugins.empty()) object["plugins"] = plan.plugins;
  if (plan.evidence) object["evidence"] = evidence_to_json(*plan.evidence);
  return object;
}

std::string plan_text(const Plan& plan) {
  json object = plan_to_json(plan);
  if (plan.evidence) object["evidence_for"] = decisions_hash(object, plan.findings);
  std::vector<std::string> members;
  for (const char* key :
       {"format",      "version",  "release",      "model",     "shapes",         "device",  "plugins",
        "constraints", "evidence", "evidence_for", "route",     "layer_settings", "fragile", "spared",
        "scales",      "guard",    "forms",        "kept_wide", "layers",         "moments"}) {
    if (object.contains(key)) members.push_back(fmt::format("\"{}\": {}", key, member_text(object[key])));
  }
  return fmt::format("{{\n  {}\n}}\n", fmt::join(members, ",\n  "));
}

Plan parse_plan(std::string_view text, std::string_view origin) {
  json object;
  try {
    object = json::parse(text);
  } catch (const json::exception& error) {
    throw UserError("'{}' is not a Ridgeline plan, or is damaged: {}. Write one with --save-plan", origin,
                    stored::fault_of(error));
  }
  if (!object.is_object() || object.value("format", json()) != json(format_name)) {
    throw UserError("'{}' is not a Ridgeline plan, or is damaged. Write one with --save-plan", origin);
  }
  if (const json version = object.value("version", json()); version.is_number() && version > plan_version) {
    throw UserError(
        "'{}' has plan format {}, and this release reads up to {}. Use a newer Ridgeline, or tune "
        "again with this one",
        origin, version.dump(), plan_version);
  }
  try {
    return plan_from_json(object, origin);
  } catch (const std::exception& error) {
    throw UserError("the plan '{}' is damaged: {}. Write it again with --save-plan", origin, error.what());
  }
}

}  // namespace ridgeline
