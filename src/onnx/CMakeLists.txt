find_package(ONNX REQUIRED)
ridgeline_library(onnx
  PUBLIC ridgeline_ir
  PRIVATE ridgeline_ops ONNX::onnx ONNX::onnx_proto protobuf::libprotobuf)
