#include "onnx/converters.h"

#include <algorithm>

namespace ridgeline::importer {

Convert find_converter(std::string_view type) {
  for (const std::span<const Converter> family :
       {elementwise_converters(), constant_converters(), shape_converters(), matmul_converters(),
        spatial_converters(), norm_converters(), reduce_converters(), indexing_converters(),
        attention_converters(), quantise_converters()}) {
    const auto found = std::ranges::find(family, type, &Converter::type);
    if (found != family.end()) return found->convert;
  }
  return nullptr;
}

}  // namespace ridgeline::importer
