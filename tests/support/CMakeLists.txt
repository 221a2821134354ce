file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ridgeline_test_support STATIC ${sources} ../passes/net.cpp ../passes/fusion_nets.cpp ../passes/random_net.cpp)
ridgeline_expose_headers(ridgeline_test_support PUBLIC support)
target_link_libraries(ridgeline_test_support PUBLIC ridgeline_tactics GTest::gtest PRIVATE ridgeline_passes)
# For the back ends' abilities.h, which need no device.
target_include_directories(ridgeline_test_support PRIVATE ${PROJECT_SOURCE_DIR}/src/backends)
target_compile_options(ridgeline_test_support PRIVATE -O0)
# These pass over every element of every tactic's results.
set_source_files_properties(kernel_runner.cpp nan_trial.cpp tolerance.cpp PROPERTIES COMPILE_OPTIONS -O2)
ridgeline_compile_apart(cases_*.cpp)
