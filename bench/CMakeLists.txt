add_executable(replay replay.cpp)
target_link_libraries(replay PRIVATE ridgeline_tuner)
add_executable(call_cost call_cost.cpp)
target_link_libraries(call_cost PRIVATE ridgeline_api)
