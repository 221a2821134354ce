find_path(BOOST_MATH_FOLDER boost/math/distributions.hpp REQUIRED)
ridgeline_library(accuracy PUBLIC ridgeline_base)
target_include_directories(ridgeline_accuracy SYSTEM PRIVATE ${BOOST_MATH_FOLDER})
