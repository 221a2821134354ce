option(RIDGELINE_CUDA "Build the CUDA back end if a toolkit is found" ON)
if(NOT RIDGELINE_CUDA)
  message(STATUS "CUDA back end: not built, because RIDGELINE_CUDA is off")
  return()
endif()
find_package(CUDAToolkit 13.0 QUIET)
if(NOT CUDAToolkit_FOUND)
  message(STATUS "CUDA back end: not built, because no CUDA toolkit of version 13 or later was found")
  return()
endif()
find_path(CUDNN_INCLUDE_DIR cudnn_graph.h
  HINTS ${CUDAToolkit_INCLUDE_DIRS} ${CUDNN_ROOT}/include /usr/include /usr/include/x86_64-linux-gnu)
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9
  HINTS ${CUDAToolkit_LIBRARY_DIR} ${CUDNN_ROOT}/lib /usr/lib/x86_64-linux-gnu)
if(NOT CUDNN_INCLUDE_DIR OR NOT CUDNN_LIBRARY)
  message(STATUS "CUDA back end: not built, because cuDNN 9 was not found (set CUDNN_ROOT)")
  return()
endif()

ridgeline_library(cuda PUBLIC ridgeline_tactics PRIVATE CUDA::cudart CUDA::cublasLt CUDA::nvrtc ${CUDNN_LIBRARY})
ridgeline_compile_apart(jit/*.cpp)
# A linker with a sysroot of its own does not follow the module's run path.
cmake_path(GET CUDNN_LIBRARY PARENT_PATH cudnn_folder)
target_link_options(ridgeline_cuda INTERFACE LINKER:-rpath-link,${CUDAToolkit_LIBRARY_DIR}:${cudnn_folder})
# After the compiler's own headers, since this may be the system's include folder.
target_compile_options(ridgeline_cuda PRIVATE -idirafter${CUDNN_INCLUDE_DIR})

# Generated kernels are compiled where the engine runs, so their text is part of the library.
file(GLOB_RECURSE kernel_files CONFIGURE_DEPENDS kernels/*.cuh)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${kernel_files})
set(kernel_rows "")
foreach(kernel_file IN LISTS kernel_files)
  cmake_path(RELATIVE_PATH kernel_file BASE_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR}/kernels OUTPUT_VARIABLE name)
  file(READ ${kernel_file} text)
  string(APPEND kernel_rows "{\"${name}\", R\"cuda(${text})cuda\"},\n")
endforeach()
file(CONFIGURE OUTPUT kernel_files.inc CONTENT "@kernel_rows@" @ONLY)
target_include_directories(ridgeline_cuda PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
