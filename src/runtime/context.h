#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine.h"

namespace ridgeline {

/// One thread's way to call an engine. include/ridgeline/engine.h gives the rules.
class Context {
 public:
  explicit Context(std::shared_ptr<Engine> engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  Engine& engine() const;

  /// Where `outputs` is null, it makes them, and returns them.
  std::vector<api::Tensor> run(const Views& inputs, const Views* outputs, Stream stream);
  /// The same, for inner tensors.
  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);
  std::optional<std::vector<Shape>> output_shapes(const Views& inputs, Stream stream);
  void seed(uint64_t seed);
  void wait();
  /// The symbols' values as far as the last run found them, even if it failed. Empty before the first.
  Shape last_symbols() const;
  /// Follows the last run that was only queued.
  Event& finished() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace ridgeline
