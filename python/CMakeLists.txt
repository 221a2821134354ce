# The bindings. tools/package.py puts them in the Python package.
find_package(Python 3.11 QUIET COMPONENTS Interpreter Development.Module OPTIONAL_COMPONENTS Development.SABIModule)
if(NOT Python_FOUND)
  message(STATUS "Python bindings: not built, because the headers of ${Python_EXECUTABLE} were not found")
  return()
endif()
find_package(nanobind CONFIG REQUIRED)

file(GLOB sources CONFIGURE_DEPENDS bindings/*.cpp)
nanobind_add_module(ridgeline_python STABLE_ABI NB_SUPPRESS_WARNINGS ${sources})
target_link_libraries(ridgeline_python PRIVATE ridgeline_api ridgeline_compiler)
set_target_properties(ridgeline_python PROPERTIES OUTPUT_NAME _core)
file(GENERATE OUTPUT ${PROJECT_BINARY_DIR}/bindings.txt CONTENT $<TARGET_FILE_NAME:ridgeline_python>)
