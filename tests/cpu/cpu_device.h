#pragma once

#include "tactics/device.h"

namespace ridgeline {

extern "C" OpenDevice ridgeline_open_device;

/// It has two threads on any machine, so that the threaded tactics are offered.
inline Device* cpu_device() {
  static Device* const device = ridgeline_open_device({.threads = 2});
  return device;
}

/// What the heuristic picks.
struct Pick {
  const Provider* provider;
  Candidate candidate;
};

inline Pick first_pick(const Problem& problem, const Route& route = {},
                       int64_t workspace = int64_t{1} << 30) {
  for (const bool yielding : {false, true}) {
    for (const std::unique_ptr<Provider>& provider : cpu_device()->providers()) {
      const Offer offer = provider->offer(problem, {route, {}}, workspace, Depth::likely);
      if (!offer.candidates.empty() && (offer.yields || offer.last_resort) == yielding)
        return {provider.get(), offer.candidates[0]};
    }
  }
  return {};
}

}  // namespace ridgeline
