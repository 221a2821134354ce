#include "compiler/model_inputs.h"

#include <fmt/format.h>

#include "base/error.h"
#include "base/size_limits.h"
#include "compiler/option_values.h"

namespace ridgeline::compiler {

std::shared_ptr<const OnnxModel> open_model(const Model& model) {
  return model.bytes ? std::make_shared<const OnnxModel>(*model.bytes)
                     : std::make_shared<const OnnxModel>(model.path);
}

Samples samples_for(const Path& data, const std::vector<api::NamedTensors>& held,
                    const std::vector<DeclaredPort>& inputs, std::vector<DeclaredPort> outputs) {
  if (data.empty() && held.empty()) throw UserError("give --data DIR: the samples");
  if (held.empty()) return {data, inputs, std::move(outputs)};
  if (!data.empty())
    throw UserError("there are samples in memory, and --data names others. Give one of them");
  std::vector<HeldSample> samples(held.size());
  for (size_t i = 0; i < held.size(); ++i) {
    for (const auto& [name, view] : held[i]) {
      check_size(view.shape, fmt::format("tensor '{}' of sample {}", name, i));
      if (view.gpu != api::host || (view.data == nullptr && view.count() != 0))
        throw UserError("tensor '{}' of sample {} is not in the host's memory", name, i);
      samples[i][name] = tensor_of(view);
    }
  }
  return {held_samples(std::move(samples)), inputs, std::move(outputs)};
}

std::optional<Samples> samples_for(const OnnxModel& onnx, const ModelOptions& options) {
  if (!has_samples(options)) return std::nullopt;
  // With its batch fixed by --shape, an input that has more rows is a stack of samples.
  std::vector<DeclaredPort> inputs = onnx.inputs();
  const InputShapes& given = options.shapes;
  for (DeclaredPort& input : inputs) {
    const auto found = given.find(input.name);
    if (found == given.end() || input.shape.empty() || !input.admits(found->second)) continue;
    for (DeclaredPort& other : inputs) {
      const bool shares =
          !other.symbols.empty() && !other.symbols[0].empty() && other.symbols[0] == input.symbols[0];
      if (&other == &input || (shares && !given.contains(other.name))) other.shape[0] = found->second[0];
    }
  }
  std::vector<DeclaredPort> outputs = onnx.outputs();
  // Exporters declare the sizes that their example happened to give.
  for (DeclaredPort& output : outputs) output.has_rank = false;
  return samples_for(options.data, options.samples, inputs, outputs);
}

Samples samples_for(const Graph& graph, const ModelOptions& options) {
  return samples_for(options.data, options.samples, declared_ports(graph, graph.inputs),
                     declared_ports(graph, graph.outputs));
}

Fitter::Source fitting_source(const Samples& samples, Call& call) {
  return {samples.size(), [&samples](size_t index) { return samples.load(index).inputs; },
          std::bind_front(&Call::step, &call)};
}

BuilderOptions builder_options(const ModelOptions& options) {
  BuilderOptions result{
      {.deterministic = options.deterministic}, options.timing_cache, options.threads, options.database};
  if (!options.workspace.empty()) result.constraints.workspace = parse_size(options.workspace, "--workspace");
  if (options.max_trips) result.constraints.trips = *options.max_trips;
  result.constraints.guard = !options.no_guard;
  return result;
}

}  // namespace ridgeline::compiler
