find_package(hwy REQUIRED)
find_package(OpenMP REQUIRED COMPONENTS CXX)
ridgeline_test(cpu ridgeline_test_support ridgeline_cpu hwy::hwy OpenMP::OpenMP_CXX)

# oneDNN fixes its instruction set when it is first used, so holding it to AVX2 takes another process.
add_test(NAME cpu_avx2 COMMAND cpu_test --gtest_filter=cpu.conv*:cpu.matmul*:cpu.*pool*:CpuRandom.*:CpuCases.EightBit*)
# Spinning threads crawl on a busy machine.
set_tests_properties(cpu PROPERTIES ENVIRONMENT OMP_WAIT_POLICY=passive)
set_tests_properties(cpu_avx2 PROPERTIES ENVIRONMENT "OMP_WAIT_POLICY=passive;ONEDNN_MAX_CPU_ISA=AVX2")
