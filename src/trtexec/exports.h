#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/output_files.h"
#include "compiler/profile.h"
#include "trtexec/queries.h"

// What the --export flags write, with the keys that trtexec's readers look for.

namespace ridgeline::trtexec {

std::vector<OutputFile> exported_files(const Flags& flags);
void export_json(const std::string& path, const nlohmann::json& document);
void export_times(const std::string& path, const std::deque<Query>& queries);

/// Each layer's time is its median over `runs`.
nlohmann::json layer_profile(const std::vector<ProfiledLayer>& layers, int runs);

bool asks_for_layers(const Flags& flags);
/// The layers that run `inputs`, as far as --profilingVerbosity has them, and the ports.
nlohmann::json layer_info(const Engine& engine, const std::vector<Tensor>& inputs,
                          std::string_view verbosity);

nlohmann::json output_values(const Engine& engine, const std::vector<Tensor>& outputs);

}  // namespace ridgeline::trtexec
