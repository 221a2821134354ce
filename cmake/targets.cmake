# Makes the current folder's headers visible as "FOLDER/name.h" to `target`, and with PUBLIC to those
# that link it. No other folder is on the include path, so an include against the layering fails.
function(ridgeline_expose_headers target scope folder)
  set(root ${PROJECT_BINARY_DIR}/include/${target})
  cmake_path(GET folder PARENT_PATH parent)
  file(MAKE_DIRECTORY ${root}/${parent})
  file(CREATE_LINK ${CMAKE_CURRENT_SOURCE_DIR} ${root}/${folder} SYMBOLIC)
  target_include_directories(${target} ${scope} ${root})
endfunction()

# For code that only calls other libraries, and is not worth the time that optimising it takes. -Og compiles
# faster than -O0, which writes out every little template function.
function(ridgeline_glue target)
  target_compile_options(${target} PRIVATE -Og)
  target_link_options(${target} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/glue.map)
endfunction()

# ridgeline_library(NAME [GLUE] [PUBLIC targets...] [PRIVATE targets...])
# Builds every source below the current folder into libridgeline_NAME.so, target ridgeline_NAME.
function(ridgeline_library name)
  cmake_parse_arguments(arg "GLUE" "" "PUBLIC;PRIVATE" ${ARGN})
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  add_library(ridgeline_${name} SHARED ${sources})
  set_target_properties(ridgeline_${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)  # One batch.
  ridgeline_expose_headers(ridgeline_${name} PUBLIC ${folder})
  target_link_libraries(ridgeline_${name} PUBLIC ${arg_PUBLIC} PRIVATE ${arg_PRIVATE})
  target_compile_options(ridgeline_${name} PRIVATE -fno-semantic-interposition -fvisibility-inlines-hidden)
  if(arg_GLUE)
    ridgeline_glue(ridgeline_${name})
  endif()
  # Otherwise it would call the unoptimised copies of templates that the executable holds.
  target_link_options(ridgeline_${name} PRIVATE -Wl,-Bsymbolic-functions)
  if(NOT RIDGELINE_SANITIZE)  # The sanitizers' own functions are in the executable.
    target_link_options(ridgeline_${name} PRIVATE -Wl,--no-undefined)
  endif()
endfunction()

# Keeps these sources out of the batches. It suits a family of files that give their like parts the same names.
function(ridgeline_compile_apart)
  file(GLOB sources CONFIGURE_DEPENDS ${ARGN})
  set_source_files_properties(${sources} PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
endfunction()

# ridgeline_program(NAME targets...)
# Builds every source below the current folder, as glue, into the program NAME.
function(ridgeline_program name)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
  file(RELATIVE_PATH folder ${PROJECT_SOURCE_DIR}/src ${CMAKE_CURRENT_SOURCE_DIR})
  add_executable(${name} ${sources})
  set_target_properties(${name} PROPERTIES UNITY_BUILD_BATCH_SIZE 0)
  ridgeline_expose_headers(${name} PRIVATE ${folder})
  target_link_libraries(${name} PRIVATE ${ARGN})
  ridgeline_glue(${name})
endfunction()

# ridgeline_test(NAME targets...)
# Builds every source in the current folder into the GoogleTest program NAME_test.
function(ridgeline_test name)
  file(GLOB sources CONFIGURE_DEPENDS *.cpp)
  add_executable(${name}_test ${sources})
  target_link_libraries(${name}_test PRIVATE ${ARGN} GTest::gtest_main GTest::gmock)
  # For the back ends' abilities.h, which need no device.
  target_include_directories(${name}_test PRIVATE ${PROJECT_SOURCE_DIR}/src/backends)
  target_compile_options(${name}_test PRIVATE -O0)
  add_test(NAME ${name} COMMAND ${name}_test)
endfunction()
