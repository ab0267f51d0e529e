find_package(CLI11 2.1 REQUIRED)

add_executable(ssmc Bench.cpp Check.cpp Compile.cpp Explain.cpp Main.cpp Run.cpp Tune.cpp)
target_compile_definitions(ssmc PRIVATE SSMC_VERSION="${PROJECT_VERSION}")
target_link_libraries(ssmc PRIVATE ssmc-driver ssmc-plan ssmc-compiler ssmc-older-glibc CLI11::CLI11)
add_dependencies(ssmc ssmc-runtime-shared)
install(TARGETS ssmc DESTINATION ssmc/bin COMPONENT wheel)

configure_file(${PROJECT_SOURCE_DIR}/cmake/ssmcConfig.cmake
               ${PROJECT_BINARY_DIR}/lib/cmake/ssmc/ssmcConfig.cmake COPYONLY)
install(DIRECTORY ${PROJECT_BINARY_DIR}/lib/cmake DESTINATION ssmc/lib COMPONENT wheel)
