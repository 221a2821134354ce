#include "tuner/trial.h"

namespace ridgeline {

std::span<const std::string_view> names_of(Outcome) {
  static constexpr std::string_view names[] = {"measured", "refused", "failed",
                                               "crashed",  "hung",    "out_of_memory"};
  return names;
}

}  // namespace ridgeline
