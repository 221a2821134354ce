ridgeline_library(knobs PUBLIC ridgeline_base)
