#include "compiler/run_samples.h"

#include <fmt/format.h>

#include "base/device_json.h"
#include "base/error.h"
#include "base/stored_json.h"
#include "compiler/call.h"
#include "compiler/engines.h"
#include "compiler/output_folder.h"
#include "data/samples.h"
#include "measure/judge.h"

namespace ridgeline::compiler {
namespace {

/// Reads every sample, so that a bad one stops the command before anything is written.
void check_samples(const Engine& engine, const Samples& samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::string& name = samples.name(i);
    if (name.empty() || name == "." || name == ".." || name == OutputFolder::index_file) {
      throw UserError("a sample named '{}' cannot have a folder of that name. Rename its file", name);
    }
    checked_shapes(engine, samples, i);
  }
}

}  // namespace

nlohmann::json run_samples(const Path& path, const RunOptions& options) {
  Call call(options);
  if (options.out.empty()) throw UserError("give --out DIR: where to write the outputs");
  Context context(open_engine(path, options.device, options.threads));
  const std::vector<api::Port>& ports = context.engine().outputs();
  Judge judge(samples_for(context.engine(), options.data));
  const Samples& samples = judge.samples();
  check_samples(context.engine(), samples);

  OutputFolder folder(options.out);
  std::vector<std::optional<LossMeter>> meters(ports.size());
  std::vector<std::string> sample_names, output_names;
  Judged last;
  for (size_t index = 0; index < samples.size(); ++index) {
    call.step(fmt::format("running sample {}/{}", index + 1, samples.size()));
    last = judge.run(context, index);
    folder.add(sample_names.emplace_back(samples.name(index)), last.outputs);
    for (size_t i = 0; i < ports.size(); ++i) {
      if (!last.references[i]) continue;
      if (!meters[i]) meters[i].emplace(Metric::rel_l2);
      meters[i]->add(last.outputs[i], *last.references[i]);
    }
  }

  nlohmann::json outputs = nlohmann::json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    outputs.push_back({{"file", OutputFolder::file_of(i)},
                       {"name", output_names.emplace_back(ports[i].name)},
                       {"type", name_of(last.outputs[i].type())},
                       {"shape", last.outputs[i].shape()}});
    if (meters[i]) outputs.back()["rel_l2"] = stored::real(meters[i]->loss());
  }
  folder.commit(output_names);
  return {{"out", options.out.string()},
          {"device", device_to_json(context.engine().device().info())},
          {"samples", sample_names},
          {"outputs", outputs}};
}

}  // namespace ridgeline::compiler
