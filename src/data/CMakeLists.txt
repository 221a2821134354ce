find_library(ZIP_LIBRARY zip REQUIRED)
ridgeline_library(data PUBLIC ridgeline_onnx PRIVATE ${ZIP_LIBRARY})
