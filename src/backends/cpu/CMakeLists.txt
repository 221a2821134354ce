find_package(dnnl 3 REQUIRED)
find_package(hwy REQUIRED)
ridgeline_library(cpu PUBLIC ridgeline_host PRIVATE DNNL::dnnl hwy::hwy)
ridgeline_compile_apart(simd/*.cpp)
# Highway compiles each file once for every target. These are the ones worth their compile time.
target_compile_definitions(ridgeline_cpu PRIVATE
  "HWY_DISABLED_TARGETS=(~(HWY_AVX3|HWY_AVX2|HWY_SSE2|HWY_NEON|HWY_NEON_WITHOUT_AES|HWY_EMU128|HWY_SCALAR))")
if(RIDGELINE_SANITIZE)  # No fuzzer runs these kernels, and counting their branches would slow them.
  target_compile_options(ridgeline_cpu PRIVATE -fno-sanitize=fuzzer-no-link)
endif()
