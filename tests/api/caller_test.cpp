// The library beside its caller's signals and memory.

#include <csignal>

#include "api/output_pool.h"
#include "devices.h"

namespace ridgeline::test {
namespace {

TEST(Caller, LearnsOfAFailureThoughItIgnoresSigchld) {
  const auto before = std::signal(SIGCHLD, SIG_IGN);
  EXPECT_THAT([] { build("no-such.onnx", testing::TempDir() + "no-such.engine"); }, refusal("no-such.onnx"));
  std::signal(SIGCHLD, before);
}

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
}  // namespace ridgeline::test
