#include "backends/cuda/jit/source.h"

namespace ridgeline::cuda {

std::string_view kernel_file(std::string_view name) {
  static const std::map<std::string_view, std::string_view> files = {
#include "kernel_files.inc"
  };
  return files.at(name);
}

}  // namespace ridgeline::cuda
