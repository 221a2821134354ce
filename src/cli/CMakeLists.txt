find_package(CLI11 REQUIRED)
ridgeline_program(ridgeline ridgeline_compiler ridgeline_trtexec CLI11::CLI11)
add_dependencies(ridgeline ridgeline-worker)
