#include <gtest/gtest.h>

#include "runtime/planner.h"

namespace ridgeline {
namespace {

size_t kept_of(size_t plans, int64_t mebibytes_each) {
  std::list<int64_t> kept(plans, mebibytes_each << 20);
  keep_within_bounds(kept, std::identity());
  return kept.size();
}

TEST(KeptPlans, StayWithinTheirCountAndBytesButForTheLatest) {
  EXPECT_EQ(kept_of(3, 1), 3);
  EXPECT_EQ(kept_of(17, 1), 16);
  EXPECT_EQ(kept_of(16, 256), 4);
  EXPECT_EQ(kept_of(2, 2000), 1);
}

}  // namespace
}  // namespace ridgeline
