// The C interface's results and refusals. tests/install builds programs in C itself.

#include "ridgeline/c.h"

#include "small_job.h"

namespace ridgeline::test {
namespace {

class FromC : public SmallJob {
 protected:
  FromC() {
    rl_model_from_memory(model.data(), model.size(), &handle);
    rl_options_create(&options);
    rl_options_set(options, "device", "reference");
    const char* const name = "x";
    rl_options_add_sample(options, &name, &x, 1);
  }
  ~FromC() override {
    rl_context_destroy(context);
    rl_engine_destroy(opened);
    rl_options_destroy(options);
    rl_model_destroy(handle);
  }

  void build_and_open() {
    ASSERT_EQ(rl_build(handle, engine.c_str(), options, nullptr), RL_OK) << rl_last_error();
    ASSERT_EQ(rl_engine_open(engine.c_str(), nullptr, 0, nullptr, &opened), RL_OK);
    ASSERT_EQ(rl_context_create(opened, &context), RL_OK);
  }

  static void expect_refusal(rl_status status, const std::string& saying) {
    EXPECT_EQ(status, RL_BAD_INPUT);
    EXPECT_THAT(rl_last_error(), ::testing::HasSubstr(saying));
  }

  rl_tensor x{inputs[0].values.data(), RL_F32, inputs[0].shape.data(), 2, RL_HOST};
  rl_model* handle = nullptr;
  rl_options* options = nullptr;
  rl_engine* opened = nullptr;
  rl_context* context = nullptr;
};

TEST_F(FromC, ADeviceHoldsMemoryAndCopiesIt) {
  rl_device* device = nullptr;
  expect_refusal(rl_device_open("tpu", &device), "no device 'tpu'");
  ASSERT_EQ(rl_device_open("reference", &device), RL_OK);
  EXPECT_EQ(rl_device_gpu(device), RL_HOST);
  void* memory = nullptr;
  ASSERT_EQ(rl_device_allocate(device, sizeof(int), &memory), RL_OK);
  int sent = 7, received = 0;
  EXPECT_EQ(rl_device_copy(device, memory, &sent, sizeof(int), nullptr), RL_OK);
  EXPECT_EQ(rl_device_copy(device, &received, memory, sizeof(int), nullptr), RL_OK);
  EXPECT_EQ(received, sent);
  expect_refusal(rl_device_copy(device, nullptr, memory, 1, nullptr), "'to' is null");
  rl_device_release(device, memory);
  rl_device_destroy(device);
}

TEST_F(FromC, AnOperatorIsSupportedInItsOwnDomainAndOpsets) {
  EXPECT_EQ(rl_operator_is_supported("", "Conv", 17), 1);
  EXPECT_EQ(rl_operator_is_supported("", "CenterCropPad", 20), 1);
  EXPECT_EQ(rl_operator_is_supported("", "Conv", 6), 0);
  EXPECT_EQ(rl_operator_is_supported("custom", "Conv", 1), 0);
  EXPECT_EQ(rl_operator_is_supported(nullptr, nullptr, 1), 0);
}

TEST_F(FromC, OutputShapesAreKnownBeforeARunAndNeedNoElements) {
  rl_options_set(options, "max_shapes", "x:9x2");
  build_and_open();
  const Shape seven{7, 2};
  const rl_tensor form{nullptr, RL_F32, seven.data(), 2, RL_HOST};
  const rl_tensor* outputs = nullptr;
  ASSERT_EQ(rl_context_output_shapes(context, &form, 1, nullptr, &outputs), RL_OK);
  EXPECT_EQ(Shape(outputs->shape, outputs->shape + outputs->rank), seven);
  EXPECT_EQ(rl_tensor_bytes(outputs), 56);
  ASSERT_EQ(rl_context_run(context, &x, 1, nullptr, &outputs), RL_OK);
  EXPECT_LT(relative_error(Array(view(static_cast<float*>(outputs->data), {3, 2})), wanted(inputs[0])), 1e-6);
}

TEST_F(FromC, RefitsAndCompares) {
  build_and_open();
  const std::filesystem::path out = folder / "out";
  rl_options* judging = nullptr;
  rl_options_create(&judging);
  const char* const names[]{"x", "y"};
  const rl_tensor with_wrong_output[]{x, x};
  rl_options_add_sample(judging, names, with_wrong_output, 2);
  rl_result* result = nullptr;
  ASSERT_EQ(rl_compare(engine.c_str(), handle, judging, &result), RL_OK) << rl_last_error();
  EXPECT_THAT(rl_result_json(result), ::testing::HasSubstr(R"("first":null)"));
  rl_result_destroy(result);

  rl_options_set(judging, "tolerance", "0.01");
  EXPECT_EQ(rl_refit(engine.c_str(), handle, out.c_str(), judging, nullptr), RL_NOT_MET);
  EXPECT_FALSE(exists(out));
  EXPECT_EQ(rl_refit(engine.c_str(), handle, out.c_str(), nullptr, nullptr), RL_OK) << rl_last_error();
  EXPECT_TRUE(exists(out));
  expect_refusal(rl_refit(nullptr, handle, out.c_str(), nullptr, nullptr), "'engine' is null");
  rl_options_destroy(judging);
}

TEST_F(FromC, AnEngineFromMemoryTakesTheWidePathAfterItsBytesAreGone) {
  rl_options_destroy(options);
  rl_options_create(&options);
  const char* const name = "x";
  rl_options_add_sample(options, &name, &x, 1);
  rl_options_set(options, "device", "cpu");
  rl_options_set(options, "precision", "int8");
  rl_options_set(options, "route", "-input_scales=static");
  if (const std::string reason = why_unusable("cpu"); !reason.empty()) GTEST_SKIP() << reason;
  ASSERT_EQ(rl_build(handle, engine.c_str(), options, nullptr), RL_OK) << rl_last_error();
  std::string bytes = engine_bytes();
  ASSERT_EQ(rl_engine_from_memory(bytes.data(), bytes.size(), nullptr, 0, nullptr, &opened), RL_OK);
  std::ranges::fill(bytes, 0);
  ASSERT_EQ(rl_context_create(opened, &context), RL_OK);
  const rl_tensor* outputs = nullptr;
  ASSERT_EQ(rl_context_run(context, &x, 1, nullptr, &outputs), RL_OK);
  for (float& value : inputs[0].values) value = 100 * std::abs(value);
  ASSERT_EQ(rl_context_run(context, &x, 1, nullptr, &outputs), RL_OK);
  EXPECT_LT(relative_error(Array(view(static_cast<float*>(outputs->data), {3, 2})), wanted(inputs[0])), 0.02);
  EXPECT_EQ(rl_engine_guard_counts(opened).calls, 2);
  EXPECT_EQ(rl_engine_guard_counts(opened).wide_calls, 1);
}

TEST_F(FromC, BadArgumentsAreNamedAndAllStaysUsable) {
  build_and_open();
  const rl_tensor* outputs = nullptr;
  expect_refusal(rl_build(nullptr, "e", options, nullptr), "'model' is null");
  expect_refusal(rl_engine_from_memory("nonsense", 8, nullptr, 0, nullptr, &opened),
                 "not a Ridgeline engine");
  expect_refusal(rl_context_run(context, nullptr, 1, nullptr, &outputs), "null");
  expect_refusal(rl_context_run(context, &x, 0, nullptr, &outputs), "1 input");
  expect_refusal(rl_tune(handle, engine.c_str(), options, nullptr), "give `tolerance`");
  rl_options_set(options, "max_latency", "1");
  expect_refusal(rl_build(handle, engine.c_str(), options, nullptr), "no option 'max_latency'");
  EXPECT_EQ(rl_context_run(context, &x, 1, nullptr, &outputs), RL_OK);
}

TEST_F(FromC, AMetricGatesAndTheLoggerHears) {
  std::string lines;
  rl_set_logger(
      [](void* user, rl_log_level /*level*/, const char* line) { *static_cast<std::string*>(user) += line; },
      &lines);
  rl_options_set(options, "tolerance", "0.5");
  rl_options_set(options, "routes", "-fuse_bias=on");
  rl_options_set_metric(
      options,
      [](void* /*user*/, const rl_metric_sample* sample, double* loss) {
        *loss = static_cast<double>(sample->inputs[0].shape[0]);
        return 0;
      },
      nullptr);
  rl_result* result = nullptr;
  EXPECT_EQ(rl_tune(handle, engine.c_str(), options, &result), RL_NOT_MET);
  rl_set_logger(nullptr, nullptr);
  ASSERT_NE(result, nullptr) << rl_last_error();
  EXPECT_THAT(rl_result_json(result), ::testing::HasSubstr(R"("loss":3.0)"));
  EXPECT_THAT(lines, ::testing::HasSubstr("trial 1:"));
  rl_result_destroy(result);
}

}  // namespace
}  // namespace ridgeline::test
