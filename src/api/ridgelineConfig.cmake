# Gives ridgeline_EXECUTABLE and two targets. ridgeline::runtime runs engines of fixed shapes.
# ridgeline::ridgeline has that and all the rest.
get_filename_component(ridgeline_ROOT_DIR ${CMAKE_CURRENT_LIST_DIR}/../../.. ABSOLUTE)
set(ridgeline_EXECUTABLE ${ridgeline_ROOT_DIR}/bin/ridgeline)
if(NOT TARGET ridgeline::ridgeline)
  add_library(ridgeline::runtime SHARED IMPORTED)
  set_target_properties(ridgeline::runtime PROPERTIES
    IMPORTED_LOCATION ${ridgeline_ROOT_DIR}/lib/libridgeline_runtime.so
    INTERFACE_INCLUDE_DIRECTORIES ${ridgeline_ROOT_DIR}/include
    INTERFACE_COMPILE_FEATURES cxx_std_20
    # A process has one C++ library, and the system's may be too old.
    INTERFACE_LINK_LIBRARIES ${ridgeline_ROOT_DIR}/lib/libstdc++.so.6)
  add_library(ridgeline::ridgeline SHARED IMPORTED)
  set_target_properties(ridgeline::ridgeline PROPERTIES
    IMPORTED_LOCATION ${ridgeline_ROOT_DIR}/lib/libridgeline.so
    INTERFACE_LINK_LIBRARIES ridgeline::runtime)
endif()
