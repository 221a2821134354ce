#include "data/samples.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <mutex>
#include <set>

#include <numeric>
#include "base/error.h"
#include "base/log.h"
#include "data/random_inputs.h"
#include "data/stacks.h"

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

Tensor labels_of(const FoundTensor& found) {
  const Tensor labels = found.array.whole();
  if (!is_float(labels.type())) return labels.converted(DType::i64);
  throw UserError("the labels in '{}' are {}. Save them as integers, each the index of a class", found.origin,
                  name_of(labels.type()));
}

/// Reads samples, and fits them to the model's ports.
class SampleReader {
 public:
  /// Only if the first file is a stack are the others read now, to count what they hold.
  SampleReader(std::vector<SampleFile> files, std::vector<DeclaredPort> inputs,
               std::vector<DeclaredPort> outputs)
      : inputs_(std::move(inputs)), outputs_(std::move(outputs)), files_(std::move(files)) {
    bool stacks = true;
    for (const SampleFile& file : files_) {
      const std::optional<int64_t> count =
          stacks ? stacked_count(read_sample(file, inputs_, outputs_), inputs_) : std::nullopt;
      if (entries_.empty()) stacks = count.has_value();
      if (entries_.empty() && count)
        log::note(fmt::format("'{}' is read as a stack of {} samples", file.path, *count));
      if (!count) entries_.push_back({&file});
      for (int64_t i = 0; i < count.value_or(0); ++i) entries_.push_back({&file, i, *count});
    }
    std::set<std::string> names;
    for (size_t i = 0; stacks && i < size(); ++i) {
      if (names.insert(name(i)).second) continue;
      throw UserError("two samples would be called '{}'. Rename '{}'", name(i), entries_[i].file->path);
    }
  }

  size_t size() const { return entries_.size(); }
  std::string name(size_t index) const {
    const Entry& entry = entries_.at(index);
    return entry.count == 0 ? entry.file->name : fmt::format("{}_{}", entry.file->name, entry.index);
  }

  Sample read(size_t index) {
    const FoundTensors found = tensors_of(entries_.at(index));
    Sample sample;
    for (size_t i = 0; i < inputs_.size(); ++i) {
      sample.inputs.push_back(fitted(*found.inputs[i], inputs_[i], "input"));
      sample.input_files.push_back(found.inputs[i]->origin);
    }
    sample.outputs.resize(outputs_.size());
    for (size_t i = 0; i < outputs_.size(); ++i) {
      if (found.outputs[i]) sample.outputs[i] = fitted(*found.outputs[i], outputs_[i], "output");
      sample.output_files.push_back(found.outputs[i] ? found.outputs[i]->origin : "");
      sample.labels.push_back(found.labels[i] ? std::optional(labels_of(*found.labels[i])) : std::nullopt);
    }
    return sample;
  }

 private:
  struct Entry {
    const SampleFile* file;
    /// Its place in a stack of `count`, if that is not 0.
    int64_t index = 0, count = 0;
  };

  FoundTensors tensors_of(const Entry& entry) {
    if (entry.count == 0) return read_sample(*entry.file, inputs_, outputs_);
    const std::scoped_lock lock(mutex_);
    if (stack_path_ != entry.file->path) stack_ = read_sample(*entry.file, inputs_, outputs_);
    stack_path_ = entry.file->path;
    return unstacked(stack_, inputs_, outputs_, entry.index, entry.count);
  }

  /// The user is told once for each port and topic.
  void note(const DeclaredPort& port, std::string_view topic, const std::string& text) {
    const std::scoped_lock lock(mutex_);
    if (noted_.emplace(port.name, topic).second) log::note(text);
  }

  Tensor fitted(const FoundTensor& found, const DeclaredPort& port, std::string_view role) {
    Tensor given = found.array.whole();
    const std::string what = fmt::format("{} '{}' in '{}'", role, port.name, found.origin);
    Shape batched = given.shape();
    batched.insert(batched.begin(), 1);
    if (port.has_rank && port.admits(batched)) {
      note(port, "batch", fmt::format("{} has no batch axis; adding one of size 1", what));
      given = given.reshaped(batched);
    }
    if (!port.admits(given.shape())) {
      throw UserError("{} has shape {}, but {} is expected. Give samples of that shape, or build for theirs",
                      what, shape_text(given.shape()), port.shape_text());
    }
    if (given.type() == port.type || !port.has_type) return given;
    if (is_float(given.type()) != is_float(port.type)) {
      throw UserError("{0} is {1}, but the model has it as {2}. Save it as {2}", what, name_of(given.type()),
                      name_of(port.type));
    }
    Tensor converted = given.converted(port.type);
    if (const std::optional<int64_t> place = first_misfit(given, converted)) {
      throw UserError("{} holds {}, which does not fit the model's type, {}. Check the sample", what,
                      given.real_at(*place), name_of(port.type));
    }
    note(port, "type",
         fmt::format("{} is {}; converting it to the model's {}", what, name_of(given.type()),
                     name_of(port.type)));
    return converted;
  }

