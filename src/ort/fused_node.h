#pragma once

#include <list>
#include <mutex>
#include <vector>

#include "ort/device_memory.h"

namespace ridgeline::ort {

/// The tensors of a graph that are an engine's ports, in the engine's order.
struct PortNames {
  std::vector<std::string> inputs, outputs;
};

PortNames port_names(Ort::ConstNode node);
PortNames port_names(const rl_engine& engine);

/// Runs an engine for the node that has taken the place of a part. Any number of threads may call it.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// Gives an engine with the same ports for inputs whose shapes no engine so far takes.
  using Rebuild = std::function<Owned<rl_engine>(const std::vector<rl_tensor>& inputs)>;

  /// `memory` is the device on which ONNX Runtime keeps the node's tensors, or null for the host.
  FusedNode(Owned<rl_engine> engine, const PortNames& ports, Ort::ConstNode node, DeviceMemory* memory,
            Rebuild rebuild = {});

 private:
  struct Variant {
    Owned<rl_engine> engine;
    std::vector<Owned<rl_context>> idle = {};
  };

  void compute(Ort::KernelContext call);
  std::pair<Variant*, Owned<rl_context>> context_for(const std::vector<rl_tensor>& inputs);
  void run(rl_context* context, const std::vector<rl_tensor>& inputs, Ort::KernelContext call,
           void* stream) const;
  int gpu() const { return memory_ != nullptr ? rl_device_gpu(memory_->device()) : RL_HOST; }

  DeviceMemory* memory_;
  Rebuild rebuild_;
  /// For each of the engine's ports, its place among the node's. An output that nothing reads has none.
  std::vector<std::optional<size_t>> inputs_, outputs_;
  std::vector<rl_type> input_types_;
  std::mutex mutex_;
  std::list<Variant> variants_;
};

}  // namespace ridgeline::ort
