#include "onnx/converters.h"

#include <unordered_map>

namespace ridgeline::importer {

Convert find_converter(std::string_view type) {
  static const auto all = [] {
    std::unordered_map<std::string_view, Convert> map;
    for (const std::span<const Converter> family :
         {attention_converters(),   constant_converters(),  control_converters(),
          elementwise_converters(), fused_converters(),     fused_attention_converters(),
          selection_converters(),   random_converters(),    indexing_converters(),
          matmul_converters(),      norm_converters(),      packed_converters(),
          quantise_converters(),    recurrent_converters(), reduce_converters(),
          resize_converters(),      sampling_converters(),  sequence_converters(),
          shape_converters(),       signal_converters(),    spatial_converters()}) {
      for (const Converter& converter : family) map[converter.type] = converter.convert;
    }
    return map;
  }();
  const auto found = all.find(type);
  return found != all.end() ? found->second : nullptr;
}

}  // namespace ridgeline::importer
