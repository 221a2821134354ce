#pragma once

#include <span>
#include <string_view>

#include "ir/graph.h"

namespace ridgeline::importer {

class Call;

/// Emits the IR for one node and returns its first output. Any others go through Call::set_output.
using Convert = ValueId (*)(Call&);

struct Converter {
  /// The ONNX operator.
  std::string_view type;
  Convert convert;
};

/// Null if the operator is not supported.
Convert find_converter(std::string_view type);

/// The table of each family, from convert_FAMILY.cpp.
std::span<const Converter> attention_converters();
std::span<const Converter> constant_converters();
std::span<const Converter> control_converters();
std::span<const Converter> elementwise_converters();
std::span<const Converter> fused_converters();
std::span<const Converter> fused_attention_converters();
std::span<const Converter> indexing_converters();
std::span<const Converter> matmul_converters();
std::span<const Converter> norm_converters();
std::span<const Converter> packed_converters();
std::span<const Converter> quantise_converters();
std::span<const Converter> random_converters();
std::span<const Converter> recurrent_converters();
std::span<const Converter> reduce_converters();
std::span<const Converter> resize_converters();
std::span<const Converter> sampling_converters();
std::span<const Converter> selection_converters();
std::span<const Converter> sequence_converters();
std::span<const Converter> shape_converters();
std::span<const Converter> signal_converters();
std::span<const Converter> spatial_converters();

/// Refuses indices that are known at build time and out of range. Kernels report the others as they run.
void check_known_indices(Call& c, ValueId indices, const Size& size);

}  // namespace ridgeline::importer
