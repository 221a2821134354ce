find_package(SQLite3 REQUIRED)
find_library(XXHASH_LIBRARY xxhash REQUIRED)
ridgeline_library(base
  PUBLIC fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
  PRIVATE SQLite3::SQLite3 ${XXHASH_LIBRARY} ${CMAKE_DL_LIBS})
set_source_files_properties(version.cpp PROPERTIES COMPILE_DEFINITIONS RIDGELINE_VERSION="${PROJECT_VERSION}")
