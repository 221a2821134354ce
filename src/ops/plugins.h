#pragma once

#include <filesystem>
#include <map>
#include <string>
#include <vector>

struct rl_operator;
struct rl_plugin;

// The plugins that this process has loaded. None is ever unloaded. Any thread may call these.

namespace ridgeline {

/// A library that is loaded already is passed over. One that is no valid plugin, or that clashes with
/// another, is a UserError. Its tactics serve the devices that are opened after this.
void load_plugin(const std::filesystem::path& library);

struct Plugin {
  const rl_plugin* definition;
  /// Absolute.
  std::filesystem::path library;
};
/// In the order of their names.
std::vector<Plugin> loaded_plugins();

/// By name.
using PluginVersions = std::map<std::string, std::string>;
PluginVersions plugin_versions();

struct PluginOperator {
  const rl_plugin* plugin = nullptr;
  /// Null if no plugin defines it.
  const rl_operator* definition = nullptr;
};
/// `type` is as in "com.example.Snake".
PluginOperator find_plugin_operator(std::string_view type);
/// Those that define any of these ONNX operators.
PluginVersions plugins_defining(const std::vector<std::string>& types);

/// For an error: the plugins of `needed` that are not loaded, and what to do. "" if there are none.
std::string missing_plugins_text(const PluginVersions& needed);

}  // namespace ridgeline
