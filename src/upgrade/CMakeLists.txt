ridgeline_library(upgrade GLUE PUBLIC ridgeline_base PRIVATE ridgeline_ops)
