find_package(ONNX REQUIRED)
add_library(ridgeline_test_models STATIC models.cpp)
ridgeline_expose_headers(ridgeline_test_models PUBLIC models)
target_link_libraries(ridgeline_test_models PUBLIC ridgeline_onnx
                      PRIVATE ridgeline_test_support ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
target_compile_options(ridgeline_test_models PRIVATE -O0)
