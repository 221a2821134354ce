#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "heuristic/analytic.h"
#include "heuristic/forest.h"

namespace ridgeline {

/// One problem, with the times that its tactics took.
struct Profile {
  Problem problem;
  /// In the order of the device's providers.
  std::vector<Offer> offers;
  /// By tactic. One that failed has infinity.
  std::map<std::string, double> ms;

  /// Infinity if no tactic passed.
  double best_ms() const;
};

/// How far a device's times lie from the analytic model's, as natural logarithms, for one group of problems.
struct Corrections {
  struct OfProvider {
    /// Those of its tactics' settings that follow the fixed features.
    std::vector<std::string> settings;
    Forest forest;
  };
  /// What all tactics share, from the problem's features alone. It bears on no ranking.
  Forest level;
  std::map<std::string, OfProvider, std::less<>> providers;
};

/// What has been measured on one device, and what was learned from it.
struct ProfileDatabase {
  DeviceInfo device;
  /// The commands that made it.
  std::vector<std::string> commands;
  std::vector<Profile> profiles;
  std::map<std::string, Corrections, std::less<>> corrections;
};

std::string database_text(const ProfileDatabase& database);
/// Text that is damaged, or is of a later version, is a UserError that names `origin`.
ProfileDatabase parse_database(std::string_view text, std::string_view origin);

/// The one that ships for devices like this one: of its kind and architecture, with half to twice as many
/// processors.
std::optional<ProfileDatabase> shipped_database(const DeviceInfo& device);
/// Where `profile-device` puts this device's, and where it is looked for.
std::filesystem::path usual_database_path(const DeviceInfo& device);
/// Whether the two are one model with as many processors.
bool is_same_device(const DeviceInfo& a, const DeviceInfo& b);

}  // namespace ridgeline
