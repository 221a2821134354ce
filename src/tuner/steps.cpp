#include "tuner/steps.h"

namespace ridgeline {

Likely listed(std::vector<Attempt> attempts) {
  return [attempts = std::move(attempts), next = size_t{0}]() mutable {
    return next < attempts.size() ? std::optional(attempts[next++]) : std::nullopt;
  };
}

}  // namespace ridgeline
