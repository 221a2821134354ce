#include "backends/cuda/jit/nvrtc.h"

#include <fmt/format.h>
#include <nvrtc.h>

#include <array>
#include <memory>
#include <vector>

#include "backends/cuda/jit/kernel_files.h"
#include "base/error.h"

namespace ridgeline::cuda {
namespace {

void check(nvrtcResult status) {
  if (status != NVRTC_SUCCESS) throw InternalError("NVRTC failed: {}", nvrtcGetErrorString(status));
}

template <class Size, class Read>
std::string text_of(nvrtcProgram program, Size size_of_text, Read read) {
  size_t size = 0;
  check(size_of_text(program, &size));
  std::string text(size, '\0');
  check(read(program, text.data()));
  return text;
}

}  // namespace

std::string compile_cubin(const std::string& source, int capability) {
  nvrtcProgram program = nullptr;
  std::vector<const char*> names, texts;
  for (const KernelFile& file : kernel_files()) names.push_back(file.name), texts.push_back(file.text);
  check(nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", static_cast<int>(names.size()),
                           texts.data(), names.data()));
  const std::unique_ptr<nvrtcProgram, nvrtcResult (*)(nvrtcProgram*)> owner(&program, nvrtcDestroyProgram);
  // Hopper's own instructions take the "a".
  const std::string architecture =
      fmt::format("--gpu-architecture=sm_{}{}", capability, capability == 90 ? "a" : "");
  const std::array options{architecture.c_str(), "--std=c++17", "--minimal",
                           "--device-as-default-execution-space", "--disable-warnings"};
  if (nvrtcCompileProgram(program, options.size(), options.data()) != NVRTC_SUCCESS) {
    throw InternalError("a generated kernel does not compile:\n{}",
                        text_of(program, nvrtcGetProgramLogSize, nvrtcGetProgramLog).c_str());
  }
  return text_of(program, nvrtcGetCUBINSize, nvrtcGetCUBIN);
}

std::string nvrtc_version() {
  int major = 0;
  int minor = 0;
  check(nvrtcVersion(&major, &minor));
  return fmt::format("{}.{}", major, minor);
}

}  // namespace ridgeline::cuda
