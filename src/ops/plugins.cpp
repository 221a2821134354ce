#include "ops/plugins.h"

#include <dlfcn.h>
#include <fmt/ranges.h>

#include <mutex>
#include <set>
#include <span>

#include "ops/checks.h"
#include "ops/op_json.h"
#include "ridgeline/plugin.h"

namespace ridgeline {
namespace {

struct Registry {
  std::mutex mutex;
  std::map<std::string, Plugin> plugins;
  std::map<std::string, PluginOperator, std::less<>> operators;
};

Registry& registry() {
  static Registry the_one;
  return the_one;
}

std::string_view text_or_empty(const char* text) { return text != nullptr ? text : ""; }

bool is_printable(const char* text) {
  return !text_or_empty(text).empty() && std::ranges::all_of(std::string_view(text), [](char letter) {
    return letter >= ' ' && letter <= '~';
  });
}

/// Such a name can be part of a tactic's id.
bool is_plain_name(const char* text) {
  return is_printable(text) && std::string_view(text).find_first_not_of(
                                   "abcdefghijklmnopqrstuvwxyz0123456789_") == std::string::npos;
}

void check_definition(const rl_plugin& plugin) {
  using ops::require;
  require(plugin.abi == RL_PLUGIN_ABI, "it has ABI {}, and this release has {}. Compile it again", plugin.abi,
          RL_PLUGIN_ABI);
  require(is_plain_name(plugin.name), "its name must be of lower-case letters, digits and underscores");
  require(is_printable(plugin.version), "its version must be printable ASCII");
  std::set<std::string_view> types, names;
  for (const rl_operator& op : std::span(plugin.operators, plugin.operator_count)) {
    require(is_printable(op.type) && types.insert(op.type).second, "each operator needs a type of its own");
    const bool has_kernel = op.cpu.run != nullptr || op.cuda.run != nullptr;
    require(has_kernel || op.body != nullptr, "operator '{}' has neither a kernel nor a body", op.type);
    require(!has_kernel || op.shapes != nullptr, "operator '{}' has a kernel but no shapes", op.type);
  }
  for (const rl_tactic& tactic : std::span(plugin.tactics, plugin.tactic_count)) {
    require(is_plain_name(tactic.name) && names.insert(tactic.name).second,
            "each tactic needs a name of its own, of lower-case letters, digits and underscores");
    op_from_json({{"op", text_or_empty(tactic.op)}});
  }
}

void add_plugin(const Plugin& added) {
  const rl_plugin& plugin = *added.definition;
  const std::span operators(plugin.operators, plugin.operator_count);
  Registry& all = registry();
  const std::scoped_lock lock(all.mutex);
  if (const auto same = all.plugins.find(plugin.name); same != all.plugins.end()) {
    if (same->second.definition == &plugin) return;
    throw UserError("a plugin called '{}' is loaded already, from '{}'", plugin.name,
                    same->second.library.string());
  }
  for (const rl_operator& op : operators) {
    if (const auto other = all.operators.find(op.type); other != all.operators.end())
      throw UserError("plugin '{}' has defined operator '{}' already", other->second.plugin->name, op.type);
  }
  for (const rl_operator& op : operators) all.operators[op.type] = {&plugin, &op};
  all.plugins[plugin.name] = added;
}

}  // namespace

void load_plugin(const std::filesystem::path& library) {
  // The loader would look for a bare name in the system's folders.
  const std::filesystem::path path = std::filesystem::current_path() / library;
  try {
    void* module = ::dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
    void* entry = module != nullptr ? ::dlsym(module, "ridgeline_plugin") : nullptr;
    if (entry == nullptr) throw UserError("{}", ::dlerror());
    const rl_plugin* plugin = reinterpret_cast<decltype(&ridgeline_plugin)>(entry)();
    if (plugin == nullptr) throw UserError("ridgeline_plugin gives null");
    check_definition(*plugin);
    add_plugin({plugin, path});
  } catch (const UserError& error) {
    throw UserError("the plugin '{}' does not load: {}", library.string(), error.what());
  }
}

std::vector<Plugin> loaded_plugins() {
  const std::scoped_lock lock(registry().mutex);
  std::vector<Plugin> all;
  for (const auto& [name, plugin] : registry().plugins) all.push_back(plugin);
  return all;
}

PluginVersions plugin_versions() {
  PluginVersions versions;
  for (const Plugin& plugin : loaded_plugins())
    versions[plugin.definition->name] = plugin.definition->version;
  return versions;
}

PluginOperator find_plugin_operator(std::string_view type) {
  const std::scoped_lock lock(registry().mutex);
  const auto found = registry().operators.find(type);
  return found != registry().operators.end() ? found->second : PluginOperator();
}

PluginVersions plugins_defining(const std::vector<std::string>& types) {
  PluginVersions versions;
  for (const std::string& type : types) {
    if (const rl_plugin* plugin = find_plugin_operator(type).plugin) versions[plugin->name] = plugin->version;
  }
  return versions;
}

std::string missing_plugins_text(const PluginVersions& needed) {
  const PluginVersions loaded = plugin_versions();
  std::vector<std::string> missing;
  for (const auto& [name, version] : needed) {
    if (!loaded.contains(name))
      missing.push_back(fmt::format("the plugin '{}' of version {}", name, version));
  }
  if (missing.empty()) return "";
  return fmt::format("it needs {}. Give --plugin LIBRARY, or call load_plugin first",
                     fmt::join(missing, " and "));
}

}  // namespace ridgeline
