#pragma once

#include <filesystem>

#include "ort/partition.h"

namespace ridgeline::ort {

/// Writes a part of `graph` as an ONNX model of its own, with its weights in a file beside it.
void write_part(const Part& part, Ort::ConstGraph graph, const std::filesystem::path& path);

/// Changes the shapes that such a model declares for some of its inputs.
void declare_shapes(const std::filesystem::path& path, const Shapes& shapes);

}  // namespace ridgeline::ort
