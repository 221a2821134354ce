#include "compiler/tuning/manifest.h"

#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>
#include <utility>

#include "base/error.h"
#include "base/files.h"
#include "base/stored_json.h"
#include "base/text.h"
#include "runtime/public/spelling.h"

namespace ridgeline::compiler {
namespace {

using Json = nlohmann::ordered_json;
/// The values of each flag of `tune`. A switch has one, which is "true".
using Settings = std::map<std::string, std::vector<std::string>>;
using Named = std::vector<std::pair<std::string, Json>>;

constexpr size_t most_bytes = 1 << 20;
constexpr int most_depth = 8;
constexpr size_t most_runs = 1000;
/// `tune-all` sets these itself.
constexpr std::string_view reserved[] = {"output", "study", "resume"};
/// These are switches in a manifest, since each run needs a file of its own.
constexpr std::pair<const char*, const char*> side_files[] = {{"save-plan", ".plan.json"},
                                                              {"report", ".html"}};

Json parse(const std::string& text) {
  if (text.size() > most_bytes) throw UserError("it is longer than 1 MiB");
  std::vector<std::set<std::string>> keys;
  const auto watch = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > most_depth) throw UserError("it is nested more deeply than a manifest is");
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second)
      throw UserError("'{}' is given twice in one place", value.get<std::string>());
    return true;
  };
  try {
    return Json::parse(text, watch, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    throw UserError("it is not JSON: {}", stored::fault_of(error));
  }
}

/// Removes the member from `object`. Null if there is none.
Json take(Json& object, const char* key) {
  Json value = object.value(key, Json());
  object.erase(key);
  return value;
}

/// The members of "models", "shapes" or "targets". Where that is absent, one without a name or settings.
Named members(const Json& group, std::string_view what) {
  if (group.is_null()) return {{"", Json::object()}};
  if (!group.is_object() || group.empty())
    throw UserError(R"('{}' must name at least one, as in {{"NAME": {{...}}}})", what);
  Named found;
  for (const auto& [name, value] : group.items()) {
    if (name.empty() || name.find_first_of(std::string_view("/\0", 2)) != std::string::npos)
      throw UserError("'{}' in '{}' cannot be part of a file name", name, what);
    if (!value.is_object()) throw UserError("'{}' in '{}' must hold settings, as in {{...}}", name, what);
    found.emplace_back(name, value);
  }
  return found;
}

Settings overlaid(Settings settings, const Json& object) {
  for (const auto& [key, value] : object.items()) {
    std::string flag = key;
    std::ranges::replace(flag, '_', '-');
    if (std::ranges::count(reserved, flag) > 0 || flag.starts_with('-')) {
      throw UserError("'{}' cannot be set there. A setting is a flag of 'tune', without its dashes", key);
    }
    std::vector<std::string>& values = settings[flag] = {};
    if (value.is_null() || value == false) continue;
    for (const Json& item : value.is_array() ? value : Json::array({value})) {
      if (item.is_structured()) throw UserError("'{}' must be text, a number, true, or a list of those", key);
      values.push_back(item.is_string() ? item.get<std::string>() : item.dump());
    }
  }
  return settings;
}

Named chosen_targets(const Named& targets, const Json& names) {
  if (names.is_null()) return targets;
  if (!names.is_array() || names.empty() || !std::ranges::all_of(names, &Json::is_string))
    throw UserError(R"(a model's 'targets' must be a list of names, as in ["gpu"])");
  std::vector<std::string> known;
  for (const auto& [name, settings] : targets) known.push_back(name);
  Named chosen;
  for (const std::string name : names) {
    const auto found = std::ranges::find(known, name);
    if (found == known.end()) {
      throw UserError("there is no target '{}'{}", name,
                      known[0].empty() ? "" : fmt::format(". Did you mean '{}'?", nearest_name(name, known)));
    }
    chosen.push_back(targets[found - known.begin()]);
  }
  return chosen;
}

void complete(ManifestRun& run, Settings settings, const std::filesystem::path& folder) {
  run.name = run.model;
  for (const std::string& part : {run.shape, run.target}) run.name += part.empty() ? "" : '.' + part;
  const std::string stem = folder / run.name;
  run.engine = stem + ".engine";
  const std::vector<std::string> model = std::exchange(settings["model"], {});
  if (model.size() != 1) throw UserError(R"('{}' needs its file, as in "model": "model.onnx")", run.name);
  run.model_file = model[0];
  // With "./", a name that starts with a dash is no flag.
  run.arguments = {model[0].starts_with('-') ? "./" + model[0] : model[0], "--output=" + run.engine};
  for (const auto& [flag, suffix] : side_files) {
    if (settings[flag].empty()) continue;
    if (settings[flag] != std::vector<std::string>{"true"})
      throw UserError("'{}' must be true or false: each run's file is named after it", flag);
    settings[flag] = {stem + suffix};
  }
  std::vector<std::pair<std::string, Setting>> named;
  for (const auto& [flag, values] : settings) {
    for (const std::string& value : values) {
      named.emplace_back(flag, value);
      run.arguments.push_back(fmt::format("--{}={}", flag, value));
    }
  }
  try {
    set_by_name(options_of(run.options), named);
  } catch (const UserError& error) {
    throw UserError("in '{}': {}", run.name, respelled(error.what(), Spelling::keyword));
  }
}

std::vector<ManifestRun> runs_of(Json manifest, const Settings& given) {
  if (!manifest.is_object() || manifest.value("models", Json()).is_null())
    throw UserError(R"(it must list models, as in {{"models": {{"NAME": {{"model": "model.onnx"}}}}}})");
  const Json output = take(manifest, "output");
  if (!output.is_null() && !output.is_string()) throw UserError("'output' must be a folder's name");
  const std::string folder = output.is_null() ? "engines" : output.get<std::string>();
  const Named targets = members(take(manifest, "targets"), "targets");
  Named models = members(take(manifest, "models"), "models");

  std::vector<ManifestRun> runs;
  std::set<std::string> names;
  for (auto& [model, of_model] : models) {
    const Named shapes = members(take(of_model, "shapes"), "shapes");
    for (const auto& [target, of_target] : chosen_targets(targets, take(of_model, "targets"))) {
      const Settings common = overlaid(overlaid(overlaid(given, manifest), of_target), of_model);
      for (const auto& [shape, of_shape] : shapes) {
        ManifestRun& run = runs.emplace_back(model, shape, target);
        complete(run, overlaid(common, of_shape), folder);
        if (!names.insert(run.name).second) throw UserError("two runs would both write '{}'", run.engine);
        if (runs.size() > most_runs) throw UserError("it has more than {} runs", most_runs);
      }
    }
  }
  return runs;
}

}  // namespace

std::vector<ManifestRun> read_manifest(const std::filesystem::path& path, const std::string& ray_address) {
  const std::string text = read_file(path);
  try {
    return runs_of(parse(text), ray_address.empty() ? Settings() : Settings{{"ray", {ray_address}}});
  } catch (const UserError& error) {
    throw UserError("the manifest '{}': {}", path.string(), error.what());
  }
}

}  // namespace ridgeline::compiler
