find_package(ONNX REQUIRED)
ridgeline_library(onnx
  PUBLIC ridgeline_ir
  PRIVATE ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
