find_package(ONNX REQUIRED)
ridgeline_test(builder ridgeline_flexible ridgeline_host ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
