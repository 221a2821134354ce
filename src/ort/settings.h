#pragma once

#include <filesystem>
#include <map>
#include <set>

#include "ort/boundary.h"

namespace ridgeline::ort {

/// A job's options, by the names of their flags.
using JobSettings = std::map<std::string, std::string>;

/// What a session asks of the provider.
struct Settings {
  /// `name` is the provider's. `device` is the one that holds its tensors, or "" if the host does.
  Settings(Ort::ConstSessionOptions session, const std::string& name, const std::string& device);

  /// For the plain build that shows whether a part can be had: the device, the threads and the shapes, but
  /// for those of the model's inputs in `absent`.
  JobSettings plain(const std::set<std::string>& absent) const;
  /// For the engine that runs.
  JobSettings asked(bool is_whole_model, const std::set<std::string>& absent) const;
  /// Whether some options speak of the whole model, as its samples do.
  bool need_whole_model() const;

  JobSettings given;
  int threads = 0;

  // Of EPContext nodes.
  bool stores_engines = false;
  bool embeds_engines = false;
  /// The model that holds them, if the session names it.
  std::filesystem::path context_model;
};

/// The job that has them logs to `logger`.
Owned<rl_options> options_from(const JobSettings& settings, const Ort::Logger& logger);

}  // namespace ridgeline::ort
