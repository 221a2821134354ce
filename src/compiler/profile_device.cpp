#include "compiler/profile_device.h"

#include <fmt/format.h>

#include "base/device_json.h"
#include "base/error.h"
#include "base/files.h"
#include "base/log.h"
#include "builder/device_profile.h"
#include "compiler/call.h"
#include "compiler/output_files.h"
#include "heuristic/fit.h"
#include "heuristic/ranker.h"
#include "runtime/devices.h"

namespace ridgeline::compiler {
namespace {

using Clock = std::chrono::steady_clock;

/// The share of the budget that is kept for fitting and writing.
constexpr double fitting_share = 0.03;
/// What is measured is written this often, so that little is lost if the command is stopped.
constexpr std::chrono::seconds save_every{20};

class Profiling {
 public:
  Profiling(const Path& path, const ProfileOptions& options) : options_(options), path_(path) {}

  nlohmann::json run() {
    const Clock::time_point end =
        Clock::now() + std::chrono::duration_cast<Clock::duration>(
                           std::chrono::duration<double>(budget_ * (1 - fitting_share)));
    Runtime runtime(open_device(options_.device, options_.threads), options_.threads);
    const DeviceInfo& device = runtime.device().info();
    if (path_.empty()) choose_path(device);
    check_outputs({{FileKind::database, path_}}, {});
    shipped_ = shipped_database(device);
    ProfileDatabase database = first_database(device);
    database.commands.push_back(
        fmt::format("ridgeline profile-device --device {}{} --budget {} --seed {}", name_of(device.kind),
                    device.kind == DeviceKind::cuda ? "" : fmt::format(" --threads {}", device.processors),
                    budget_, seed_));
    const size_t before = database.profiles.size();
    Pacing pacing{end, [&, saved = Clock::now()](size_t count, size_t) mutable {
                    call_.check_stop();
                    if (Clock::now() - saved < save_every) return;
                    save(database);
                    log::note(fmt::format("Measured {} problems", count - before));
                    saved = Clock::now();
                  }};
    try {
      profile_device(runtime, database, static_cast<uint64_t>(seed_) << 20, pacing);
    } catch (const std::exception&) {
      if (database.profiles.size() == before) throw;
      save(database);
      log::note(
          fmt::format("'{}' keeps what was measured. Run this again, without --fresh, to go on", path_));
      throw;
    }
    if (const int borrowed = save(database); borrowed > 0) {
      log::note(
          fmt::format("Of {} kinds of problem too few were measured, so those are still ranked by the "
                      "shipped database. A longer --budget measures more",
                      borrowed));
    }

    std::map<std::string_view, size_t> families;
    for (const Profile& profile : database.profiles) ++families[name_of(family_of(profile.problem))];
    return {{"database", path_},
            {"device", device_to_json(device)},
            {"problems", database.profiles.size()},
            {"new_problems", database.profiles.size() - before},
            {"families", families}};
  }

 private:
  void choose_path(const DeviceInfo& device) {
    path_ = usual_database_path(device);
    if (path_.empty()) throw UserError("there is no home folder to keep the database in. Give -o FILE");
    std::filesystem::create_directories(std::filesystem::path(path_).parent_path());
  }

  /// What has been measured on this device under these libraries.
  ProfileDatabase first_database(const DeviceInfo& device) const {
    if (options_.fresh) return {device};
    try {
      const bool exists = std::filesystem::exists(path_);
      std::optional<ProfileDatabase> known = exists ? Ranker::open(device, path_).database() : shipped_;
      if (known && is_same_device(known->device, device) && known->device.versions == device.versions)
        return *std::move(known);
      if (exists)
        throw UserError(
            "the database '{}' was measured under other versions of the libraries. 'ridgeline "
            "profile-device' makes a new one",
            path_);
    } catch (const UserError& error) {
      throw UserError("{}, with --fresh", error.what());
    }
    return {device};
  }

  /// Returns for how many groups the shipped corrections stand in.
  int save(ProfileDatabase& database) const {
    fit_corrections(database);
    const int borrowed = shipped_ ? borrow_corrections(database, *shipped_) : 0;
    write_file(path_, database_text(database));
    return borrowed;
  }

  const ProfileOptions& options_;
  const Call call_{options_};
  std::string path_;
  const double budget_ = options_.budget_seconds.value_or(300);
  const int seed_ = options_.seed.value_or(0);
  std::optional<ProfileDatabase> shipped_;
};

}  // namespace

nlohmann::json make_database(const Path& database, const ProfileOptions& options) {
  return Profiling(database, options).run();
}

}  // namespace ridgeline::compiler
