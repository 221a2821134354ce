#include "heuristic/ranker.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/error.h"
#include "base/files.h"
#include "base/log.h"

namespace ridgeline {
namespace {

std::string device_name(const DeviceInfo& device) {
  return fmt::format("{} with {} {}", device.name, device.processors,
                     device.kind == DeviceKind::cuda ? "multiprocessors"
                     : device.processors == 1        ? "thread"
                                                     : "threads");
}

ProfileDatabase read_database(const std::filesystem::path& path, const DeviceInfo& device) {
  ProfileDatabase database = parse_database(read_file(path), path.string());
  if (!is_same_device(database.device, device)) {
    throw UserError(
        "the database '{}' is of another device: {}, and not {}. 'ridgeline profile-device' measures this "
        "one",
        path.string(), device_name(database.device), device_name(device));
  }
  return database;
}

/// The trees know nothing of the places past those that were profiled, of which cuDNN fills dozens. Such a
/// tactic is corrected as its provider's last was, and so stays behind that.
void correct(std::vector<Ranked>& ranking, const Traits& traits, const Corrections& corrections,
             const std::map<std::string, int>& profiled_places) {
  const double level = value_of(corrections.level, traits.features);
  for (Ranked& one : ranking) one.ms = one.model_ms * std::exp(level);
  std::vector<float> point;
  for (const auto& [name, provider] : corrections.providers) {
    const auto places = profiled_places.find(name);
    double own = 0;
    for (Ranked& one : ranking) {
      if (one.last_resort || one.candidate.tactic.provider != name) continue;
      if (places == profiled_places.end() || one.place < places->second) {
        describe(point, traits, ranking, one, provider.settings);
        own = value_of(provider.forest, point);
      }
      one.ms = one.model_ms * std::exp(level + own);
      one.basis = Ranked::Basis::fitted;
    }
  }
}

/// Those that the profile lacks keep their distance from the best that it has. They may pass that only if its
/// very fastest is not on offer.
void recall(std::vector<Ranked>& ranking, const Profile& profile) {
  double predicted = INFINITY, measured = INFINITY;
  for (Ranked& one : ranking) {
    // A GPU kernel that takes its sizes as parameters is profiled in its exact form.
    Tactic exact = one.candidate.tactic;
    exact.settings.erase("any_size");
    const auto found = profile.ms.find(exact.id());
    if (found == profile.ms.end()) continue;
    predicted = std::min(predicted, one.ms);
    measured = std::min(measured, one.ms = found->second);
    one.basis = Ranked::Basis::measured;
  }
  const bool has_fastest = measured <= profile.best_ms();
  for (Ranked& one : ranking) {
    if (one.basis != Ranked::Basis::measured && std::isfinite(measured))
      one.ms = measured * std::max(one.ms / predicted, has_fastest ? 1.01 : 0);
  }
}

}  // namespace

Ranker Ranker::open(const DeviceInfo& device, const std::filesystem::path& path) {
  if (!path.empty()) return {device, read_database(path, device), fmt::format("'{}'", path.string())};
  const std::filesystem::path usual = usual_database_path(device);
  try {
    std::error_code unreadable;
    if (std::filesystem::exists(usual, unreadable)) return open(device, usual);
  } catch (const UserError& error) {
    log::warning(error.what());
  }
  return {device, shipped_database(device), "the shipped database"};
}

Ranker::Ranker(DeviceInfo device, std::optional<ProfileDatabase> database, std::string origin)
    : device_(std::move(device)), database_(std::move(database)), origin_(std::move(origin)) {
  if (!database_) return;
  for (const Profile& profile : database_->profiles) {
    for (const Offer& offer : profile.offers) {
      if (offer.candidates.empty()) continue;
      int& places = profiled_places_[offer.candidates[0].tactic.provider];
      places = std::max(places, static_cast<int>(offer.candidates.size()));
    }
  }
  for (size_t i = 0; knows_device() && i < database_->profiles.size(); ++i)
    places_.emplace(Traits(database_->profiles[i].problem, device_).features, i);
}

std::vector<Ranked> Ranker::rank(const Problem& problem, std::vector<Offer> offers) const {
  const Traits traits(problem, device_);
  std::vector<Ranked> ranking = rank_by_model(std::move(offers), traits);
  if (!database_) return ranking;
  if (const auto group = database_->corrections.find(traits.group); group != database_->corrections.end())
    correct(ranking, traits, group->second, profiled_places_);
  for (auto [place, end] = places_.equal_range(traits.features); place != end; ++place) {
    if (const Profile& profile = database_->profiles[place->second]; profile.problem == problem)
      recall(ranking, profile);
  }
  return in_order(std::move(ranking));
}

void Ranker::note_if_unknown() const {
  if (!knows_device() && device_.kind != DeviceKind::reference) log::note(description());
}

std::string Ranker::description() const {
  const std::string remedy = "'ridgeline profile-device' measures this one";
  if (!database_) {
    return fmt::format(
        "No database is of a device like {}, so tactics are ranked by the analytic model and the libraries "
        "alone. {}",
        device_name(device_), remedy);
  }
  const std::string source = fmt::format("Tactics are ranked by {}, which has {} problems measured on ",
                                         origin_, database_->profiles.size());
  if (!knows_device())
    return fmt::format("{}another device, {}. {}", source, device_name(database_->device), remedy);
  return source + device_name(device_) +
         (database_->device.versions == device_.versions ? "" : ", under other versions of its libraries");
}

}  // namespace ridgeline
