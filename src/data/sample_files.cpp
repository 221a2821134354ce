#include "data/sample_files.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>

#include "base/error.h"
#include "base/text.h"
#include "data/npy.h"
#include "data/npz.h"
#include "onnx/tensor_file.h"

namespace ridgeline {
namespace {

namespace fs = std::filesystem;
using Form = SampleFile::Form;
using Ports = std::vector<DeclaredPort>;
using Slots = std::vector<std::optional<FoundTensor>>;

std::vector<std::string> entries_of(const fs::path& folder, std::error_code& error) {
  std::vector<std::string> entries;
  for (fs::directory_iterator entry(folder, error); entry != fs::directory_iterator();
       entry.increment(error)) {
    entries.push_back(entry->path());
  }
  std::ranges::sort(entries);
  return entries;
}

std::vector<std::string> entries_of(const fs::path& folder) {
  std::error_code error;
  std::vector<std::string> entries = entries_of(folder, error);
  if (error) {
    throw UserError("cannot list the samples in '{}': {}. Give --data a folder of samples", folder.string(),
                    error.message());
  }
  return entries;
}

/// The I of a file called ROLE_I.pb.
std::optional<size_t> pb_index(const fs::path& file, std::string_view role) {
  const std::string name = file.filename(), prefix = fmt::format("{}_", role);
  if (!name.starts_with(prefix)) return std::nullopt;
  size_t index = 0;
  const auto [end, error] = std::from_chars(name.data() + prefix.size(), name.data() + name.size(), index);
  if (error != std::errc() || std::string_view(end) != ".pb") return std::nullopt;
  return index;
}

bool holds_inputs(const fs::path& folder) {
  std::error_code unreadable;
  return std::ranges::any_of(entries_of(folder, unreadable),
                             [](const fs::path& file) { return pb_index(file, "input").has_value(); });
}

/// Hidden files are never samples. That also keeps "." and ".." from being a stem.
std::optional<SampleFile> as_sample(const fs::path& path, size_t input_count) {
  const std::string name = path.filename();
  if (name.empty() || name.starts_with('.')) return std::nullopt;
  std::error_code unreadable;
  if (fs::is_directory(path, unreadable)) {
    if (name.starts_with("test_data_set_") || holds_inputs(path))
      return SampleFile{Form::pb_folder, path, name};
  } else if (path.extension() == ".npz") {
    return SampleFile{Form::npz, path, path.stem()};
  } else if (path.extension() == ".npy" && input_count == 1) {
    return SampleFile{Form::npy, path, path.stem()};
  }
  return std::nullopt;
}

/// `name` with each number led by its length, so that 9 sorts before 10.
std::string natural_key(std::string_view name) {
  constexpr std::string_view digits = "0123456789";
  std::string key;
  while (!name.empty()) {
    const size_t end = std::min(name.find_first_not_of(digits), name.size());
    if (end == 0) {
      key += name[0];
    } else {
      const size_t first = std::min(name.find_first_not_of('0'), end);
      key.append({'0', static_cast<char>(end - first)}).append(name.substr(first, end - first));
    }
    name.remove_prefix(std::max<size_t>(end, 1));
  }
  return key;
}

std::vector<std::string> port_names(const Ports& ports) {
  std::vector<std::string> names;
  for (const DeclaredPort& port : ports) names.push_back(port.name);
  return names;
}

void fill(std::optional<FoundTensor>& slot, FoundTensor found, const DeclaredPort& port) {
  if (slot) {
    throw UserError("'{}' and '{}' both give tensor '{}'. Remove or rename one", slot->origin, found.origin,
                    port.name);
  }
  slot = std::move(found);
}

/// What a sample calls each output's labels.
Ports label_ports(Ports outputs) {
  for (DeclaredPort& port : outputs) port.name += ":labels";
  return outputs;
}

Slots read_pb_files(const fs::path& folder, std::string_view role, const Ports& ports) {
  Slots slots(ports.size());
  for (const fs::path file : entries_of(folder)) {
    std::optional<size_t> index = pb_index(file, role);
    if (!index) continue;
    NamedTensor read = read_tensor_file(file);
    // A model may list one tensor as two outputs, so the port at the file's own index has first claim.
    if (*index >= ports.size() || ports[*index].name != read.name) {
      const auto named = std::ranges::find(ports, read.name, &DeclaredPort::name);
      if (named != ports.end()) index = named - ports.begin();
    }
    if (*index >= ports.size()) {
      throw UserError("'{}' is one {} too many: the model has {} ('{}'). Give samples for this model",
                      file.string(), role, ports.size(), fmt::join(port_names(ports), "', '"));
    }
    fill(slots[*index], {StoredArray::of(read.tensor), file}, ports[*index]);
  }
  return slots;
}

FoundTensors placed_by_name(const std::vector<std::pair<std::string, StoredArray>>& arrays,
                            const fs::path& path, const Ports& inputs, const Ports& outputs) {
  FoundTensors found{Slots(inputs.size()), Slots(outputs.size()), Slots(outputs.size())};
  const Ports labels = label_ports(outputs);
  for (const auto& [key, array] : arrays) {
    bool placed = false;
    const auto place = [&](const Ports& ports, Slots& slots) {
      for (size_t i = 0; i < ports.size(); ++i) {
        if (ports[i].name != key) continue;
        fill(slots[i], {array, path}, ports[i]);
        placed = true;
      }
    };
    place(inputs, found.inputs);
    place(outputs, found.outputs);
    if (!placed) place(labels, found.labels);
    if (!placed && key == "labels" && !labels.empty())
      fill(found.labels[0], {array, path}, labels[0]), placed = true;
    if (placed) continue;
    std::vector<std::string> names = port_names(inputs);
    for (const DeclaredPort& port : outputs) names.push_back(port.name);
    if (std::ranges::count(names, "labels") == 0) names.emplace_back("labels");
    throw UserError(
        "'{}' holds '{}', which is not an input or output of the model. Did you mean '{}'? Key each array by "
        "one of '{}'",
        path.string(), key, nearest_name(key, names), fmt::join(names, "', '"));
  }
  return found;
}

FoundTensors read_tensors(const SampleFile& file, const Ports& inputs, const Ports& outputs) {
  if (file.form == Form::memory) {
    std::vector<std::pair<std::string, StoredArray>> arrays;
    for (const auto& [name, tensor] : *file.held) arrays.emplace_back(name, StoredArray::of(tensor));
    return placed_by_name(arrays, file.path, inputs, outputs);
  }
  if (file.form == Form::pb_folder) {
    return {read_pb_files(file.path, "input", inputs), read_pb_files(file.path, "output", outputs),
            read_pb_files(file.path, "labels", label_ports(outputs))};
  }
  std::error_code unreadable;
  if (!fs::is_regular_file(file.path, unreadable)) {
    throw UserError("the sample '{}' is a broken link or is not a file. Replace or remove it", file.path);
  }
  if (file.form == Form::npz) return placed_by_name(open_npz(file.path), file.path, inputs, outputs);
  return {{FoundTensor{open_npy(file.path), file.path}}, Slots(outputs.size()), Slots(outputs.size())};
}

}  // namespace

std::vector<SampleFile> find_samples(const fs::path& path, size_t input_count) {
  std::error_code unreadable;
  const std::vector<std::string> entries =
      fs::is_regular_file(path, unreadable) ? std::vector{path.string()} : entries_of(path);
  std::vector<SampleFile> samples;
  samples.reserve(entries.size());
  for (const std::string& entry : entries) {
    if (std::optional<SampleFile> sample = as_sample(entry, input_count))
      samples.push_back(*std::move(sample));
  }
  std::ranges::sort(samples, {}, [](const SampleFile& sample) {
    return std::pair(natural_key(sample.name), std::tie(sample.name, sample.path));
  });
  if (const auto twin = std::ranges::adjacent_find(samples, {}, &SampleFile::name); twin != samples.end()) {
    throw UserError("'{}' and '{}' would both be the sample '{}'. Rename or remove one", twin->path,
                    std::next(twin)->path, twin->name);
  }
  if (!samples.empty()) return samples;
  if (holds_inputs(path)) return {{Form::pb_folder, path, fs::canonical(path).filename()}};
  throw UserError(
      "'{}' holds no samples. Give folders of test_data_set_K/input_I.pb, or one .npz a sample, keyed by "
      "tensor "
      "name; {}",
      path.string(),
      input_count == 1
          ? "a .npy a sample also serves"
          : fmt::format(".npy files serve only a model with one input, and this has {}", input_count));
}

std::vector<SampleFile> held_samples(std::vector<HeldSample> samples) {
  std::vector<SampleFile> files;
  for (HeldSample& sample : samples) {
    const std::string name = fmt::format("sample_{}", files.size());
    files.push_back({Form::memory, name, name, std::make_shared<const HeldSample>(std::move(sample))});
  }
  return files;
}

FoundTensors read_sample(const SampleFile& file, const Ports& inputs, const Ports& outputs) {
  FoundTensors found = read_tensors(file, inputs, outputs);
  std::vector<std::string> missing;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (found.inputs[i]) continue;
    missing.push_back(fmt::format("'{}'", inputs[i].name));
    if (file.form == Form::pb_folder) missing.back() += fmt::format(" (input_{}.pb)", i);
  }
  if (!missing.empty()) {
    throw UserError("the sample '{}' lacks input {}. Every sample needs all of the model's inputs", file.path,
                    fmt::join(missing, " and "));
  }
  return found;
}

}  // namespace ridgeline
