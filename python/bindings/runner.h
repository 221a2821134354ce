#pragma once

#include "ridgeline/engine.h"
#include "tensors.h"

namespace ridgeline::api::python {

/// A Context that takes Python's tensors. The GIL is released while it works.
class Runner {
 public:
  explicit Runner(const Engine& engine) : engine_(engine), context_(engine) {}

  /// Writes to `outputs`, or if that is None returns new tensors. A library may reuse a tensor's memory as
  /// soon as it is dropped, and knows of no work but that on its own stream. So on any other, `hold` must
  /// keep the tensors until the run has finished.
  nb::list run(nb::handle inputs, nb::handle outputs, uintptr_t stream, Form form, bool hold);
  /// On a GPU. `allocate(type, shape)` gives a tensor of the caller's library and its address. It returns
  /// None, and runs nothing, if the outputs' shapes depend on the inputs' values.
  nb::object run_allocating(nb::handle inputs, nb::handle allocate, uintptr_t stream, bool hold);
  /// Keeps `object` until the last run has finished.
  void hold(nb::object object) { sources_.push_back(std::move(object)); }

  void seed(uint64_t seed) { context_.seed(seed); }
  void wait();
  void precede(uintptr_t stream) const;

 private:
  /// Drops what earlier runs have finished with. A caller that never waits is made to, now and then.
  void release();
  void keep(std::vector<Held> tensors) { held_.push_back(std::move(tensors)); }

  Engine engine_;
  /// Before the context, which waits for its runs as it is destroyed.
  std::vector<std::vector<Held>> held_;
  std::vector<nb::object> sources_;
  Context context_;
};

}  // namespace ridgeline::api::python
