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
  for (int run = 0; run < 4; ++run) pool->take(1, false);
  EXPECT_EQ(std::pair(allocations, waits), std::pair(4, 0));
  for (int run = 0; run < 8; ++run) pool->take(1, false);
  EXPECT_EQ(std::pair(allocations, waits), std::pair(4, 2));
}

TEST(OutputPool, ServesASizeThatVariesFromBlocksThatAreNotFarTooLarge) {
  std::vector<size_t> allocated;
  const auto pool = std::make_shared<OutputPool>(
      [&](size_t bytes) {
        allocated.push_back(bytes);
        return std::make_shared<std::byte>();
      },
      4);
  for (const size_t bytes : {800, 850, 900, 450, 440, 901}) pool->take(bytes, true);
  pool->take(899, false);
  EXPECT_EQ(allocated, (std::vector<size_t>{900, 495, 1013, 899}));
}

}  // namespace
}  // namespace ridgeline
