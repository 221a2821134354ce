#pragma once

#include "ort/fused_node.h"
#include "ort/settings.h"

// Engines in a model's EPContext nodes. Such a node lists its engine's ports in their order.

namespace ridgeline::ort {

/// Whether it is an EPContext node of ours.
bool holds_engine(Ort::ConstNode node);

Owned<rl_engine> open_held_engine(Ort::ConstNode node, Ort::ConstGraph graph, const Settings& settings);

/// A node called `name` that holds the file `engine`, or names a copy of it beside the model that is to be.
Ort::Node context_node(const std::string& name, const PortNames& ports, const std::filesystem::path& engine,
                       Ort::ConstGraph graph, const Settings& settings);

/// On the session's device and threads.
Owned<rl_engine> open_engine(const std::filesystem::path& path, const Settings& settings);

}  // namespace ridgeline::ort
