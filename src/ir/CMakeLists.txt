ridgeline_library(ir PUBLIC ridgeline_ops)
