#include "backends/cuda/jit/kernel_files.h"

namespace ridgeline::cuda {

std::span<const KernelFile> kernel_files() {
  static constexpr KernelFile files[] = {
#include "kernel_files.inc"
  };
  return files;
}

Hash kernel_files_hash() {
  static const Hash all = [] {
    Hash made;
    for (const KernelFile& file : kernel_files())
      made = combine(made, combine(hash_of(file.name), hash_of(file.text)));
    return made;
  }();
  return all;
}

}  // namespace ridgeline::cuda
