# A user's project that holds a source package, in the folder MODEL, and is built for any system.
cmake_minimum_required(VERSION 3.20)
project(ported LANGUAGES C CXX)

# A DLL must lie beside the program that loads it.
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR})
add_subdirectory("${MODEL}" model)

add_executable(generic ../generic.c)
target_link_libraries(generic PRIVATE model::static)

add_executable(files files.c)
target_link_libraries(files PRIVATE model::shared)
target_compile_definitions(files PRIVATE WEIGHTS="${model_WEIGHTS}")
