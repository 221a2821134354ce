find_package(ONNX REQUIRED)
ridgeline_test(onnx ridgeline_test_models ridgeline_test_support ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
