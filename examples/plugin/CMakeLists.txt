cmake_minimum_required(VERSION 3.20)
project(example_plugin LANGUAGES C)

find_package(ridgeline 0.2 REQUIRED)

# A plugin takes Ridgeline's headers, and links none of its libraries.
add_library(example MODULE example.c)
target_include_directories(example PRIVATE $<TARGET_PROPERTY:ridgeline::runtime,INTERFACE_INCLUDE_DIRECTORIES>)
target_link_libraries(example PRIVATE m)
