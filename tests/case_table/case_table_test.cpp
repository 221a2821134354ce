// The case table and its runner are what kernels are trusted by, so here they are tested in turn: the table
// must cover the IR, and the runner must catch each kind of faulty kernel.
#include <gmock/gmock.h>

#include <cstring>
#include <set>

#include "backends/host/generic.h"
#include "backends/host/host_device.h"
#include "base/error.h"
#include "ops/activation.h"
#include "support/kernel_runner.h"

namespace ridgeline::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const std::vector<KernelCase>& all_cases() {
  using enum Precision;
  static const std::vector<KernelCase> cases =
      kernel_cases({.precisions = {fp32, tf32, fp16, bf16}, .channel_block = 8});
  return cases;
}

const KernelCase& row_named(const std::string& name) {
  return all_cases().at(std::ranges::find(all_cases(), name, &KernelCase::name) - all_cases().begin());
}

/// The names of the values of `Enum` that `values` gives for no `Specific` of the table.
template <class Specific, class Enum>
std::set<std::string_view> uncovered(std::vector<Enum> (*values)(const Specific&)) {
  std::set<std::string_view> names(names_of(Enum{}).begin(), names_of(Enum{}).end());
  for (const KernelCase& row : all_cases()) {
    if (const auto* op = std::get_if<Specific>(&row.problem.op)) {
      for (const Enum value : values(*op)) names.erase(name_of(value));
    }
  }
  return names;
}

#define EXPECT_COVERED(Specific, field) \
  EXPECT_THAT(uncovered(+[](const Specific& op) { return std::vector{op.field}; }), IsEmpty())

TEST(CaseTable, CoversEveryOperatorAndKind) {
  std::set<size_t> operators;
  for (const KernelCase& row : all_cases()) operators.insert(row.problem.op.index());
  // The runtime does these itself, or leaves them to a plugin.
  constexpr size_t views = 4, controls = 5, plugins = 1;
  EXPECT_EQ(operators.size(), std::variant_size_v<Op> - views - controls - plugins);
  const auto kind_of = [](const auto& op) {
    return std::vector{Activation::of(op.epilogue).value_or(Activation{}).kind};
  };
  EXPECT_THAT(uncovered(static_cast<std::vector<Activation::Kind> (*)(const Conv&)>(kind_of)), IsEmpty());
  EXPECT_THAT(uncovered(static_cast<std::vector<Activation::Kind> (*)(const MatMul&)>(kind_of)), IsEmpty());
  EXPECT_COVERED(Norm, kind);
  EXPECT_COVERED(Reduce, kind);
  EXPECT_COVERED(Pool, kind);
  EXPECT_COVERED(Resize, mode);
  EXPECT_COVERED(Resize, coordinates);
  EXPECT_COVERED(Resize, rounding);
  EXPECT_COVERED(Pad, mode);
  const auto functions = +[](const Pointwise& op) {
    std::vector<Fn> used;
    for (const Instruction& step : op.program) used.push_back(step.fn);
    return used;
  };
  EXPECT_THAT(uncovered(functions), IsEmpty());
}

TEST(CaseTable, RowsKeepThePromisesOfAProblem) {
  std::set<std::string> names;
  for (const KernelCase& row : all_cases()) {
    EXPECT_TRUE(names.insert(row.name).second) << row.name;
    for (const Operand& output : row.problem.outputs) {
      EXPECT_TRUE(element_count(output.shape) > 0 && is_dense(output.shape, output.layout)) << row.name;
    }
    for (const std::optional<Operand>& input : row.problem.inputs) {
      if (!input) continue;
      ASSERT_EQ(input->layout.strides.size(), input->shape.size()) << row.name;
      EXPECT_TRUE(!input->constant || is_row_major(input->shape, input->layout)) << row.name;
    }
    EXPECT_TRUE(!row.in_place || row.problem.outputs[0] == *row.problem.inputs[0]) << row.name;
  }
}

/// What a kernel does after it has computed the right answer.
using Fault = std::function<void(const Problem&, const Arguments&)>;

class FaultyKernel : public HostKernel {
 public:
  FaultyKernel(const Problem& problem, Fault fault)
      : problem_(problem),
        fault_(std::move(fault)),
        right_(make_generic_provider()->compile(problem, {"generic"})) {}

  int64_t workspace_bytes() const override { return 100; }
  void run(const Arguments& arguments) const override {
    dynamic_cast<const HostKernel&>(*right_).run(arguments);
    fault_(problem_, arguments);
  }

 private:
  Problem problem_;
  Fault fault_;
  std::shared_ptr<const Kernel> right_;
};

/// Offers one tactic, which has `fault`, or with none fails to build.
class FaultyProvider : public Provider {
 public:
  explicit FaultyProvider(Fault fault) : fault_(std::move(fault)) {}

