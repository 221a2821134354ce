#pragma once

#include <span>

#include "base/hash.h"

namespace ridgeline::cuda {

/// A file of the folder `kernels`, which the build embeds. A generated source includes it by its name.
struct KernelFile {
  const char* name;
  const char* text;
};
std::span<const KernelFile> kernel_files();
/// Of them all.
Hash kernel_files_hash();

}  // namespace ridgeline::cuda
