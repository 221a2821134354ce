#include "runtime/output_pool.h"

#include <gtest/gtest.h>

namespace ridgeline {
namespace {

TEST(OutputPool, ReusesNothingBeforeTheWorkThatMayReadItHasSettled) {
  int allocations = 0, waits = 0;
  const auto pool = std::make_shared<OutputPool>(
      [&](size_t /*bytes*/) {
        ++allocations;
        return std::make_shared<std::byte>();
      },
      4, [&] { ++waits; });
  for (int run = 0; run < 4; ++run) pool->take(1);
  EXPECT_EQ(std::pair(allocations, waits), std::pair(4, 0));
  for (int run = 0; run < 8; ++run) pool->take(1);
  EXPECT_EQ(std::pair(allocations, waits), std::pair(4, 2));
}

}  // namespace
}  // namespace ridgeline
