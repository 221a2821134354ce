// A state from C++ and from C. tests/python/test_state.py has the forms of cache, on each device.

#include "ridgeline/c.h"
#include "small_job.h"

namespace ridgeline::test {
namespace {

using ::testing::ElementsAre;

/// Gives the sum of all that each item of the batch has been given.
class RunningSum : public SmallJob {
 protected:
  void SetUp() override {
    const std::string bytes = ridgeline::testing::model_bytes(R"(
        g (float[N, T] x, float[N, P] seen) => (float[N] sum, float[N, L] all) <int64[1] axes = {1}> {
          all = Concat <axis = 1> (seen, x)
          sum = ReduceSum <keepdims = 0> (all, axes)
        })");
    rl_model* handle = nullptr;
    rl_options* options = nullptr;
    rl_model_from_memory(bytes.data(), bytes.size(), &handle);
    rl_options_create(&options);
    rl_options_set(options, "device", "reference");
    EXPECT_EQ(rl_build(handle, engine.c_str(), options, nullptr), RL_OK) << rl_last_error();
    rl_options_destroy(options);
    rl_model_destroy(handle);
  }

  std::vector<float> x{1, 10};
  const Shape shape{2, 1}, swapped{1, 0};
};

TEST_F(RunningSum, AStateOutlivesItsEngineAndARefusedStep) {
  State state(Engine::from_memory(std::as_bytes(std::span<const char>(engine_bytes()))), {.capacity = 2});
  const auto step = [&] { return Array(state.run({view(x.data(), shape)}).at(0)).values; };
  EXPECT_THAT(step(), ElementsAre(1, 10));
  state.reorder(swapped);
  EXPECT_THAT(step(), ElementsAre(11, 11));
  EXPECT_THAT(step, refusal("dimension 1 of input 'seen' would grow to 3"));
  EXPECT_THAT(Array(state.get("seen")).values, ElementsAre(10, 1, 1, 10));
  state.reset();
  EXPECT_THAT(step(), ElementsAre(1, 10));
}

TEST_F(RunningSum, CHasTheSame) {
  rl_engine* opened = nullptr;
  rl_state* state = nullptr;
  const rl_state_pair pair{"seen", "all"};
  ASSERT_EQ(rl_engine_open(engine.c_str(), nullptr, 0, nullptr, &opened), RL_OK);
  ASSERT_EQ(rl_state_create(opened, 0, &pair, 1, &state), RL_OK) << rl_last_error();
  rl_engine_destroy(opened);
  EXPECT_STREQ(rl_state_inputs(state, nullptr)->name, "x");
  EXPECT_STREQ(rl_state_outputs(state, nullptr)->name, "sum");

  const rl_tensor input{x.data(), RL_F32, shape.data(), 2, RL_HOST};
  const rl_tensor* outputs = nullptr;
  EXPECT_EQ(rl_state_set(state, "seen", &input), RL_OK);
  EXPECT_EQ(rl_state_reorder(state, swapped.data(), 2, -1), RL_OK);
  ASSERT_EQ(rl_state_run(state, &input, 1, nullptr, &outputs), RL_OK) << rl_last_error();
  EXPECT_THAT(std::span(static_cast<const float*>(outputs->data), 2), ElementsAre(11, 11));
  EXPECT_EQ(rl_state_length(state), 2);

  rl_tensor seen{};
  EXPECT_EQ(rl_state_get(state, "x", &seen), RL_BAD_INPUT);
  ASSERT_EQ(rl_state_get(state, "seen", &seen), RL_OK);
  EXPECT_THAT(std::span(static_cast<const float*>(seen.data), 4), ElementsAre(10, 1, 1, 10));
  EXPECT_EQ(rl_state_reset(state), RL_OK);
  EXPECT_EQ(rl_state_length(state), 0);
  rl_state_destroy(state);
}

}  // namespace
}  // namespace ridgeline::test
