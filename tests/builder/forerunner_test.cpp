#include "builder/forerunner.h"

#include <gtest/gtest.h>

#include "fake_device.h"
#include "knobs/route_text.h"

namespace ridgeline::testing {
namespace {

using Times = std::multiset<int64_t>;

struct Machine {
  explicit Machine(int threads = 4, bool on_host = false)
      : device(std::make_shared<FakeDevice>(
            std::vector<FakeTactic>{{100}, {50}, {.us = 20, .unlikely = true}},
            DeviceInfo{.kind = DeviceKind::cuda, .abilities = {.on_host = on_host}})),
        builder(device, matmul_chain({8, 16, 24, 16, 24}), {}, {.threads = threads}) {}

  Times ahead_of(const std::vector<std::string>& routes) {
    std::vector<Forerunner::Expected> expected;
    for (const std::string& route : routes) expected.push_back({parse_route(route)});
    forerunner.expect(expected);
    forerunner.finish();
    return device->compiled_ahead();
  }

  std::shared_ptr<FakeDevice> device;
  Builder builder;
  Forerunner forerunner{builder};
};

TEST(Forerunner, CompilesWhatEachRouteWillTimeForEachDistinctLayer) {
  EXPECT_EQ(Machine().ahead_of({""}), (Times{100, 100, 100}));
  EXPECT_EQ(Machine().ahead_of({"-select@mm0=measure"}), (Times{50, 100, 100, 100}));
  EXPECT_EQ(Machine().ahead_of({"-select@mm0=exhaustive"}), (Times{20, 50, 100, 100, 100}));
}

TEST(Forerunner, LeavesTheDeviceAloneAndRepeatsNothing) {
  Machine machine;
  EXPECT_EQ(machine.ahead_of({""}).size(), 3);
  EXPECT_EQ(machine.ahead_of({""}).size(), 3);
  EXPECT_EQ(machine.device->compilations() + machine.device->replays + machine.device->allocated, 0);
  machine.builder.plan({});
  EXPECT_EQ(machine.ahead_of({"-select=measure"}), (Times{50, 50, 50, 100, 100, 100}));
}

TEST(Forerunner, GoesOnPastARouteThatFails) {
  EXPECT_EQ(Machine().ahead_of({"-precision=int8", "-select@mm0=measure"}).count(50), 1);
}

TEST(Forerunner, IsIdleWhereItWouldDisturbTheTiming) {
  EXPECT_TRUE(Machine(2).ahead_of({""}).empty());
  EXPECT_TRUE(Machine(16, true).ahead_of({""}).empty());
}

TEST(Forerunner, ChangesNoPlan) {
  const Route route = parse_route("-select=measure");
  Machine alone(2), helped;
  helped.forerunner.expect({{route}, {parse_route("-select=exhaustive")}});
  EXPECT_EQ(helped.builder.plan(route).layers, alone.builder.plan(route).layers);
}

}  // namespace
}  // namespace ridgeline::testing
