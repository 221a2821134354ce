cmake_minimum_required(VERSION 3.28)
project(ridgeline VERSION 0.2.0 LANGUAGES CXX)

option(RIDGELINE_TESTS "Build the tests" ON)
option(RIDGELINE_SANITIZE "Build with ASan, UBSan and the libFuzzer targets, which takes Clang" OFF)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
# Most of a source's time goes to the headers and templates that it shares with its neighbours. So they are compiled
# in batches, and a name that is local to a file must be unique within its library.
set(CMAKE_UNITY_BUILD ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)
set(CMAKE_UNITY_BUILD_RELOCATABLE ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
set(CMAKE_LINK_DEPENDS_NO_SHARED ON)
set(CMAKE_CXX_FLAGS_RELEASE "-O2")
add_compile_options(-Wall -Wextra -Werror -Wno-missing-field-initializers -Wno-sign-compare -Wno-subobject-linkage)
if(RIDGELINE_SANITIZE)
  set(CMAKE_CXX_FLAGS_RELEASE "-O1 -g1 -D_GLIBCXX_ASSERTIONS")
  # Warnings are GCC's to judge. Abseil's templates must get the names that GCC gave them.
  add_compile_options(-fsanitize=address,undefined,fuzzer-no-link -fno-sanitize-recover=all -w -fclang-abi-compat=17)
  add_link_options(-fsanitize=address,undefined)
endif()

# A linker with a sysroot looks only inside it for the libraries that ours depend on.
foreach(prefix IN LISTS CMAKE_PREFIX_PATH)
  add_link_options(LINKER:-rpath-link,${prefix}/lib)
endforeach()

include(cmake/targets.cmake)

# A dependency asks for this later, which would change every command line on the second configure.
set(THREADS_PREFER_PTHREAD_FLAG ON)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
find_package(nlohmann_json REQUIRED)
find_path(BOOST_FOLDER boost/version.hpp REQUIRED)

if(RIDGELINE_TESTS)
  find_package(GTest REQUIRED)
  enable_testing()
endif()

# Each folder declares its own target, and the targets that it may use.
file(GLOB folders CONFIGURE_DEPENDS src/*/CMakeLists.txt src/backends/*/CMakeLists.txt python/CMakeLists.txt)
if(RIDGELINE_TESTS)
  file(GLOB test_folders CONFIGURE_DEPENDS tests/*/CMakeLists.txt bench/CMakeLists.txt)
elseif(RIDGELINE_SANITIZE)
  set(test_folders tests/fuzz/CMakeLists.txt)
endif()
foreach(list_file IN LISTS folders test_folders)
  cmake_path(GET list_file PARENT_PATH folder)
  add_subdirectory(${folder})
endforeach()
