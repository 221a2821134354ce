#include "flexible/flexible_file.h"

#include <fmt/format.h>

#include "base/stored_json.h"

namespace ridgeline {
namespace {

using nlohmann::json;

std::string plan_section(size_t index) { return numbered_section("plan", index); }
std::string weight_section(size_t index) { return fmt::format("weight/{}", index); }

StoredFlexible flexible_from(const Sections& sections, const std::filesystem::path& path) {
  ModelParts parts{sections.at("model").text()};
  while (sections.contains(weight_section(parts.weights.size()))) {
    const Section& section = sections.at(weight_section(parts.weights.size()));
    parts.weights.emplace_back(DType::u8, Shape{static_cast<int64_t>(section.size)}, section.read());
  }
  StoredFlexible engine;
  while (sections.contains(plan_section(engine.plans.size()))) {
    engine.plans.push_back(parse_plan(sections.at(plan_section(engine.plans.size())).text(), path.string()));
  }
  if (engine.plans.empty()) fail_damaged(path, "it has no plan");
  try {
    engine.model = std::make_shared<const OnnxModel>(parts, path.string());
  } catch (const UserError&) {
    const std::string missing = missing_plugins_text(engine.plans[0].plugins);
    if (missing.empty()) throw;
    throw UserError("the engine '{}' cannot be opened, since {}", path.string(), missing);
  }
  const json object = json::parse(sections.at("range").text());
  engine.staged = object.at("staged");
  InputShapes least, most;
  for (const json& input : object.at("inputs")) {
    least[stored::text_of(input.at("name"))] = stored::integers_of(input.at("min"));
    most[stored::text_of(input.at("name"))] = stored::integers_of(input.at("max"));
  }
  engine.range = {least, most};
  for (const DeclaredPort& input : engine.model->inputs()) {
    if (!least.contains(input.name) || least[input.name].size() != most[input.name].size())
      fail_damaged(path, "its range lacks an input");
  }
  for (const Plan& plan : engine.plans) {
    if (plan.shapes != all_shapes(*engine.model, plan.shapes)) fail_damaged(path, "a plan lacks an input");
    engine.range.check(plan.shapes);
  }
  return engine;
}

}  // namespace

void write_engine(AtomicFile& file, const StoredFlexible& engine) {
  ContainerWriter writer(file);
  const auto add_text = [&](std::string_view name, const std::string& text) {
    writer.add(name, std::as_bytes(std::span(text)));
  };
  for (size_t i = 0; i < engine.plans.size(); ++i) add_text(plan_section(i), plan_text(engine.plans[i]));
  json inputs = json::array();
  for (const auto& [name, least] : engine.range.least) {
    inputs.push_back({{"name", stored::text(name)}, {"min", least}, {"max", engine.range.most.at(name)}});
  }
  add_text("range", json{{"inputs", inputs}, {"staged", engine.staged}}.dump());
  const ModelParts& parts = engine.model->parts();
  add_text("model", parts.structure);
  for (size_t i = 0; i < parts.weights.size(); ++i) writer.add(weight_section(i), parts.weights[i].bytes());
  writer.finish();
}

StoredFlexible read_flexible(const Sections& sections) {
  const std::filesystem::path path = sections.origin;
  if (!sections.contains("range")) fail_damaged(path, "it has no range");
  try {
    return flexible_from(sections, path);
  } catch (const json::exception& error) {
    fail_damaged(path, error.what());
  }
}

}  // namespace ridgeline
