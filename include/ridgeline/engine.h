#pragma once

#include <filesystem>
#include <string>

#include "ridgeline/tensor.h"

namespace ridgeline::api {

/// One of an engine's inputs or outputs.
struct Port {
  std::string name;
  Type type = Type::f32;
  /// -1 where the size varies.
  Shape shape;
};

struct DeviceOptions {
  /// "cpu", "cuda" or "cuda:N". By default an engine takes its own kind, and all else the GPU if there is
  /// one.
  std::string device;
  /// For CPU kernels and for compiling. 0 means every processor available.
  int threads = 0;
};

/// Weights and kernels, ready on a device. Any number of threads may use it, each through a Context of its
/// own. Copies are the same engine.
class Engine {
 public:
  /// Opens what `build`, `tune` or `pick` wrote.
  explicit Engine(const std::filesystem::path& path, const DeviceOptions& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The index of the GPU that it runs on, or `host`.
  int gpu() const;

  class State;
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  friend class Context;
  std::shared_ptr<State> state_;
};

/// The working memory in which one thread at a time runs an engine. It keeps the engine alive.
///
/// Tensors come in the order of the engine's ports. Those on the engine's device are used where they lie.
/// A GPU's engine only queues its work on `stream`; but it also takes tensors that are all on the host, which
/// it copies, and then it has finished when it returns.
class Context {
 public:
  explicit Context(const Engine& engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// The outputs lie where the inputs do. Once one is dropped, later runs of this context reuse its memory.
  std::vector<Tensor> run(const std::vector<TensorView>& inputs, Stream stream = nullptr);
  /// Writes to the caller's tensors, which must have the outputs' types and shapes.
  void run_into(const std::vector<TensorView>& inputs, const std::vector<TensorView>& outputs,
                Stream stream = nullptr);

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ridgeline::api
