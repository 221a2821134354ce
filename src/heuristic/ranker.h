#pragma once

#include "heuristic/database.h"

namespace ridgeline {

/// Ranks the tactics of all of a device's providers without running any. Its answer depends only on the
/// problem, the offers, the device and the database. Any number of threads may use it.
class Ranker {
 public:
  /// Reads the database at `path`, which is a UserError unless it is sound and is this device's. With no path
  /// it takes this device's from the usual place, warning if that cannot be used, and else one that ships.
  static Ranker open(const DeviceInfo& device, const std::filesystem::path& path = {});

  /// `origin` says where the database is from.
  Ranker(DeviceInfo device, std::optional<ProfileDatabase> database, std::string origin);

  /// The likely fastest first, and last resorts after all others.
  std::vector<Ranked> rank(const Problem& problem, std::vector<Offer> offers) const;

  /// Nothing on an unknown device.
  const std::optional<ProfileDatabase>& database() const { return database_; }
  /// Whether that was measured on this very model of device.
  bool knows_device() const { return database_ && is_same_device(database_->device, device_); }
  /// A sentence on what its rankings rest on.
  std::string description() const;
  /// Tells the user that sentence, unless it knows the device or the device has nothing to choose from.
  void note_if_unknown() const;

 private:
  DeviceInfo device_;
  std::optional<ProfileDatabase> database_;
  std::string origin_;
  /// The place of each profile, by its problem's features, which different problems may share.
  std::multimap<std::vector<float>, size_t> places_;
  /// By provider, the most tactics that any profile lists.
  std::map<std::string, int> profiled_places_;
};

}  // namespace ridgeline
