#pragma once

#include <optional>

#include "data/stored_array.h"
#include "onnx/import.h"

namespace ridgeline {

/// A sample on disk.
struct SampleFile {
  enum class Form : uint8_t { pb_folder, npz, npy };
  Form form = Form::pb_folder;
  /// Text, since a std::filesystem::path stores each component again and there may be millions.
  std::string path;
  /// Safe as one component of a path.
  std::string name;
};

/// The samples at `path`, at least one, with numbers in their names ordered by value.
std::vector<SampleFile> find_samples(const std::filesystem::path& path, size_t input_count);

struct FoundTensor {
  StoredArray array;
  /// The file that holds it.
  std::string origin;
};

/// An entry for each port.
struct FoundTensors {
  std::vector<std::optional<FoundTensor>> inputs, outputs;
};

/// Opens a sample and gives each tensor to its port. Every input has one, of a type and shape not yet
/// checked.
FoundTensors read_sample(const SampleFile& file, const std::vector<DeclaredPort>& inputs,
                         const std::vector<DeclaredPort>& outputs);

}  // namespace ridgeline
