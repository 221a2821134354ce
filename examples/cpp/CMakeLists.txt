cmake_minimum_required(VERSION 3.20)
project(serve LANGUAGES CXX)

find_package(ridgeline 0.1 REQUIRED)
find_package(Threads REQUIRED)
add_executable(serve serve.cpp)
target_link_libraries(serve PRIVATE ridgeline::ridgeline Threads::Threads)
