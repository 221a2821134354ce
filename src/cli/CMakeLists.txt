find_package(CLI11 REQUIRED)
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_executable(ridgeline ${sources})
ridgeline_expose_headers(ridgeline PRIVATE cli)
target_link_libraries(ridgeline PRIVATE
  ridgeline_flexible ridgeline_passes ridgeline_data ridgeline_report ridgeline_tuner CLI11::CLI11)
# The commands only parse and print, and their libraries are slow to optimise.
target_compile_options(ridgeline PRIVATE -O0)
