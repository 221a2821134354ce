ridgeline_library(report GLUE PUBLIC ridgeline_tuner)

# The page is part of the library, with its style and scripts in place.
file(GLOB page_files CONFIGURE_DEPENDS page/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page_files})
foreach(page_file IN LISTS page_files)
  cmake_path(GET page_file FILENAME name)
  file(READ ${page_file} ${name})
endforeach()
string(CONFIGURE "${page.html}" page @ONLY)
file(CONFIGURE OUTPUT page.inc CONTENT "R\"html(@page@)html\"" @ONLY)
target_include_directories(ridgeline_report PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
