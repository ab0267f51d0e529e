# Two programs that hold their models as small libraries, with no Python and no libtorch.
cmake_minimum_required(VERSION 3.20)
project(ssmc_examples LANGUAGES CXX)
set(CMAKE_CXX_STANDARD 20)
set(MODELS "${CMAKE_BINARY_DIR}" CACHE PATH "Where export_models.py has written the graphs")

find_package(ssmc CONFIG REQUIRED)
find_package(ZLIB REQUIRED)
find_library(SNDFILE sndfile REQUIRED)

ssmc_add_model(classifier "${MODELS}/classifier.json")
add_executable(train train.cpp)
target_link_libraries(train PRIVATE classifier ZLIB::ZLIB)

ssmc_add_model(denoiser "${MODELS}/denoiser.json" OPTIONS --stream 256)
add_executable(stream stream.cpp)
target_link_libraries(stream PRIVATE denoiser "${SNDFILE}")