  std::string_view name() const override { return "faulty"; }
  Offer offer(const Problem&, const LayerKnobs&, int64_t, Depth) const override {
    return {.candidates = {{.tactic = {"faulty", {{"tile", 4}}}}}};
  }
  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic&) const override {
    if (!fault_) throw InternalError("no such engine");
    return std::make_shared<FaultyKernel>(problem, fault_);
  }

 private:
  Fault fault_;
};

CaseReport run_with(const std::string& row, const Fault& fault) {
  std::vector<std::unique_ptr<Provider>> providers;
  providers.push_back(std::make_unique<FaultyProvider>(fault));
  HostDevice device({}, std::move(providers));
  return run_case(device, row_named(row));
}

std::span<float> floats(const Problem& problem, const Arguments& arguments) {
  return {static_cast<float*>(arguments.outputs[0]),
          static_cast<size_t>(element_count(problem.outputs[0].shape))};
}

void expect_caught(const std::string& row, const char* words, const Fault& fault) {
  CaseReport report = run_with(row, fault);
  ASSERT_THAT(report.failures, ElementsAre(HasSubstr(words)));
  EXPECT_TRUE(report.failures[0].starts_with("faulty:tile=4: "));
  EXPECT_EQ(report.providers["faulty"].passed, 0);
  EXPECT_EQ(report.providers["generic"].passed, 1);
}

TEST(Runner, PassesARightKernel) {
  for (const char* row : {"conv_of_views", "pointwise_per_channel_blocked_bf16", "concat_odd_parts_fp16"}) {
    CaseReport report = run_with(row, [](const Problem&, const Arguments&) {});
    EXPECT_THAT(report.failures, IsEmpty());
    EXPECT_EQ(report.providers["faulty"].passed, 1);
  }
}

TEST(Runner, NamesOneWrongElement) {
  expect_caught("matmul_linear", "element [1,36,135]",
                [](const Problem& p, const Arguments& a) { floats(p, a).back() += 1e-3F; });
  expect_caught("pointwise_logic", "element [0]",
                [](const Problem&, const Arguments& a) { *static_cast<uint8_t*>(a.outputs[5]) |= 2; });
}

TEST(Runner, AllowsTheErrorOfTf32OnlyUnderTf32) {
  const Fault ten_bits = [](const Problem& p, const Arguments& a) {
    for (float& element : floats(p, a)) element = Half(element);
  };
  expect_caught("matmul_linear", "rel-l2", ten_bits);
  EXPECT_THAT(run_with("matmul_linear_tf32", ten_bits).failures, IsEmpty());
}

TEST(Runner, CatchesWritesOutOfBounds) {
  expect_caught("softmax_rows", "outside output 0", [](const Problem& p, const Arguments& a) {
    *(floats(p, a).data() + floats(p, a).size()) = 0;
  });
  expect_caught("softmax_rows", "outside output 0",
                [](const Problem& p, const Arguments& a) { *(floats(p, a).data() - 1) = 0; });
  expect_caught("softmax_rows", "outside its workspace",
                [](const Problem&, const Arguments& a) { std::memset(a.workspace, 0, 101); });
  expect_caught("softmax_rows", "to input 0", [](const Problem&, const Arguments& a) {
    std::memset(const_cast<void*>(a.inputs[0]), 0, 4);
  });
}

TEST(Runner, CatchesReadsOfWhatWasNeverWritten) {
  expect_caught("softmax_rows", "nan", [](const Problem& p, const Arguments& a) {
    floats(p, a)[0] += 0 * static_cast<const float*>(a.inputs[0])[-1];
  });
  expect_caught("softmax_rows", "nan", [](const Problem& p, const Arguments& a) {
    floats(p, a)[0] += *static_cast<const float*>(a.workspace);
  });
}

TEST(Runner, CatchesALostNan) {
  expect_caught("matmul_linear", "a NaN reaches it", [](const Problem& p, const Arguments& a) {
    std::ranges::replace_if(floats(p, a), [](float value) { return std::isnan(value); }, 0.F);
  });
}

TEST(Runner, CatchesChangingBits) {
  uint8_t runs = 0;
  expect_caught("softmax_rows", "marked deterministic", [&](const Problem&, const Arguments& a) {
    *static_cast<uint8_t*>(a.outputs[0]) ^= ++runs % 2;
  });
}

TEST(Runner, GoesOnAfterAThrow) {
  expect_caught("softmax_rows", "threw: bad launch",
                [](const Problem&, const Arguments&) { throw InternalError("bad launch"); });
}

TEST(Runner, CountsButExcusesATacticThatALibraryCannotBuild) {
  CaseReport report = run_with("softmax_rows", nullptr);
  EXPECT_THAT(report.failures, IsEmpty());
  EXPECT_THAT(report.unbuilt, ElementsAre("faulty:tile=4: not built: no such engine"));
  EXPECT_EQ(report.providers["faulty"].unbuilt, 1);
}

}  // namespace
}  // namespace ridgeline::testing
