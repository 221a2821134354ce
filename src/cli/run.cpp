#include <fmt/format.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>

#include "accuracy/metric.h"
#include "base/error.h"
#include "cli/open_engine.h"
#include "cli/output_folder.h"
#include "runtime/devices.h"

namespace ridgeline::cli {
namespace {

using nlohmann::json;

/// A flexible engine learns an output's rank only by running, so its reference may still lack the batch axis,
/// or have that of a stack.
Tensor aligned(const Tensor& reference, const Shape& shape) {
  const auto is_one = [](int64_t size) { return size == 1; };
  const bool alike = std::ranges::equal(std::views::drop_while(reference.shape(), is_one),
                                        std::views::drop_while(shape, is_one));
  return alike ? reference.reshaped(shape) : reference;
}

/// Reads every sample, so that a bad one stops the command before anything is written.
void check_samples(const OpenEngine& engine, const Samples& samples) {
  for (size_t i = 0; i < samples.size(); ++i) {
    const std::string& name = samples.name(i);
    if (name.empty() || name == "." || name == ".." || name == OutputFolder::index_file) {
      throw UserError("a sample named '{}' cannot have a folder of that name. Rename its file", name);
    }
    engine.load(samples, i);
  }
}

class Run : public Command {
 public:
  void declare(Parser& parser) override {
    flags_.declare(parser);
    parser.add("--data", data_, "DIR", "The samples").required();
    parser.add("--out", out_, "DIR", "Gets SAMPLE/output_I.npy, and outputs.json with their names")
        .required();
  }

  Exit run(const Output& output) override {
    OpenEngine engine(flags_);
    const std::vector<DeclaredPort>& ports = engine.outputs();
    const Samples samples = engine.samples(data_);
    check_samples(engine, samples);
    OutputFolder folder(out_);

    std::vector<std::optional<LossMeter>> meters(ports.size());
    std::vector<Tensor> outputs;
    for (size_t s = 0; s < samples.size(); ++s) {
      const Sample sample = samples.load(s);
      try {
        outputs = engine.infer(sample.inputs);
      } catch (const UserError& error) {
        throw UserError("sample '{}': {}", samples.name(s), error.what());
      }
      folder.add(samples.name(s), outputs);
      for (size_t i = 0; i < outputs.size(); ++i) {
        if (!sample.outputs[i]) continue;
        if (!meters[i]) meters[i].emplace(Metric::rel_l2);
        meters[i]->add(outputs[i], aligned(*sample.outputs[i], outputs[i].shape()));
      }
    }

    std::vector<std::string> names;
    for (const DeclaredPort& port : ports) names.push_back(port.name);
    folder.commit(names);
    report(engine, outputs, samples, meters, output);
    return Exit::done;
  }

 private:
  /// Shapes are those of the `last` sample.
  void report(const OpenEngine& engine, const std::vector<Tensor>& last, const Samples& samples,
              const std::vector<std::optional<LossMeter>>& meters, const Output& output) const {
    json outputs = json::array();
    std::vector<std::vector<std::string>> rows;
    for (size_t i = 0; i < meters.size(); ++i) {
      const DeclaredPort& port = engine.outputs()[i];
      const TensorType value{last[i].type(), last[i].shape()};
      outputs.push_back({{"file", OutputFolder::file_of(i)},
                         {"name", port.name},
                         {"type", name_of(value.type)},
                         {"shape", value.shape}});
      rows.push_back(
          {OutputFolder::file_of(i), port.name, std::string(name_of(value.type)), shape_text(value.shape)});
      if (!meters[i]) continue;
      const double loss = meters[i]->loss();
      outputs.back()["rel_l2"] = std::isinf(loss) ? json("inf") : json(loss);
      rows.back().push_back(fmt::format("rel-l2 {:.3g} against the samples' own", loss));
    }
    const DeviceInfo& device = engine.device();
    if (output.json) {
      json names = json::array();
      for (size_t i = 0; i < samples.size(); ++i) names.push_back(samples.name(i));
      Output::document(
          {{"out", out_}, {"device", device_to_json(device)}, {"samples", names}, {"outputs", outputs}});
    } else {
      Output::line(fmt::format("Ran {} sample{} on {} into {}", samples.size(),
                               samples.size() == 1 ? "" : "s", device_text(device), out_));
      Output::table(rows);
    }
  }

  EngineFlags flags_;
  std::string data_;
  std::string out_;
};

const bool registered = register_command<Run>("run", "Run an engine on samples and write its outputs");

}  // namespace
}  // namespace ridgeline::cli
