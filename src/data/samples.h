#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "data/sample_files.h"
#include "onnx/import.h"

namespace ridgeline {

struct Sample {
  /// In the model's order and types.
  std::vector<Tensor> inputs;
  /// The reference outputs that came with it: an entry for each of the model's outputs.
  std::vector<std::optional<Tensor>> outputs;
  /// The file that holds each of those tensors. Random samples have none.
  std::vector<std::string> input_files, output_files;
  /// For each output, the right classes as i64, if the sample has them. Random samples have no entries.
  std::vector<std::optional<Tensor>> labels;
};

/// The samples in a `--data` folder or in memory, read one at a time. All that is wrong with them is a
/// UserError that names the file and the tensor.
class Samples {
 public:
  /// Finds the samples, of which there must be at least one.
  Samples(const std::filesystem::path& folder, const std::vector<DeclaredPort>& inputs,
          std::vector<DeclaredPort> outputs);
  /// Those that have been found, or are in memory.
  Samples(std::vector<SampleFile> files, std::vector<DeclaredPort> inputs, std::vector<DeclaredPort> outputs);
  /// Seeded random inputs for `graph`. Open sizes are typical unless `shapes` gives them. Integers are kept
  /// within what they index.
  static Samples random(const Graph& graph, size_t count, uint64_t seed, const InputShapes& shapes = {});

  /// Those of these indices.
  Samples only(const std::vector<size_t>& indices) const;

  size_t size() const;
  /// The sample's folder name or file stem, unique among them.
  const std::string& name(size_t index) const;
  /// Checked against the ports' types and fixed sizes.
  Sample load(size_t index) const;
  /// Of its inputs. Each sample is read for them only once.
  InputShapes shapes(size_t index = 0) const;
  /// Their indices, from the one whose inputs have the fewest elements to the one with the most.
  std::vector<size_t> by_size() const;
  /// Whether any has a label for that output.
  bool has_labels(size_t output) const;
  /// Of all their tensors.
  Hash hash() const;

 private:
  struct State;
  explicit Samples(std::shared_ptr<const State> state);
  std::shared_ptr<const State> state_;
};

/// A graph's ports, with -1 for each open size.
std::vector<DeclaredPort> declared_ports(const Graph& graph, const std::vector<Port>& ports);

}  // namespace ridgeline
