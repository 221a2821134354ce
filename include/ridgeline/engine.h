#pragma once

#include <filesystem>
#include <functional>
#include <optional>
#include <span>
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

/// Gives `bytes` of memory on the GPU of that index, or on the `host`, or null if there is no room. The
/// memory starts on a boundary of `memory_alignment`, and is free again when its last pointer is dropped. Any
/// thread may call it.
using Allocator = std::function<std::shared_ptr<void>(size_t bytes, int gpu)>;
inline constexpr size_t memory_alignment = 256;

struct DeviceOptions {
  /// "cpu", "cuda" or "cuda:N". By default an engine takes its own kind, and all else the GPU if there is
  /// one.
  std::string device;
  /// For CPU kernels and for compiling. 0 means every processor available.
  int threads = 0;
  /// For the weights, the working memory and the outputs that lie on the engine's device.
  Allocator allocator = {};
};

/// What the range guard of an 8-bit engine has done.
struct GuardCounts {
  /// The calls that it has checked. An engine without a guard has none.
  uint64_t calls = 0;
  /// Those that lay far outside what the engine was calibrated on, and took the slower path on floats.
  uint64_t wide_calls = 0;
};

/// Loads a plugin (see plugin.h) for the rest of the process. It serves the engines and jobs that start after
/// that.
void load_plugin(const std::filesystem::path& library);

class State;

/// Weights and kernels, ready on a device. Any number of threads may use it, each through a Context of its
/// own. Copies are the same engine.
class Engine {
 public:
  /// Opens what `build`, `tune` or `pick` wrote.
  explicit Engine(const std::filesystem::path& path, const DeviceOptions& options = {});
  /// The same from the bytes of such a file, which it needs no longer than the call.
  static Engine from_memory(std::span<const std::byte> bytes, const DeviceOptions& options = {});

  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  /// The index of the GPU that it runs on, or `host`.
  int gpu() const;
  /// Since it was opened, in all of its contexts and states.
  GuardCounts guard_counts() const;

  class State;
  explicit Engine(std::shared_ptr<State> state) : state_(std::move(state)) {}

 private:
  friend class Context;
  friend class api::State;
  std::shared_ptr<State> state_;
};

/// The working memory in which one thread at a time runs an engine. It keeps the engine alive.
///
/// Tensors come in the order of the engine's ports. Those on the engine's device are used where they lie.
/// A GPU's engine only queues its work on `stream`; but it also takes tensors that are all on the host, which
/// it copies, and then it has finished when it returns.
///
/// An index that is out of range is an InputError. A run that was only queued reports it from `wait`, or from
/// the first call after it has finished, which then runs nothing.
///
/// A call may be captured in the caller's CUDA graph, which then keeps alive all that it needs. No call
/// changes the thread's current GPU.
class Context {
 public:
  explicit Context(const Engine& engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  /// The outputs lie where the inputs do. One may be dropped while queued work still reads it: before its
  /// memory is used again, the call waits for the whole GPU, as cudaFree would. That happens once in eight
  /// runs, and never in `run_into`.
  std::vector<Tensor> run(const std::vector<TensorView>& inputs, Stream stream = nullptr);
  /// Writes to the caller's tensors, which must have the outputs' types and shapes.
  void run_into(const std::vector<TensorView>& inputs, const std::vector<TensorView>& outputs,
                Stream stream = nullptr);
  /// The shapes that a run of these inputs on `stream` will give, or nothing if they depend on the inputs'
  /// values.
  std::optional<std::vector<Shape>> output_shapes(const std::vector<TensorView>& inputs,
                                                  Stream stream = nullptr);

  /// Starts the model's random numbers over. Each run draws new ones, and the same seed gives the same runs
  /// on any device. A new context has the seed 0.
  void seed(uint64_t seed);

  /// These concern all runs so far, but for those in a caller's graph. `precede` makes the later work of
  /// `stream` wait for them, and any thread may call it.
  void wait();
  bool is_finished() const;
  void precede(Stream stream) const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ridgeline::api
