ridgeline_library(ops PUBLIC ridgeline_base PRIVATE ${CMAKE_DL_LIBS})
target_include_directories(ridgeline_ops PUBLIC ${PROJECT_SOURCE_DIR}/include)
