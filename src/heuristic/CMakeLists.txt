ridgeline_library(heuristic PUBLIC ridgeline_tactics PRIVATE ridgeline_upgrade)

# The databases that ship with Ridgeline are part of the library.
file(GLOB databases CONFIGURE_DEPENDS databases/*.jsonl)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${databases})
set(database_rows "")
foreach(database IN LISTS databases)
  file(READ ${database} text)
  string(APPEND database_rows "R\"json(${text})json\"sv,\n")
endforeach()
file(CONFIGURE OUTPUT databases.inc CONTENT "@database_rows@" @ONLY)
target_include_directories(ridgeline_heuristic PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
