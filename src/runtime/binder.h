#pragma once

#include <list>
#include <optional>

#include "ridgeline/tensor.h"
#include "runtime/execution.h"
#include "runtime/views.h"

namespace ridgeline {

/// Runs one plan on a caller's tensors. The kernels read and write those where they lie if they can, and
/// otherwise copies in the arena.
class Binder {
 public:
  explicit Binder(std::shared_ptr<const Executable> executable);

  const Executable& executable() const { return execution_.executable(); }
  /// The tensors suit the engine's ports. It does not wait for `stream`. If that is being `captured`, the
  /// kernels are launched one by one, since a graph cannot be launched into another.
  void run(const Views& inputs, const Views& outputs, Stream stream, bool captured);
  std::optional<std::string> take_fault() const { return execution_.take_fault(); }

 private:
  /// For each input and then each output, the caller's memory that the kernels use, or null.
  using Addresses = std::vector<std::byte*>;
  struct Recording {
    Addresses addresses;
    /// A GPU's launches are recorded only when the same addresses come again.
    std::unique_ptr<Replay> replay;
  };
  static constexpr size_t most_recordings = 16;

  Addresses addresses_of(const Views& inputs, const Views& outputs) const;
  Execution::Moved moved_to(const Addresses& addresses) const;
  void launch(const Addresses& addresses, Stream stream);

  Execution execution_;
  Device& device_;
  int gpu_;
  /// For each port, the value that owns its memory, or `no_value` if it shares that.
  std::vector<ValueId> owners_;
  /// For each output that is a constant, its elements.
  std::vector<std::optional<Tensor>> constants_;
  /// The one used last comes first.
  std::list<Recording> recordings_;
};

}  // namespace ridgeline
