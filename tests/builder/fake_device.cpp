#include "fake_device.h"

#include <fmt/format.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <random>

#include "backends/host/generic.h"
#include "base/error.h"
#include "ir/emit.h"
#include "ops/evaluate.h"

namespace ridgeline::testing {
namespace {

constexpr double generic_us = 10000;

class FakeKernel : public HostKernel {
 public:
  FakeKernel(const Problem& problem, Tactic tactic)
      : right_(make_generic_provider()->compile(problem, {"generic"})),
        tactic_(std::move(tactic)),
        count_(element_count(problem.outputs[0].shape)) {}

  double us() const { return static_cast<double>(tactic_.get("us")); }
  double cold_us() const { return static_cast<double>(tactic_.get("cold_us")); }
  Flaw flaw() const { return static_cast<Flaw>(tactic_.get("flaw")); }
  int64_t workspace_bytes() const override { return tactic_.get("workspace"); }

  void run(const Arguments& arguments) const override {
    auto* output = static_cast<float*>(arguments.outputs[0]);
    float& inner = output[count_ / 2 + 3];
    const float before = inner;
    static_cast<const HostKernel&>(*right_).run(arguments);
    switch (flaw()) {
      case Flaw::scaled: std::for_each(output, output + count_, [](float& value) { value *= 1.01F; }); break;
      case Flaw::one_element: inner += 0.5F; break;
      case Flaw::hole: inner = before; break;
      case Flaw::overrun: output[count_] = 0; break;
      case Flaw::dirty_workspace: inner += *static_cast<const float*>(arguments.workspace); break;
      case Flaw::throws_at_launch:
      case Flaw::breaks_the_device: throw InternalError("the launch failed");
      default: break;
    }
  }

 private:
  std::shared_ptr<const Kernel> right_;
  Tactic tactic_;
  int64_t count_;
};

class FakeProvider : public Provider {
 public:
  explicit FakeProvider(std::vector<FakeTactic> tactics) : tactics_(std::move(tactics)) {}

  std::string_view name() const override { return "fake"; }

  Offer offer(const Problem& problem, const LayerKnobs&, int64_t, Depth depth) const override {
    if (!std::holds_alternative<MatMul>(problem.op)) return Offer::decline("it is no matmul");
    Offer offer;
    for (const FakeTactic& fake : tactics_) {
      if (depth == Depth::all || !fake.unlikely)
        offer.candidates.push_back({fake.tactic(), "fake", fake.deterministic});
    }
    return offer;
  }

  std::shared_ptr<const Kernel> compile(const Problem& problem, const Tactic& tactic) const override {
    ++compilations;
    const auto found = std::ranges::find(tactics_, tactic, &FakeTactic::tactic);
    if (found == tactics_.end() || found->flaw == Flaw::does_not_compile)
      throw InternalError("no such kernel");
    return std::make_shared<FakeKernel>(problem, tactic);
  }

  bool compiles_ahead() const override { return true; }
  void compile_ahead(const Problem& /*problem*/, const Tactic& tactic) const override {
    const std::scoped_lock lock(mutex);
    ahead.insert(tactic.get("us"));
  }

  mutable std::atomic<int> compilations = 0;
  mutable std::mutex mutex;
  mutable std::multiset<int64_t> ahead;

 private:
  std::vector<FakeTactic> tactics_;
};

class FakeReplay : public Replay {
 public:
  FakeReplay(FakeDevice& device, std::vector<Launch> launches)
      : device_(device), launches_(std::move(launches)) {}

  double run(int /*times*/) override {
    std::mt19937 random(++device_.replays);
    std::vector<bool> done(launches_.size());
    std::vector<double> ends(launches_.size());
    std::map<int, double> clocks;
    for (size_t count = 0; count < launches_.size(); ++count) {
      const std::vector<size_t> ready = ready_launches(done);
      const size_t next = ready.at(random() % ready.size());
      const Launch& launch = launches_[next];
      const bool repeat = next > 0 && launches_[next - 1].kernel == launch.kernel &&
                          launches_[next - 1].arguments.inputs == launch.arguments.inputs &&
                          launches_[next - 1].arguments.outputs == launch.arguments.outputs &&
                          std::ranges::count(launch.arguments.inputs, launch.arguments.outputs[0]) == 0;
      const auto* fake = dynamic_cast<const FakeKernel*>(launch.kernel.get());
      device_.broken |= fake != nullptr && fake->flaw() == Flaw::breaks_the_device;
      if (!repeat) static_cast<const HostKernel&>(*launch.kernel).run(launch.arguments);
      if (device_.spoils) *static_cast<float*>(launch.arguments.outputs[0]) = 1e6F;
      double& clock = clocks[launch.stream];
      for (const size_t earlier : launch.after) clock = std::max(clock, ends[earlier]) + device_.wait_us;
      ends[next] = clock += fake != nullptr ? fake->us() : generic_us;
      done[next] = true;
    }
    return (ends.empty() ? 0 : std::ranges::max(ends)) * device_.slowdown / 1000;
  }

