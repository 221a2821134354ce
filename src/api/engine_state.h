#pragma once

#include <mutex>

#include "api/binder.h"
#include "flexible/flexible_engine.h"
#include "ridgeline/engine.h"

namespace ridgeline::api {

/// An open device, with the lock that its runtime is used under.
struct Site {
  Site(std::shared_ptr<Device> device, const DeviceOptions& options);

  std::shared_ptr<Runtime> runtime;
  int gpu = host;
  std::mutex mutex;
};

/// An engine of either kind. Any thread may use it.
class Engine::State {
 public:
  State(std::shared_ptr<Site> site, std::shared_ptr<const ridgeline::Engine> fixed);
  State(std::shared_ptr<Site> site, StoredFlexible stored);

  const std::vector<Port>& inputs() const { return inputs_; }
  const std::vector<Port>& outputs() const { return outputs_; }
  int gpu() const { return site_->gpu; }
  Device& device() const { return site_->runtime->device(); }
  /// The size of a fixed engine's inputs is that of their ports.
  bool is_fixed() const { return fixed_ != nullptr; }

  /// For inputs of these shapes, or null if what it runs depends on their values.
  std::unique_ptr<Binder> binder_for(const std::vector<TensorView>& inputs);
  /// For where there is no binder. Threads take turns.
  std::vector<ridgeline::Tensor> infer(const std::vector<ridgeline::Tensor>& inputs);

 private:
  std::shared_ptr<Site> site_;
  /// One of the two is set.
  std::shared_ptr<const ridgeline::Engine> fixed_;
  std::optional<FlexibleEngine> flexible_;
  std::vector<Port> inputs_, outputs_;
};

}  // namespace ridgeline::api
