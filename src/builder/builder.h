#pragma once

#include <filesystem>
#include <memory>

#include "base/files.h"
#include "builder/pacing.h"
#include "runtime/context.h"
#include "runtime/engine_file.h"

namespace ridgeline {

class TimingCache;

struct BuilderOptions {
  Constraints constraints;
  /// Where timings are kept from one command to the next. If empty, they last as long as the builder.
  std::filesystem::path timing_cache;
  /// For compiling kernels and packing weights. 0 means every processor available.
  int threads = 0;
  /// The heuristic's, if not the usual one.
  std::filesystem::path database;
};

/// Makes plans and engines for one model on one device. Kernels, timings and device weights carry over from
/// route to route, in bounded memory. One thread at a time uses it and all that it makes.
class Builder {
 public:
  /// `graph` is as imported, and `model` is the hash of the model that it came from.
  Builder(std::shared_ptr<Device> device, Graph graph, Hash model, const BuilderOptions& options = {});
  /// It shares the runtime's kernels and weights with the other builders on it.
  Builder(std::shared_ptr<Runtime> runtime, Graph graph, Hash model, const BuilderOptions& options);
  Builder(Builder&&) noexcept;
  ~Builder();

  const DeviceInfo& device() const;
  const Graph& graph() const;
  const Constraints& constraints() const;
  Runtime& runtime() const { return *shared_runtime(); }
  const std::shared_ptr<Runtime>& shared_runtime() const;
  TimingCache& timings() const;

  /// Lowers the graph and chooses every layer's tactic. A precision that the device lacks, or a pinned tactic
  /// that does not fit, is a UserError. `findings` come from safe_lowering.h and fitter.h. The fragile
  /// nodes enter the plan only if they change a layer.
  Plan plan(const Route& route, const Pacing& pacing = {}, const Findings& findings = {});
  /// How many problems the last `plan` left unmeasured because its deadline passed.
  size_t unmeasured() const;

  /// Equal for plans that execute the same kernels on the same data in the same order and memory, whatever
  /// their routes say. It loads no weights.
  Hash fingerprint(const Plan& plan);

  /// Executables share their weights, and may outlive the builder.
  std::shared_ptr<const Executable> load(const Plan& plan);

  /// The same, ready for calls as users make them.
  std::shared_ptr<Engine> engine(const Plan& plan);
  /// A stored plan as it is, if all of its layers and tactics still exist here. Else a plan in
  /// which those that do not are chosen again by heuristic, with a warning, and which has no evidence.
  /// The plan is this model's, for these shapes, and has passed `check_plan_on_device`.
  Plan adopt(const Plan& plan);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// The graph that `plan` runs, from the imported one. It needs no device.
Graph lowered_graph(const Graph& graph, const Plan& plan);

StoredEngine lowered_engine(const Graph& graph, const Plan& plan);

/// Writes the engine file of `plan`, which was made for the imported graph `graph`. It needs no device, and
/// the bytes depend on nothing else. The caller commits `file`.
void save_engine(AtomicFile& file, const Graph& graph, const Plan& plan);

/// Whether `glob` matches an ONNX node of `graph` or, if it is lowered, a layer's name.
bool matches_a_layer(const Graph& graph, std::string_view glob);
/// Throws a UserError, which suggests the nearest name, if it does not.
void check_glob(const Graph& graph, std::string_view glob);
/// `check_glob` for each of the route's.
void check_globs(const Graph& graph, const Route& route);

/// Reads a precision's name. One that is unknown, not yet supported or lacking on `device` (if given) is a
/// UserError that lists those that there are.
Precision parse_precision(std::string_view name, const DeviceInfo* device = nullptr);
/// The same for each precision that the route sets.
void check_precisions(const Route& route, const DeviceInfo& device);

}  // namespace ridgeline
