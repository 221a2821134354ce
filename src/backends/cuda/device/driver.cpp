#include "backends/cuda/device/driver.h"

#include <filesystem>

#include "base/error.h"

namespace ridgeline::cuda {

void check(cudaError_t status, std::source_location where) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // or a library would find it later, and take it for its own
  if (status == cudaErrorMemoryAllocation) throw std::bad_alloc();
  throw InternalError("CUDA failed at {}:{}: {}",
                      std::filesystem::path(where.file_name()).filename().string(), where.line(),
                      cudaGetErrorString(status));
}

void* driver_address(const char* name) {
  void* function = nullptr;
  check(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  if (function == nullptr) throw InternalError("the driver has no {}", name);
  return function;
}

CUcontext primary_context(int gpu) {
  CUdevice device = 0;
  CUcontext context = nullptr;
  CUresult status = driver_function<decltype(cuDeviceGet)>("cuDeviceGet")(&device, gpu);
  if (status == CUDA_SUCCESS)
    status =
        driver_function<decltype(cuDevicePrimaryCtxRetain)>("cuDevicePrimaryCtxRetain")(&context, device);
  check(status);
  return context;
}

CUcontext current_context() {
  static const auto get = driver_function<decltype(cuCtxGetCurrent)>("cuCtxGetCurrent");
  CUcontext context = nullptr;
  get(&context);
  return context;
}

// cudaSetDevice could not be undone without starting a context on a GPU that the caller may never have used.
// Both calls fail only once the process is ending, and then so does whatever they enclose.
Selection::Selection(CUcontext context) {
  static const auto push = driver_function<decltype(cuCtxPushCurrent)>("cuCtxPushCurrent");
  push(context);
  cudaThreadExchangeStreamCaptureMode(&mode_);
}

Selection::~Selection() {
  static const auto pop = driver_function<decltype(cuCtxPopCurrent)>("cuCtxPopCurrent");
  cudaThreadExchangeStreamCaptureMode(&mode_);
  pop(nullptr);
}

}  // namespace ridgeline::cuda
