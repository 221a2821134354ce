#include "data/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include "base/error.h"
#include "base/log.h"
#include "data/random_inputs.h"
#include "data/sample_files.h"

namespace ridgeline {
namespace {

/// The first element that `converted` does not hold: an integer that changed, or a float that overflowed.
std::optional<int64_t> first_misfit(const Tensor& given, const Tensor& converted) {
  const std::vector<double> before = given.reals(), after = converted.reals();
  for (size_t i = 0; i < before.size(); ++i) {
    // An integer that wraps moves by far more than a double's rounding.
    if (is_float(given.type()) ? std::isinf(before[i]) != std::isinf(after[i]) : before[i] != after[i])
      return i;
  }
  return std::nullopt;
}

/// Reads the samples of one folder, and fits them to the model's ports.
class FolderReader {
 public:
  FolderReader(std::vector<DeclaredPort> inputs, std::vector<DeclaredPort> outputs)
      : inputs_(std::move(inputs)), outputs_(std::move(outputs)) {}

  Sample read(const SampleFile& file) {
    const FoundTensors found = read_sample(file, inputs_, outputs_);
    Sample sample;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      sample.inputs.push_back(fitted(*found.inputs[i], inputs_[i], "input"));
      sample.input_files.push_back(found.inputs[i]->origin);
    }
    sample.outputs.resize(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (found.outputs[i]) sample.outputs[i] = fitted(*found.outputs[i], outputs_[i], "output");
      sample.output_files.push_back(found.outputs[i] ? found.outputs[i]->origin : "");
    }
    return sample;
  }

 private:
  Tensor fitted(const FoundTensor& found, const DeclaredPort& port, std::string_view role) {
    const Tensor& given = found.tensor;
    const std::string what = fmt::format("{} '{}' in '{}'", role, port.name, found.origin);
    if (!port.admits(given.shape())) {
      throw UserError("{} has shape {}, but {} is expected. Give samples of that shape, or build for theirs",
                      what, shape_text(given.shape()), port.shape_text());
    }
    if (given.type() == port.type) return given;
    if (is_float(given.type()) != is_float(port.type)) {
      throw UserError("{0} is {1}, but the model has it as {2}. Save it as {2}", what, name_of(given.type()),
                      name_of(port.type));
    }
    Tensor converted = given.converted(port.type);
    if (const std::optional<int64_t> place = first_misfit(given, converted)) {
      throw UserError("{} holds {}, which does not fit the model's type, {}. Check the sample", what,
                      given.real_at(*place), name_of(port.type));
    }
    const std::scoped_lock lock(mutex_);
    if (noted_.insert(port.name).second) {
      log::note(fmt::format("{} is {}; converting it to the model's {}", what, name_of(given.type()),
                            name_of(port.type)));
    }
    return converted;
  }

  std::vector<DeclaredPort> inputs_, outputs_;
  std::mutex mutex_;
  /// The ports whose conversion the user has been told of.
  std::set<std::string> noted_;
};

}  // namespace

struct Samples::State {
  std::vector<std::string> input_names;
  std::vector<std::string> names;
  std::function<Sample(size_t)> load;
};

Samples::Samples(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Samples::Samples(const std::filesystem::path& folder, std::vector<DeclaredPort> inputs,
                 std::vector<DeclaredPort> outputs) {
  const std::vector<SampleFile> files = find_samples(folder, inputs.size());
  auto state = std::make_shared<State>();
  for (const DeclaredPort& input : inputs) state->input_names.push_back(input.name);
  for (const SampleFile& file : files) state->names.push_back(file.name);
  state->load = [files, reader = std::make_shared<FolderReader>(std::move(inputs), std::move(outputs))](
                    size_t index) { return reader->read(files.at(index)); };
  state_ = std::move(state);
}

Samples Samples::random(const Graph& graph, size_t count, uint64_t seed) {
  auto state = std::make_shared<State>();
  for (const Port& input : graph.inputs) state->input_names.push_back(input.name);
  for (size_t i = 0; i < count; ++i) state->names.push_back(fmt::format("random_{}", i));
  state->load = [inputs = plan_random_inputs(graph), outputs = graph.outputs.size(), seed](size_t index) {
    return Sample{draw_inputs(inputs, seed, index), std::vector<std::optional<Tensor>>(outputs)};
  };
  return Samples(std::move(state));
}

size_t Samples::size() const { return state_->names.size(); }
const std::string& Samples::name(size_t index) const { return state_->names.at(index); }
Sample Samples::load(size_t index) const { return state_->load(index); }

InputShapes Samples::shapes() const {
  const Sample first = load(0);
  InputShapes shapes;
  for (size_t i = 0; i < first.inputs.size(); ++i) shapes[state_->input_names[i]] = first.inputs[i].shape();
  return shapes;
}

Hash Samples::hash() const {
  Hash hash;
  for (size_t i = 0; i < size(); ++i) {
    const Sample sample = load(i);
    for (const Tensor& input : sample.inputs) hash = combine(hash, Constant(input).id());
    for (const std::optional<Tensor>& output : sample.outputs) {
      hash = combine(hash, output ? Constant(*output).id() : Hash());
    }
  }
  return hash;
}

std::vector<DeclaredPort> declared_ports(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<DeclaredPort> declared;
  for (const Port& port : ports) {
    const Value& value = graph[port.value];
    declared.push_back({port.name, value.type, value.shape, std::vector<std::string>(value.shape.size())});
  }
  return declared;
}

}  // namespace ridgeline
