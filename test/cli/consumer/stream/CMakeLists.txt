# A user's project that streams through the source package in the folder MODEL.
cmake_minimum_required(VERSION 3.20)
project(stream LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
find_package(denoiser CONFIG REQUIRED PATHS "${MODEL}")

add_executable(blocks blocks.cpp)
target_link_libraries(blocks PRIVATE denoiser::static)
