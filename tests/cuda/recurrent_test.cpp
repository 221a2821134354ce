// The blocks of a persistent recurrent kernel wait for each other.

#include <gtest/gtest.h>

#include "gpu.h"
#include "knobs/cuda_knobs.h"
#include "support/case_table.h"

namespace ridgeline::cuda {
namespace {

testing::KernelCase lstm_of(int64_t batch, int64_t units) {
  using testing::in;
  testing::CaseTable table(Precision::fp16, 0);
  return table.add(
      "lstm", Recurrent{Recurrent::Kind::lstm},
      {in({50, batch, 2, 4 * units}), in({2, 4 * units, units}).of(testing::normal(0, 0.03)).constant()});
}

TEST(PersistentRecurrent, BlocksThatWaitForEachOtherStartTogether) {
  const Route route, older = Route().with(knobs::wgmma, "off");
  const Target ada{.capability = 89, .multiprocessors = 58, .shared_bytes = 99 * 1024};
  for (const auto& [target, knobs] : {std::pair(Target{}, &route), {Target{}, &older}, {ada, &route}}) {
    for (const auto& [batch, units] : {std::pair(1, 24), {1, 300}, {32, 512}, {3000, 512}}) {
      const Problem problem = lstm_of(batch, units).problem;
      const Offer offer = recurrent_generator.offer(problem, {*knobs}, target);
      EXPECT_FALSE(offer.candidates.empty()) << problem.key();
      for (const Candidate& one : offer.candidates) {
        const Stage stage = recurrent_generator.generate(problem, one.tactic, target).stages.back();
        EXPECT_TRUE(stage.blocks_y == 1 || stage.clustered || stage.cooperative) << one.tactic.id();
        EXPECT_TRUE(!stage.cooperative || stage.blocks * stage.blocks_y <= target.multiprocessors)
            << one.tactic.id();
        EXPECT_TRUE(!stage.clustered || (target.capability == 90 && knobs == &route)) << one.tactic.id();
      }
    }
  }
}

TEST(PersistentRecurrent, LeavesWeightsThatDoNotFitToALaunchForEachStep) {
  const Route route;
  const Problem problem = lstm_of(4, 4096).problem;
  EXPECT_TRUE(recurrent_generator.offer(problem, {route}, {}).candidates.empty());
  const Tactic tactic = generic_generator.offer(problem, {route}, {}).candidates.at(0).tactic;
  EXPECT_EQ(generic_generator.generate(problem, tactic, {}).stages[0].steps, 51);
}

/// Each of these fills most of the GPU, so they cannot all be there at once.
TEST(PersistentRecurrent, SeveralOnOtherStreamsGiveWhatOneDoes) {
  if (first_gpu() == nullptr) GTEST_SKIP() << "no GPU";
  constexpr int streams = 4;
  Device& device = *first_gpu();
  const testing::KernelCase row = lstm_of(32, 512);
  std::vector<std::shared_ptr<std::byte>> memory;
  const auto allocated = [&](int64_t bytes) { return memory.emplace_back(device.allocate(bytes)).get(); };
  std::vector<const void*> inputs;
  for (const std::optional<Tensor>& input : row.make_inputs()) {
    inputs.push_back(allocated(std::ssize(input->bytes())));
    device.upload(memory.back().get(), input->bytes());
  }
  const Provider& provider =
      **std::ranges::find(device.providers(), recurrent_generator.name, &Provider::name);
  const Route route;
  for (const Candidate& one : provider.offer(row.problem, {route}, int64_t{1} << 30, Depth::all).candidates) {
    const std::shared_ptr<const Kernel> kernel = provider.compile(row.problem, one.tactic);
    const auto launch_on = [&](int stream) {
      Launch launch{kernel, {.inputs = inputs, .workspace = allocated(kernel->workspace_bytes())}, stream};
      for (const Operand& output : row.problem.outputs)
        launch.arguments.outputs.push_back(allocated(output.bytes()));
      return launch;
    };
    const Launch alone = launch_on(0);
    device.record({alone})->run();
    std::vector<Launch> together;
    together.reserve(streams);
    for (int stream = 0; stream < streams; ++stream) together.push_back(launch_on(stream));
    device.record(together)->run(5);
    for (const Launch& launch : together) {
      const Difference difference = device.compare(launch.arguments.outputs[0], alone.arguments.outputs[0],
                                                   DType::f16, element_count(row.problem.outputs[0].shape));
      EXPECT_EQ(difference.error_squared + static_cast<double>(difference.non_finite), 0) << one.tactic.id();
      EXPECT_GT(difference.reference_squared, 0) << one.tactic.id();
    }
  }
}

}  // namespace
}  // namespace ridgeline::cuda
