#include "ort/context_nodes.h"

#include <algorithm>
#include <utility>

#include "base/files.h"
#include "base/hash.h"

namespace ridgeline::ort {
namespace {

namespace fs = std::filesystem;

template <class Value>
Value attribute_or(Ort::ConstNode node, const std::string& name, Value value) {
  Ort::ConstOpAttr attribute{nullptr};
  if (node.GetAttributeByName(name, attribute).IsOK() && attribute != nullptr)
    Ort::ThrowOnError(attribute.GetValue(value));
  return value;
}

/// Null for an engine's own.
const char* device_of(const Settings& settings) {
  return settings.given.contains("device") ? settings.given.at("device").c_str() : nullptr;
}

/// Gives its name. That follows from the bytes, so no engine that another model needs is replaced.
std::string store_beside(const fs::path& model, const std::string& bytes) {
  if (model.empty()) {
    throw UserError(
        "a model in memory has no folder for its engines. Set ep.context_file_path, or "
        "ep.context_embed_mode to 1");
  }
  const std::string name =
      fmt::format("{}_{}.engine", model.stem().string(), hash_of(bytes).hex().substr(0, 16));
  write_file(model.parent_path() / name, bytes);
  return name;
}

}  // namespace

bool holds_engine(Ort::ConstNode node) {
  return node.GetOperatorType() == "EPContext" && node.GetDomain() == "com.microsoft" &&
         attribute_or<std::string>(node, "source", "") == provider_name;
}

Owned<rl_engine> open_engine(const fs::path& path, const Settings& settings) {
  return made(rl_engine_open, rl_engine_destroy, path.c_str(), device_of(settings), settings.threads,
              nullptr);
}

Owned<rl_engine> open_held_engine(Ort::ConstNode node, Ort::ConstGraph graph, const Settings& settings) {
  const auto held = attribute_or<std::string>(node, "ep_cache_context", "");
  if (attribute_or<int64_t>(node, "embed_mode", 1) != 0) {
    return made(rl_engine_from_memory, rl_engine_destroy, held.data(), held.size(), device_of(settings),
                settings.threads, nullptr);
  }
  const fs::path file = held, model = graph.GetModelPath().empty() ? settings.context_model
                                                                   : fs::path(graph.GetModelPath());
  if (file.is_absolute() || std::ranges::count(file, fs::path("..")) > 0 || held.find('\0') != held.npos) {
    throw UserError("node '{}' names the engine '{}', which is not inside the model's folder", node.GetName(),
                    file.c_str());
  }
  if (model.empty())
    throw UserError("the engine '{}' lies beside a model that is in memory. Set ep.context_file_path", held);
  return open_engine(model.parent_path() / file, settings);
}

Ort::Node context_node(const std::string& name, const PortNames& ports, const fs::path& engine,
                       Ort::ConstGraph graph, const Settings& settings) {
  std::string held = read_file(engine);
  if (!settings.embeds_engines)
    held = store_beside(
        settings.context_model.empty() ? fs::path(graph.GetModelPath()) : settings.context_model, held);
  if (!std::in_range<int>(held.size()))
    throw UserError("an engine of over 2 GiB does not fit in a model. Set ep.context_embed_mode to 0");
  std::vector<Ort::OpAttr> attributes;
  const auto add_text = [&](const char* key, std::string_view text) {
    attributes.emplace_back(key, text.data(), static_cast<int>(text.size()), ORT_OP_ATTR_STRING);
  };
  add_text("source", provider_name);
  add_text("ep_sdk_version", rl_version());
  add_text("partition_name", name);
  add_text("ep_cache_context", held);
  const int64_t embed_mode = settings.embeds_engines ? 1 : 0;
  attributes.emplace_back("embed_mode", &embed_mode, 1, ORT_OP_ATTR_INT);
  return {"EPContext", "com.microsoft", name, ports.inputs, ports.outputs, attributes};
}

}  // namespace ridgeline::ort
