ridgeline_library(api PRIVATE ridgeline_compiler ridgeline_passes)
set_target_properties(ridgeline_api PROPERTIES OUTPUT_NAME ridgeline)
target_include_directories(ridgeline_api PUBLIC ${PROJECT_SOURCE_DIR}/include)
# That has the public Engine and Context.
target_link_libraries(ridgeline_api INTERFACE $<LINK_ONLY:ridgeline_runtime>)
add_dependencies(ridgeline_api ridgeline-worker)

include(CMakePackageConfigHelpers)
set(package ${PROJECT_BINARY_DIR}/lib/cmake/ridgeline)
configure_file(ridgelineConfig.cmake ${package}/ridgelineConfig.cmake COPYONLY)
write_basic_package_version_file(${package}/ridgelineConfigVersion.cmake COMPATIBILITY AnyNewerVersion)
