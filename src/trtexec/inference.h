#pragma once

#include <nlohmann/json_fwd.hpp>

#include "compiler/engines.h"
#include "trtexec/console.h"
#include "trtexec/queries.h"
#include "trtexec/tensors.h"

namespace ridgeline::trtexec {

/// An engine with the inputs that the flags give it. What it finds is shown, and added to `report`.
class Inference {
 public:
  Inference(const Flags& flags, const std::string& path, const api::DeviceOptions& device,
            const Console& console, nlohmann::json& report);

  /// Whether every output that has a reference is within the threshold, on every pair.
  bool check(const Accuracy& accuracy);
  /// Does what --dumpLayerInfo and --exportLayerInfo ask.
  void list_layers() const;
  /// Times it on the first pair's inputs, and shows or writes the times and outputs that the flags ask for.
  void time(const TimingFlags& timing);

 private:
  std::vector<Tensor> inputs(const Pair& pair) const;
  void summarise(const Queries& queries, const TimingFlags& timing) const;
  void profile(const std::vector<Tensor>& tensors) const;
  void show_outputs(const std::vector<Tensor>& tensors);

  const Flags& flags_;
  const Console& console_;
  nlohmann::json& report_;
  std::shared_ptr<Engine> engine_;
  Context context_{engine_};
  /// One for each stream.
  std::vector<std::shared_ptr<Engine>> engines_;
  InputShapes shapes_;
  std::vector<Pair> pairs_;
};

}  // namespace ridgeline::trtexec
