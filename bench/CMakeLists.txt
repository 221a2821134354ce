add_executable(replay replay.cpp)
target_link_libraries(replay PRIVATE ridgeline_tuner)
