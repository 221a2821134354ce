#pragma once

#include <optional>

#include "data/stored_array.h"
#include "onnx/import.h"

namespace ridgeline {

/// A sample in memory: its inputs, and any reference outputs and labels, by name.
using HeldSample = std::map<std::string, Tensor>;

/// Where a sample lies.
struct SampleFile {
  enum class Form : uint8_t { pb_folder, npz, npy, memory };
  Form form = Form::pb_folder;
  /// Text, since a std::filesystem::path stores each component again and there may be millions.
  std::string path;
  /// Safe as one component of a path.
  std::string name;
  std::shared_ptr<const HeldSample> held;
};

/// The samples at `path`, at least one, with numbers in their names ordered by value.
std::vector<SampleFile> find_samples(const std::filesystem::path& path, size_t input_count);

/// They are called sample_0, sample_1 and so on.
std::vector<SampleFile> held_samples(std::vector<HeldSample> samples);

struct FoundTensor {
  StoredArray array;
  /// The file that holds it.
  std::string origin;
};

/// An entry for each port. Labels belong to outputs.
struct FoundTensors {
  std::vector<std::optional<FoundTensor>> inputs, outputs, labels;
};

/// Opens a sample and gives each tensor to its port. Every input has one, of a type and shape not yet
/// checked.
FoundTensors read_sample(const SampleFile& file, const std::vector<DeclaredPort>& inputs,
                         const std::vector<DeclaredPort>& outputs);

}  // namespace ridgeline
