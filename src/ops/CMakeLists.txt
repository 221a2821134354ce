ridgeline_library(ops PUBLIC ridgeline_base)
