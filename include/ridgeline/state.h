#pragma once

#include "ridgeline/engine.h"

namespace ridgeline::api {

/// An input, and the output that gives its value for the next step.
struct StatePair {
  std::string input, output;

  auto operator<=>(const StatePair&) const = default;
};

struct StateOptions {
  /// The longest that a cache may grow. With 0 there is no limit, and a cache that is full doubles.
  int64_t capacity = 0;
  /// If there are none, they are found from the model's graph and names.
  std::vector<StatePair> pairs = {};
};

/// One of the tensors that a State holds.
struct StateTensor : StatePair {
  /// Whether a step writes only the new entries. Otherwise it writes the whole tensor anew, on the device.
  bool in_place = false;
};

/// What a model carries from step to step, such as a cache of keys and values, kept on the engine's device.
/// One thread at a time uses it, and it keeps the engine alive. Every call has finished when it returns. One
/// that fails leaves the state as it was, but for the entries that a scatter was to replace.
class State {
 public:
  explicit State(const Engine& engine, const StateOptions& options = {});
  State(State&&) noexcept;
  State& operator=(State&&) noexcept;
  ~State();

  /// The engine's ports, without those that the state supplies and takes.
  const std::vector<Port>& inputs() const;
  const std::vector<Port>& outputs() const;
  const std::vector<StateTensor>& tensors() const;

  /// One step. The inputs are all on the host or all on the engine's GPU, and the outputs lie where they do.
  std::vector<Tensor> run(const std::vector<TensorView>& inputs, Stream stream = nullptr);
  /// Starts a new sequence, in the same memory. Caches are then empty, and other tensors are zeros.
  void reset();
  /// Item `i` of the batch becomes what item `indices[i]` was. The batch may change its size. By default its
  /// axis is each tensor's first open one that does not grow, or else 0.
  void reorder(std::span<const int64_t> indices, std::optional<int64_t> axis = {});

  /// A copy on the host of the tensor that the input of this name will get.
  Tensor get(std::string_view input) const;
  /// Copies from the host.
  void set(std::string_view input, const TensorView& tensor);

  /// Of the longest cache that grows.
  int64_t length() const;
  /// How many bytes of state the steps so far have moved or written anew, beyond appending to a cache.
  int64_t copied_bytes() const;

 private:
  class Inner;
  std::unique_ptr<Inner> inner_;
};

}  // namespace ridgeline::api
