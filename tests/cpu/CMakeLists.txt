find_package(hwy REQUIRED)
ridgeline_test(cpu ridgeline_test_support ridgeline_cpu hwy::hwy)

# oneDNN fixes its instruction set when it is first used, so holding it to AVX2 takes another process.
add_test(NAME cpu_avx2 COMMAND cpu_test --gtest_filter=cpu.conv*:cpu.matmul*:cpu.*pool*:CpuRandom.*:CpuCases.EightBit*)
set_tests_properties(cpu_avx2 PROPERTIES ENVIRONMENT ONEDNN_MAX_CPU_ISA=AVX2)
ridgeline_compile_apart(faults_test.cpp)
