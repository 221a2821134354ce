#include "builder/timing_cache.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/log.h"
#include "base/version.h"
#include "runtime/devices.h"

namespace ridgeline {
namespace {

/// "RLTC", as SQLite's application_id.
constexpr int64_t application_id = 0x524c5443;
constexpr int64_t format_version = 1;

/// All that a time depends on, besides the problem and the tactic.
std::string setting_of(const DeviceInfo& device) {
  std::string text =
      fmt::format("{}, {} processors, Ridgeline {}", device_text(device), device.processors, version());
  for (const auto& [library, release] : device.versions) text += fmt::format(", {} {}", library, release);
  return text;
}

int64_t integer_of(const Database& database, const char* sql) {
  return std::get<int64_t>(database.query(sql)[0][0]);
}

}  // namespace

TimingCache::TimingCache(const std::filesystem::path& path, const DeviceInfo& device)
    : setting_(setting_of(device)) {
  if (path.empty()) return;
  try {
    file_.emplace(path, Database::Mode::create);
    prepare_file(path);
  } catch (const UserError& error) {
    throw UserError("{}. Give --timing-cache a timing cache, or a new file in a folder that exists",
                    error.what());
  }
  if (file_->query("SELECT 1 FROM timings WHERE setting = ? LIMIT 1", {setting_}).empty()) {
    for (const Database::Row& other : file_->query("SELECT setting FROM timings LIMIT 1")) {
      log::warning(
          fmt::format("the timings in '{}' are unverified here, as they were taken on {}, and this is {}. "
                      "They are kept, but all is measured again",
                      path.string(), std::get<std::string>(other[0]), setting_));
    }
  }
}

void TimingCache::prepare_file(const std::filesystem::path& path) const {
  if (integer_of(*file_, "SELECT count(*) FROM sqlite_schema") == 0) {
    file_->query("BEGIN IMMEDIATE");
    file_->query(fmt::format("PRAGMA application_id = {}", application_id).c_str());
    file_->query(fmt::format("PRAGMA user_version = {}", format_version).c_str());
    file_->query(
        "CREATE TABLE IF NOT EXISTS timings (setting TEXT NOT NULL, problem TEXT NOT NULL, tactic TEXT NOT "
        "NULL, "
        "ms REAL NOT NULL, noise REAL NOT NULL, fault TEXT NOT NULL, PRIMARY KEY (setting, problem, tactic)) "
        "STRICT");
    file_->query("COMMIT");
  }
  if (integer_of(*file_, "PRAGMA application_id") != application_id) {
    throw UserError("'{}' is not a timing cache", path.string());
  }
  if (const int64_t found = integer_of(*file_, "PRAGMA user_version"); found > format_version) {
    throw UserError(
        "'{}' has timing cache format {}, which needs a newer Ridgeline: this release reads up to {}",
        path.string(), found, format_version);
  }
}

const Measurements& TimingCache::find(const std::string& problem) {
  const auto [entry, fresh] = known_.try_emplace(problem);
  if (fresh && file_) {
    for (const Database::Row& row :
         file_->query("SELECT tactic, ms, noise, fault FROM timings WHERE setting = ? AND problem = ?",
                      {setting_, problem})) {
      entry->second[std::get<std::string>(row[0])] = {std::get<double>(row[1]), std::get<double>(row[2]),
                                                      std::get<std::string>(row[3])};
    }
  }
  return entry->second;
}

std::vector<std::string> TimingCache::problems() const {
  std::vector<std::string> found;
  if (!file_) return found;
  for (const auto& row : file_->query("SELECT DISTINCT problem FROM timings WHERE setting = ?", {setting_}))
    found.push_back(std::get<std::string>(row[0]));
  return found;
}

void TimingCache::store(const std::string& problem, const Measurements& measurements, bool lasting) {
  find(problem);
  for (const auto& [tactic, measurement] : measurements) known_[problem][tactic] = measurement;
  if (!lasting || measurements.empty()) return;
  if (on_store) on_store(problem, measurements);
  if (!file_) return;
  file_->query("BEGIN IMMEDIATE");
  for (const auto& [tactic, measurement] : measurements) {
    file_->query("INSERT OR REPLACE INTO timings VALUES (?, ?, ?, ?, ?, ?)",
                 {setting_, problem, tactic, measurement.ms, measurement.noise, measurement.fault});
  }
  file_->query("COMMIT");
}

}  // namespace ridgeline
