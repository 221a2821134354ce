#pragma once

#include "backends/cuda/cudnn/operation_graph.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {

/// A layer as cuDNN operations.
struct CudnnLayer {
  OperationGraph graph;
  Packings packings;
  /// What a generated kernel must still do.
  Epilogue rest;
};

/// Why cuDNN is not asked for this convolution, or "". With `fused` it would do the whole epilogue.
std::string_view convolution_obstacle(const Problem& problem, bool fused);
CudnnLayer convolution_layer(const Problem& problem, bool fused);

std::string_view attention_obstacle(const Problem& problem);
CudnnLayer attention_layer(const Problem& problem);

}  // namespace ridgeline::cuda
