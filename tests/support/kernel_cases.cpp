#include "support/kernel_cases.h"

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include "support/kernel_runner.h"

namespace ridgeline::testing {
namespace {

/// What one device's tests share. It sums them up after GoogleTest's own report, so that the end of a long
/// log says what failed.
class Suite : public ::testing::EmptyTestEventListener {
 public:
  explicit Suite(std::string name) : name_(std::move(name)) {}

  void run(Device& device, const KernelCase& row) {
    if (!lost_in_.empty()) GTEST_SKIP() << "the device was lost in " << lost_in_;
    const CaseReport report = run_case(device, row);
    for (const std::string& line : report.unbuilt) fmt::print("{}\n", line);
    for (const auto& [provider, tally] : report.providers) {
      Tally& total = totals_[provider];
      total = {total.ran + tally.ran, total.passed + tally.passed, total.unbuilt + tally.unbuilt};
    }
    if (report.device_lost) lost_in_ = row.name;
    if (report.failures.empty()) return;
    const std::string& telling = report.device_lost ? report.failures.back() : report.failures.front();
    failures_.push_back(fmt::format("{} ({} in all) {:.300}", row.name, report.failures.size(), telling));
    ADD_FAILURE() << fmt::format("{}: {}\n  {}", row.name, row.problem.key(),
                                 fmt::join(report.failures, "\n  "));
  }

  void OnTestProgramEnd(const ::testing::UnitTest&) override {
    for (const std::string& line : failures_) fmt::print("{}.{}\n", name_, line);
    if (!lost_in_.empty())
      fmt::print("{}: the device was lost in {}, and no later case ran\n", name_, lost_in_);
    for (const auto& [provider, total] : totals_) {
      fmt::print("{}: {}: {} tactics ran, {} passed, {} failed to build\n", name_, provider, total.ran,
                 total.passed, total.unbuilt);
    }
  }

 private:
  std::string name_;
  std::map<std::string, Tally> totals_;
  std::vector<std::string> failures_;
  std::string lost_in_;
};

class BodyTest : public ::testing::Test {
 public:
  explicit BodyTest(std::function<void()> body) : body_(std::move(body)) {}
  void TestBody() override { body_(); }

 private:
  std::function<void()> body_;
};

void add_test(const char* suite, const std::string& name, const std::function<void()>& body) {
  ::testing::RegisterTest(suite, name.c_str(), nullptr, nullptr, __FILE__, __LINE__,
                          [body]() -> ::testing::Test* { return new BodyTest(body); });
}

}  // namespace

bool register_kernel_cases(const char* suite, Device* (*open)()) {
  Device* device = nullptr;
  try {
    device = open();
  } catch (const std::exception& error) {
    add_test(suite, "kernel_cases", [reason = std::string(error.what())] { FAIL() << reason; });
    return true;
  }
  if (device == nullptr) {
    add_test(suite, "kernel_cases", [] { GTEST_SKIP() << "this machine lacks the device"; });
    return true;
  }
  auto* shared = new Suite(suite);
  ::testing::UnitTest::GetInstance()->listeners().Append(shared);  // GoogleTest owns it.
  for (const KernelCase& row : kernel_cases(device->info())) {
    add_test(suite, row.name, [=] { shared->run(*device, row); });
  }
  return true;
}

std::vector<Problem> kernel_case_problems(const DeviceInfo& info) {
  std::vector<Problem> problems;
  for (const KernelCase& row : kernel_cases(info)) {
    if (!row.open) problems.push_back(row.problem);
  }
  return problems;
}

}  // namespace ridgeline::testing
