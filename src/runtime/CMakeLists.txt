ridgeline_library(runtime PUBLIC ridgeline_heuristic PRIVATE ridgeline_upgrade ${CMAKE_DL_LIBS})
