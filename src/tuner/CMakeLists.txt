find_package(reproc++ REQUIRED)
ridgeline_library(tuner GLUE PUBLIC ridgeline_knobs ridgeline_measure PRIVATE reproc++)
