#pragma once

#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "base/device_info.h"
#include "base/sqlite.h"

namespace ridgeline {

/// What became of one tactic on one problem.
struct Measurement {
  /// Its best time.
  double ms = 0;
  /// How far its times scattered, as a share of `ms`.
  double noise = 0;
  /// Why it may not be used, or "" if it passed its check and was timed.
  std::string fault;

  bool operator==(const Measurement&) const = default;
};

/// By tactic id.
using Measurements = std::map<std::string, Measurement>;

/// The measurements made on one device with one set of libraries. Those that a file holds for any other are
/// kept, and never returned.
class TimingCache {
 public:
  /// With an empty `path` it lives in memory. A file that is no timing cache is a UserError, and is left as
  /// it was. The user's own cache is only passed over, with a warning, whenever it fails.
  TimingCache(const std::filesystem::path& path, const DeviceInfo& device);

  /// The path of the user's own cache, once it has been checked and brought within its bounds. Empty if it
  /// cannot be used.
  static std::filesystem::path prepare_own();
  /// Says so if the file, which is at `path`, has only measurements from elsewhere.
  void tell_if_foreign(const std::filesystem::path& path);

  /// The result stays valid, and shows what is stored later.
  const Measurements& find(const std::string& problem);
  /// Unless `lasting`, they are kept out of the file.
  void store(const std::string& problem, const Measurements& measurements, bool lasting = true);
  /// Those that the file has measurements of.
  std::vector<std::string> problems();

  /// The routes that won tunes of such models. Those of an equal `job` come first, and then the latest.
  std::vector<std::string> winners(const std::string& family, const std::string& job, int64_t most);
  void store_winner(const std::string& family, const std::string& job, const std::string& route);

  /// Gets all lasting measurements as they are stored, if it is set.
  std::function<void(const std::string& problem, const Measurements&)> on_store;

 private:
  void with_file(const std::function<void(const Database&)>& work);
  /// The first column of a query.
  std::vector<std::string> texts(const char* sql, const Database::Row& arguments);

  std::string setting_;
  bool is_own_;
  std::optional<Database> file_;
  std::map<std::string, Measurements> known_;
};

}  // namespace ridgeline
