#include "builder/timing_cache.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/folders.h"
#include "base/log.h"
#include "base/version.h"
#include "ops/plugins.h"
#include "runtime/devices.h"

namespace ridgeline {
namespace {

/// "RLTC", as SQLite's application_id.
constexpr int64_t application_id = 0x524c5443;
constexpr int64_t format_version = 1;
/// The bounds of the user's own cache.
constexpr int64_t most_own_timings = 50'000, most_own_winners = 1'000;

/// All that a time depends on, besides the problem and the tactic.
std::string setting_of(const DeviceInfo& device) {
  std::string text =
      fmt::format("{}, {} processors, Ridgeline {}", device_text(device), device.processors, version());
  for (const auto& [library, release] : device.versions) text += fmt::format(", {} {}", library, release);
  for (const auto& [name, release] : plugin_versions()) text += fmt::format(", plugin {} {}", name, release);
  return text;
}

int64_t integer_of(const Database& database, const char* sql) {
  return std::get<int64_t>(database.query(sql)[0][0]);
}

Database open_timings(const std::filesystem::path& path) {
  Database file(path, Database::Mode::create);
  if (integer_of(file, "SELECT count(*) FROM sqlite_schema") == 0) {
    file.query("BEGIN IMMEDIATE");
    file.query(fmt::format("PRAGMA application_id = {}", application_id).c_str());
    file.query(fmt::format("PRAGMA user_version = {}", format_version).c_str());
    file.query(
        "CREATE TABLE IF NOT EXISTS timings (setting TEXT NOT NULL, problem TEXT NOT NULL, tactic TEXT NOT "
        "NULL, "
        "ms REAL NOT NULL, noise REAL NOT NULL, fault TEXT NOT NULL, PRIMARY KEY (setting, problem, tactic)) "
        "STRICT");
    file.query("COMMIT");
  }
  if (integer_of(file, "PRAGMA application_id") != application_id) {
    throw UserError("'{}' is not a timing cache", path.string());
  }
  if (const int64_t found = integer_of(file, "PRAGMA user_version"); found > format_version) {
    throw UserError(
        "'{}' has timing cache format {}, which needs a newer Ridgeline: this release reads up to {}",
        path.string(), found, format_version);
  }
  return file;
}

bool has_winners(const Database& file) {
  return integer_of(file, "SELECT count(*) FROM sqlite_schema WHERE name = 'winners'") > 0;
}

/// A problem goes with all of its tactics, which were timed against each other.
void drop_oldest(const Database& file) {
  file.query(
      "DELETE FROM timings WHERE (setting, problem) IN (SELECT setting, problem FROM timings ORDER BY rowid "
      "DESC LIMIT -1 OFFSET ?)",
      {most_own_timings});
  if (!has_winners(file)) return;
  file.query(
      "DELETE FROM winners WHERE rowid IN (SELECT rowid FROM winners ORDER BY rowid DESC LIMIT -1 OFFSET ?)",
      {most_own_winners});
}

void pass_over(const UserError& error) {
  log::warning(fmt::format("the timing cache is passed over: {}. Delete it for a new one, or give --no-cache",
                           error.what()));
}

std::filesystem::path own_timings() { return cache_folder("timings.db"); }

}  // namespace

std::filesystem::path TimingCache::prepare_own() {
  std::filesystem::path path = own_timings();
  if (path.empty()) return path;
  try {
    std::error_code shown_by_opening;
    create_directories(path.parent_path(), shown_by_opening);
    const Database file = open_timings(path);
    if (file.query("PRAGMA quick_check(1)") != std::vector<Database::Row>{{"ok"}})
      throw UserError("'{}' is damaged", path.string());
    drop_oldest(file);
    return path;
  } catch (const UserError& error) {
    pass_over(error);
    return {};
  }
}

TimingCache::TimingCache(const std::filesystem::path& path, const DeviceInfo& device)
    : setting_(setting_of(device)), is_own_(!path.empty() && path == own_timings()) {
  if (path.empty()) return;
  try {
    file_ = open_timings(path);
  } catch (const UserError& error) {
    if (!is_own_) {
      throw UserError("{}. Give --timing-cache a timing cache, or a new file in a folder that exists",
                      error.what());
    }
    pass_over(error);
  }
}

void TimingCache::with_file(const std::function<void(const Database&)>& work) {
  try {
    if (file_) work(*file_);
  } catch (const UserError& error) {
    if (!is_own_) throw;
    file_.reset();
    pass_over(error);
  }
}

void TimingCache::tell_if_foreign(const std::filesystem::path& path) {
  with_file([&](const Database& file) {
    if (!file.query("SELECT 1 FROM timings WHERE setting = ? LIMIT 1", {setting_}).empty()) return;
    for (const Database::Row& other : file.query("SELECT setting FROM timings LIMIT 1")) {
      (is_own_ ? log::note : log::warning)(
          fmt::format("{} timings in '{}' are unverified here, as they were taken on {}, and this is {}. "
                      "They are kept, but all is measured again",
                      is_own_ ? "The" : "the", path.string(), std::get<std::string>(other[0]), setting_));
    }
  });
}

const Measurements& TimingCache::find(const std::string& problem) {
  const auto [entry, fresh] = known_.try_emplace(problem);
  Measurements& found = entry->second;
  if (!fresh) return found;
  with_file([&](const Database& file) {
    for (const Database::Row& row :
         file.query("SELECT tactic, ms, noise, fault FROM timings WHERE setting = ? AND problem = ?",
                    {setting_, problem})) {
      found[std::get<std::string>(row[0])] = {std::get<double>(row[1]), std::get<double>(row[2]),
                                              std::get<std::string>(row[3])};
    }
  });
  return found;
}

std::vector<std::string> TimingCache::texts(const char* sql, const Database::Row& arguments) {
  std::vector<std::string> found;
  with_file([&](const Database& file) {
    for (const Database::Row& row : file.query(sql, arguments))
      found.push_back(std::get<std::string>(row[0]));
  });
  return found;
}

std::vector<std::string> TimingCache::problems() {
  return texts("SELECT DISTINCT problem FROM timings WHERE setting = ?", {setting_});
}

void TimingCache::store(const std::string& problem, const Measurements& measurements, bool lasting) {
  find(problem);
  for (const auto& [tactic, measurement] : measurements) known_[problem][tactic] = measurement;
  if (!lasting || measurements.empty()) return;
  if (on_store) on_store(problem, measurements);
  with_file([&](const Database& file) {
    file.query("BEGIN IMMEDIATE");
    for (const auto& [tactic, measurement] : measurements) {
      file.query("INSERT OR REPLACE INTO timings VALUES (?, ?, ?, ?, ?, ?)",
                 {setting_, problem, tactic, measurement.ms, measurement.noise, measurement.fault});
    }
    file.query("COMMIT");
  });
}

std::vector<std::string> TimingCache::winners(const std::string& family, const std::string& job,
                                              int64_t most) {
  bool any = false;
  with_file([&](const Database& file) { any = has_winners(file); });
  if (!any) return {};
  return texts(
      "SELECT route FROM winners WHERE setting = ? AND family = ? GROUP BY route ORDER BY max(job = ?) DESC, "
      "max(rowid) DESC LIMIT ?",
      {setting_, family, job, most});
}

void TimingCache::store_winner(const std::string& family, const std::string& job, const std::string& route) {
  with_file([&](const Database& file) {
    file.query(
        "CREATE TABLE IF NOT EXISTS winners (setting TEXT NOT NULL, family TEXT NOT NULL, job TEXT NOT NULL, "
        "route TEXT NOT NULL, PRIMARY KEY (setting, family, job, route)) STRICT");
    file.query("INSERT OR REPLACE INTO winners VALUES (?, ?, ?, ?)", {setting_, family, job, route});
  });
}

}  // namespace ridgeline