  std::vector<DeclaredPort> inputs_, outputs_;
  std::vector<SampleFile> files_;
  std::vector<Entry> entries_;
  std::mutex mutex_;
  std::set<std::pair<std::string, std::string_view>> noted_;
  /// The stack that was read last.
  std::string stack_path_;
  FoundTensors stack_;
};

}  // namespace

struct Samples::State {
  std::vector<std::string> input_names;
  std::vector<std::string> names;
  std::function<Sample(size_t)> load;
  mutable std::mutex mutex;
  mutable std::map<size_t, InputShapes> shapes;
};

Samples::Samples(std::shared_ptr<const State> state) : state_(std::move(state)) {}

Samples::Samples(const std::filesystem::path& folder, const std::vector<DeclaredPort>& inputs,
                 std::vector<DeclaredPort> outputs)
    : Samples(find_samples(folder, inputs.size()), inputs, std::move(outputs)) {}

Samples::Samples(std::vector<SampleFile> files, std::vector<DeclaredPort> inputs,
                 std::vector<DeclaredPort> outputs) {
  auto state = std::make_shared<State>();
  for (const DeclaredPort& input : inputs) state->input_names.push_back(input.name);
  const auto reader = std::make_shared<SampleReader>(std::move(files), std::move(inputs), std::move(outputs));
  state->names.reserve(reader->size());
  for (size_t i = 0; i < reader->size(); ++i) state->names.push_back(reader->name(i));
  state->load = [reader](size_t index) { return reader->read(index); };
  state_ = std::move(state);
}

Samples Samples::random(const Graph& graph, size_t count, uint64_t seed, const InputShapes& shapes) {
  auto state = std::make_shared<State>();
  for (const Port& input : graph.inputs) state->input_names.push_back(input.name);
  for (size_t i = 0; i < count; ++i) state->names.push_back(fmt::format("random_{}", i));
  state->load = [inputs = plan_random_inputs(graph, shapes), outputs = graph.outputs.size(),
                 seed](size_t index) {
    return Sample{draw_inputs(inputs, seed, index), std::vector<std::optional<Tensor>>(outputs)};
  };
  return Samples(std::move(state));
}

Samples Samples::only(const std::vector<size_t>& indices) const {
  auto state = std::make_shared<State>();
  state->input_names = state_->input_names;
  for (const size_t index : indices) state->names.push_back(name(index));
  state->load = [all = state_, indices](size_t index) { return all->load(indices.at(index)); };
  return Samples(std::move(state));
}

size_t Samples::size() const { return state_->names.size(); }
const std::string& Samples::name(size_t index) const { return state_->names.at(index); }
Sample Samples::load(size_t index) const { return state_->load(index); }

InputShapes Samples::shapes(size_t index) const {
  const std::scoped_lock lock(state_->mutex);
  if (const auto found = state_->shapes.find(index); found != state_->shapes.end()) return found->second;
  const Sample sample = load(index);
  InputShapes& shapes = state_->shapes[index];
  for (size_t i = 0; i < sample.inputs.size(); ++i) shapes[state_->input_names[i]] = sample.inputs[i].shape();
  return shapes;
}

std::vector<size_t> Samples::by_size() const {
  Shape elements(size());
  for (size_t index = 0; index < size(); ++index) {
    for (const auto& [name, shape] : shapes(index)) elements[index] += element_count(shape);
  }
  std::vector<size_t> order(size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return elements[index]; });
  return order;
}

bool Samples::has_labels(size_t output) const {
  for (size_t i = 0; i < size(); ++i) {
    const Sample sample = load(i);
    if (output >= sample.labels.size() || !sample.labels[output]) continue;
    if (std::ranges::any_of(sample.labels[output]->elements<int64_t>(),
                            [](int64_t label) { return label >= 0; }))
      return true;
  }
  return false;
}

Hash Samples::hash() const {
  Hash hash;
  for (size_t i = 0; i < size(); ++i) {
    const Sample sample = load(i);
    for (const Tensor& input : sample.inputs) hash = combine(hash, Constant(input).id());
    for (const std::optional<Tensor>& output : sample.outputs) {
      hash = combine(hash, output ? Constant(*output).id() : Hash());
    }
    for (size_t output = 0; output < sample.labels.size(); ++output) {
      if (sample.labels[output])
        hash = combine(combine(hash, {0, output}), Constant(*sample.labels[output]).id());
    }
  }
  return hash;
}

std::vector<DeclaredPort> declared_ports(const Graph& graph, const std::vector<Port>& ports) {
  std::vector<DeclaredPort> declared;
  for (const Port& port : ports) {
    const Value& value = graph[port.value];
    DeclaredPort& one = declared.emplace_back(port.name, value.type, Shape(), port.dimensions);
    for (const Size& size : value.shape) one.shape.push_back(size.is_fixed() ? int64_t{size} : -1);
    one.symbols.resize(one.shape.size());
  }
  return declared;
}

}  // namespace ridgeline