  std::vector<double> time_each() override {
    run(1);
    std::vector<double> times;
    for (const Launch& launch : launches_) {
      const auto* fake = dynamic_cast<const FakeKernel*>(launch.kernel.get());
      times.push_back((fake != nullptr ? fake->us() + fake->cold_us() : generic_us) * device_.slowdown /
                      1000);
    }
    return times;
  }

 private:
  std::vector<size_t> ready_launches(const std::vector<bool>& done) const {
    std::vector<size_t> ready;
    std::map<int, bool> busy;
    for (size_t i = 0; i < launches_.size(); ++i) {
      if (done[i] || std::exchange(busy[launches_[i].stream], true)) continue;
      if (std::ranges::all_of(launches_[i].after, [&](size_t other) { return done[other]; }))
        ready.push_back(i);
    }
    return ready;
  }

  FakeDevice& device_;
  std::vector<Launch> launches_;
};

std::vector<std::unique_ptr<Provider>> fake_providers(const std::vector<FakeTactic>& tactics) {
  std::vector<std::unique_ptr<Provider>> providers;
  providers.push_back(std::make_unique<FakeProvider>(tactics));
  return providers;
}

/// Removes the scratch folder when the program ends.
struct ScratchFolder {
  std::filesystem::path path =
      std::filesystem::temp_directory_path() / fmt::format("ridgeline-test-{}", ::getpid());

  ~ScratchFolder() { std::filesystem::remove_all(path); }
};

}  // namespace

Tactic FakeTactic::tactic() const {
  Tactic tactic{"fake", {{"us", us}, {"flaw", static_cast<int64_t>(flaw)}, {"workspace", workspace}}};
  if (cold_us != 0) tactic.settings["cold_us"] = cold_us;
  return tactic;
}

FakeDevice::FakeDevice(const std::vector<FakeTactic>& tactics, DeviceInfo info)
    : HostDevice(std::move(info), fake_providers(tactics)) {}

std::shared_ptr<std::byte> FakeDevice::allocate(size_t bytes) {
  const auto size = static_cast<int64_t>(bytes);
  if (broken) throw InternalError("the device is broken");
  if (size > capacity - allocated) throw std::bad_alloc();
  allocated += size;
  const std::shared_ptr<std::byte> memory = HostDevice::allocate(bytes);
  return {memory.get(), [this, memory, size](std::byte*) { allocated -= size; }};
}

std::unique_ptr<Replay> FakeDevice::record(std::vector<Launch> launches) {
  return std::make_unique<FakeReplay>(*this, std::move(launches));
}

int FakeDevice::compilations() const {
  return static_cast<const FakeProvider&>(*providers()[0]).compilations;
}

std::multiset<int64_t> FakeDevice::compiled_ahead() const {
  const auto& provider = static_cast<const FakeProvider&>(*providers()[0]);
  const std::scoped_lock lock(provider.mutex);
  return provider.ahead;
}

Tensor random_tensor(const Shape& shape, uint64_t seed) {
  std::mt19937_64 random(seed);
  std::uniform_real_distribution<float> distribution(-1, 1);
  Tensor tensor(DType::f32, shape);
  for (float& value : tensor.elements<float>()) value = distribution(random);
  return tensor;
}

Graph matmul_chain(const Shape& widths) {
  Graph graph;
  ValueId value = graph.add_input("x", {DType::f32, {16, widths[0]}});
  for (size_t i = 1; i < widths.size(); ++i) {
    const ValueId weight = graph.add_constant(Constant(random_tensor({widths[i - 1], widths[i]}, i)));
    value = emit(graph, MatMul{}, {value, weight}, {fmt::format("mm{}", i - 1)});
  }
  graph.outputs.push_back({"y", value});
  return graph;
}

std::vector<Tensor> evaluate_graph(const Graph& graph, const std::vector<Tensor>& inputs) {
  OptionalTensors values;
  for (const Value& value : graph.values) {
    values.push_back(value.constant ? std::optional(value.constant->load()) : std::nullopt);
  }
  for (size_t i = 0; i < inputs.size(); ++i) values[graph.inputs[i].value] = inputs[i];
  for (const Node& node : graph.nodes) {
    OptionalTensors operands;
    for (const ValueId id : node.inputs) operands.push_back(id == no_value ? std::nullopt : values[id]);
    const std::vector<Tensor> results = evaluate(node.op, operands);
    for (size_t i = 0; i < results.size(); ++i) values[node.outputs[i]] = results[i];
  }
  std::vector<Tensor> outputs;
  for (const Port& port : graph.outputs) outputs.push_back(*values[port.value]);
  return outputs;
}

std::filesystem::path scratch_path(const std::string& name) {
  static const ScratchFolder scratch;
  const std::filesystem::path folder =
      scratch.path / ::testing::UnitTest::GetInstance()->current_test_info()->name();
  std::filesystem::create_directories(folder);
  std::filesystem::remove(folder / name);
  return folder / name;
}

std::string user_error_of(const std::function<void()>& action) {
  try {
    action();
  } catch (const UserError& error) {
    return error.what();
  }
  return "";
}

}  // namespace ridgeline::testing
