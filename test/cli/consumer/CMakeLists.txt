# A user's C project, which links two generated libraries in both forms.
cmake_minimum_required(VERSION 3.20)
project(consumer LANGUAGES C)

set(CMAKE_C_STANDARD 11)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_NO_SYSTEM_FROM_IMPORTED ON)
add_compile_options(-Wall -Wextra -Wpedantic -Werror)

find_package(pair CONFIG REQUIRED)
find_package(other CONFIG REQUIRED)

foreach(form static shared)
  add_executable(${form} main.c)
  target_link_libraries(${form} PRIVATE pair::${form} other::${form})
  target_compile_definitions(${form} PRIVATE PAIR_WEIGHTS="${pair_WEIGHTS}")
endforeach()
