cmake_minimum_required(VERSION 3.25)
project(ssmc VERSION 0.1.0 LANGUAGES C CXX)

set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${CMAKE_BINARY_DIR}/bin)
add_compile_options(-Wall -Wextra -Wno-unused-parameter -Wno-missing-field-initializers
                    -ffunction-sections -fdata-sections)

find_package(nlohmann_json 3.11 REQUIRED)
include(cmake/StaticMlir.cmake)

add_subdirectory(dialect)
add_subdirectory(frontend/extension)
add_subdirectory(frontend/import)
add_subdirectory(passes)
add_subdirectory(runtime)
add_subdirectory(tools)
if(CMAKE_CXX_COMPILER_ID STREQUAL Clang)
  add_subdirectory(test/fuzz)
endif()
