#pragma once

#include <map>

#include "measure/metric.h"
#include "onnx/import.h"
#include "trtexec/flags.h"

// trtexec's ways to give tensors' shapes and values. Every mistake is a UserError.

namespace ridgeline::trtexec {

using Ports = std::vector<DeclaredPort>;

/// A shape for each input. A size that `flag` leaves open follows from a symbol that it settles, else from
/// `usual`, and is else 1, with a warning.
InputShapes shapes_from(const Flags& flags, std::string_view flag, const Ports& inputs,
                        const InputShapes& usual = {});

/// Refuses an --inputIOFormats or --outputIOFormats that is not how the ports are.
void check_formats(const Flags& flags, const Ports& inputs, const Ports& outputs);

/// One --loadInputs with its --loadRefOutputs: the raw file of each tensor that they name.
struct Pair {
  std::map<std::string, std::string> inputs, references;
};
/// At least one, which may be empty. All have references for the same outputs.
std::vector<Pair> pairs_from(const Flags& flags, const Ports& inputs, const Ports& outputs);
/// All the files that they name.
std::vector<std::string> files_of(const std::vector<Pair>& pairs);

/// The file holds the elements of tensor `name` and nothing else, in row-major order.
Tensor read_raw(const std::string& path, const std::string& name, DType type, const Shape& shape);
/// In the model's order. `random` is called if the pair lacks any.
std::vector<Tensor> inputs_of(const Pair& pair, const Ports& inputs, const InputShapes& shapes,
                              const std::function<std::vector<Tensor>()>& random);

/// --accuracyAlgorithm, --atol, --rtol and --accuracyThreshold.
struct Accuracy {
  explicit Accuracy(const Flags& flags);

  Metric metric = Metric::l0;
  Closeness closeness;
  std::optional<double> threshold;
};

}  // namespace ridgeline::trtexec
