ridgeline_library(runtime PUBLIC ridgeline_heuristic PRIVATE ${CMAKE_DL_LIBS})
