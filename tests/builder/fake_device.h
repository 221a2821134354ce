#pragma once

#include <atomic>
#include <filesystem>
#include <memory>
#include <set>
#include <vector>

#include "backends/host/host_device.h"
#include "builder/builder.h"

namespace ridgeline::testing {

/// What is wrong with a fake tactic.
enum class Flaw : uint8_t {
  none,
  /// Every element is 1% too large.
  scaled,
  /// One element, away from the corners, is wrong.
  one_element,
  /// One element is never written.
  hole,
  /// It writes one element past its output.
  overrun,
  /// It adds what it finds in its workspace.
  dirty_workspace,
  throws_at_launch,
  /// It throws, and the device fails from then on.
  breaks_the_device,
  does_not_compile,
};

struct FakeTactic {
  /// The time that the device reports for it.
  int64_t us = 100;
  Flaw flaw = Flaw::none;
  int64_t workspace = 0;
  bool deterministic = true;
  /// Offered only at Depth::all.
  bool unlikely = false;
  /// What it takes longer within a whole run.
  int64_t cold_us = 0;

  Tactic tactic() const;
};

/// A host device with a provider "fake" for matmuls, and a clock that adds up each stream's stated times.
/// It calls itself a GPU and runs launches in a random order that their streams and waits allow.
class FakeDevice : public HostDevice {
 public:
  explicit FakeDevice(const std::vector<FakeTactic>& tactics = {},
                      DeviceInfo info = {DeviceKind::cuda, "fake"});

  std::shared_ptr<std::byte> allocate(size_t bytes) override;
  std::unique_ptr<Replay> record(std::vector<Launch> launches) override;

  int compilations() const;
  /// The stated times of those tactics.
  std::multiset<int64_t> compiled_ahead() const;

  int replays = 0;
  /// Multiplies every time, as a busy machine does.
  double slowdown = 1;
  /// What a launch loses for each one on another stream that it waits for.
  double wait_us = 0;
  /// Spoils the first element of every kernel's output, the generic ones' too.
  bool spoils = false;
  bool broken = false;
  int64_t capacity = INT64_MAX;
  std::atomic<int64_t> allocated = 0;
};

Tensor random_tensor(const Shape& shape, uint64_t seed);

/// x, 16 by `widths[0]`, through a matmul to each of the further widths. They are named "mm0", "mm1" and so
/// on.
Graph matmul_chain(const Shape& widths);

/// The graph's outputs by the operators' definitions.
std::vector<Tensor> evaluate_graph(const Graph& graph, const std::vector<Tensor>& inputs);

/// A path in a folder of the running test's own, with nothing at it.
std::filesystem::path scratch_path(const std::string& name);

/// The message of the UserError that `action` throws, or "" if it throws none.
std::string user_error_of(const std::function<void()>& action);

}  // namespace ridgeline::testing
