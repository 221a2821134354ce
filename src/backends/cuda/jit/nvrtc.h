#pragma once

#include <string>

namespace ridgeline::cuda {

/// Compiles a Stage's source to machine code for sm_`capability`. It needs no GPU.
std::string compile_cubin(const std::string& source, int capability);

std::string nvrtc_version();

}  // namespace ridgeline::cuda
