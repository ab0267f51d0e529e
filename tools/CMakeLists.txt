add_library(ssmc-older-glibc OBJECT OlderGlibc.cpp)

add_subdirectory(driver)
add_subdirectory(ssmc)
add_subdirectory(ssmc-opt)
