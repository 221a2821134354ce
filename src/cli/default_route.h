#pragma once

#include "cli/open_engine.h"

namespace ridgeline::cli {

/// The model that `plan` was made from: at `given`, or if that is "", where the study beside `engine` says,
/// or among the .onnx files beside `engine` or in `data`. Null if it is at none of these. Another model at
/// `given` is a UserError.
std::shared_ptr<const OnnxModel> find_model(const Plan& plan, const std::string& given,
                                            const std::filesystem::path& engine,
                                            const std::filesystem::path& data);

/// An engine's model under the default route: the reference for the outputs that a sample lacks.
class DefaultRoute {
 public:
  /// It refers to `engine`.
  DefaultRoute(std::shared_ptr<const OnnxModel> model, const OpenEngine& engine, int threads);

  std::vector<Tensor> infer(const std::vector<Tensor>& inputs);

 private:
  std::shared_ptr<const OnnxModel> model_;
  const OpenEngine& engine_;
  std::shared_ptr<Runtime> runtime_;
  /// For the last inputs' shapes.
  std::optional<Context> context_;
  /// Instead, for a model that depends on its inputs' values.
  std::optional<FlexibleEngine> stages_;
};

}  // namespace ridgeline::cli
