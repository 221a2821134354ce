#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "runtime/engine.h"

namespace ridgeline {

/// What becomes of a call that the range guard finds outside its bounds.
enum class Widening : uint8_t {
  allowed,
  /// It runs as any other does, and is not counted. This is for timing the usual path.
  withheld
};

/// One thread's way to call an engine. include/ridgeline/engine.h gives the rules.
class Context {
 public:
  explicit Context(std::shared_ptr<Engine> engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  ~Context();

  Engine& engine() const;

  /// Where `outputs` is null, it makes them, and returns them.
  std::vector<api::Tensor> run(const Views& inputs, const Views* outputs, Stream stream,
                               Widening widening = Widening::allowed);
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
