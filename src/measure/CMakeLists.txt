# Those that time an engine or judge it on samples link these two themselves.
ridgeline_library(measure PUBLIC ridgeline_base PRIVATE ridgeline_runtime ridgeline_data)
target_include_directories(ridgeline_measure SYSTEM PRIVATE ${BOOST_FOLDER})
