ridgeline_library(trtexec GLUE PUBLIC ridgeline_compiler)
