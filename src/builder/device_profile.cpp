#include "builder/device_profile.h"

#include <algorithm>
#include <cmath>
#include <deque>
#include <set>

#include "base/error.h"
#include "base/parallel.h"
#include "builder/measurer.h"
#include "builder/specimens.h"
#include "heuristic/ranker.h"

namespace ridgeline {
namespace {

/// How far down each library's ranking it goes.
constexpr size_t library_tactics = 5;
/// Elementwise layers come with every specimen, and their tactics differ little. One in so many is measured.
constexpr size_t minor_layers_apart = 4;

std::vector<Offer> offers_for(const Device& device, const Problem& problem) {
  const Route route;
  std::vector<Offer> offers;
  for (const std::unique_ptr<Provider>& provider : device.providers()) {
    Offer offer = admissible_offer(*provider, {problem, {route}, {}}, Depth::likely);
    std::erase_if(offer.candidates, [](const Candidate& candidate) { return candidate.unproven; });
    if (provider->is_library()) offer.candidates.resize(std::min(offer.candidates.size(), library_tactics));
    if (!offer.candidates.empty() && !offer.last_resort) offers.push_back(std::move(offer));
  }
  return offers;
}

void measure(Runtime& runtime, const std::vector<Job>& jobs, ProfileDatabase& database,
             const Pacing& pacing) {
  std::vector<Profile> profiles(jobs.size());
  parallel_for(jobs.size(), runtime.threads(), [&](size_t i) {
    profiles[i] = {jobs[i].problem, offers_for(runtime.device(), jobs[i].problem)};
  });
  std::vector<Contest> contests;
  for (size_t i = 0; i < jobs.size(); ++i) {
    Contest& contest = contests.emplace_back(&jobs[i]);
    for (const Offer& offer : profiles[i].offers) {
      for (const Candidate& candidate : offer.candidates) contest.tactics.push_back(candidate.tactic);
    }
  }
  TimingCache cache({}, database.device);
  const auto keep_results = [&] {
    for (size_t i = 0; i < jobs.size(); ++i) {
      for (const auto& [id, measured] : cache.find(jobs[i].key))
        profiles[i].ms[id] = measured.fault.empty() ? measured.ms : INFINITY;
      if (!profiles[i].ms.empty()) database.profiles.push_back(std::move(profiles[i]));
    }
  };
  try {
    hold_contests(runtime, cache, {}, {}, contests, {pacing.deadline});
  } catch (const Error&) {
    // A tactic that broke the device is among the results, so the next run passes its problem by.
    keep_results();
    throw;
  }
  keep_results();
}

}  // namespace

void profile_device(Runtime& runtime, ProfileDatabase& database, uint64_t first_seed, const Pacing& pacing) {
  std::set<std::string> known;
  for (const Profile& profile : database.profiles) known.insert(profile.problem.key());
  for (uint64_t seed = first_seed; !pacing.expired();) {
    // Enough problems at a time to keep every thread compiling.
    std::deque<Specimen> specimens;
    std::vector<Job> jobs;
    while (std::ssize(jobs) < runtime.threads() && !pacing.expired()) {
      const Specimen& specimen = specimens.emplace_back(make_specimen(database.device, seed++));
      for (Job& job : jobs_of(specimen.graph, specimen.route, database.device.kind)) {
        const std::string key = job.problem.key();
        const bool skipped =
            family_of(job.problem) == Family::other && hash_of(key).low % minor_layers_apart != 0;
        if (!skipped && known.insert(key).second) jobs.push_back(std::move(job));
      }
    }
    measure(runtime, jobs, database, pacing);
    if (pacing.progress) pacing.progress(database.profiles.size(), 0);
  }
}

}  // namespace ridgeline
