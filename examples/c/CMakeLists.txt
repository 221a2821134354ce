cmake_minimum_required(VERSION 3.20)
project(examples LANGUAGES C)

find_package(ridgeline 0.2 REQUIRED)

add_executable(compile compile.c)
target_link_libraries(compile PRIVATE ridgeline::ridgeline)

add_executable(run run.c)
target_link_libraries(run PRIVATE ridgeline::runtime)
