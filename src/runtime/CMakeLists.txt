ridgeline_library(runtime PUBLIC ridgeline_tactics PRIVATE ${CMAKE_DL_LIBS})
