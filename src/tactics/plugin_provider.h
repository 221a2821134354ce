#pragma once

#include <functional>

#include "base/device_info.h"
#include "ops/plugin_calls.h"
#include "tactics/provider.h"

namespace ridgeline {

/// A plugin's provider has its name after this.
inline constexpr std::string_view plugin_prefix = "plugin.";

/// Makes a back end's own kind of kernel.
using WrapKernel = std::function<std::shared_ptr<const Kernel>(std::unique_ptr<const PluginKernel>)>;

/// Appends one for each loaded plugin. The reference device gets their operators, but not their tactics.
void add_plugin_providers(std::vector<std::unique_ptr<Provider>>& providers, DeviceKind kind,
                          const WrapKernel& wrap);

}  // namespace ridgeline
