if(NOT ONNXRUNTIME_HEADERS)
  message(STATUS "ONNX Runtime's provider: not built, because ONNXRUNTIME_HEADERS is not set")
  return()
endif()
find_package(ONNX REQUIRED)
ridgeline_library(ort GLUE
  PRIVATE ridgeline_api ridgeline_base nlohmann_json::nlohmann_json ONNX::onnx_proto protobuf::libprotobuf)
target_include_directories(ridgeline_ort SYSTEM PRIVATE ${ONNXRUNTIME_HEADERS})
# The program may include another release of those headers, whose inline variables must stay its own.
set_target_properties(ridgeline_ort PROPERTIES CXX_VISIBILITY_PRESET hidden)
# ONNX Runtime closes a plugin, and the back ends keep threads.
target_link_options(ridgeline_ort PRIVATE LINKER:-z,nodelete)
