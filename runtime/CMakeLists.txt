add_library(ssmc-runtime-objects OBJECT Entry.cpp Failure.cpp HostDevice.cpp Plan.cpp ReadFile.cpp
            Tensor.cpp TensorFile.cpp Weights.cpp)
set_target_properties(ssmc-runtime-objects PROPERTIES POSITION_INDEPENDENT_CODE ON
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
target_include_directories(ssmc-runtime-objects PUBLIC include ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(ssmc-runtime-objects PRIVATE nlohmann_json::nlohmann_json
                      PUBLIC ${CMAKE_DL_LIBS})

# The archive goes into generated libraries; Python loads the shared object.
add_library(ssmc-runtime STATIC)
add_library(ssmc-runtime-shared SHARED)
foreach(library ssmc-runtime ssmc-runtime-shared)
  target_link_libraries(${library} PUBLIC ssmc-runtime-objects)
  set_target_properties(${library} PROPERTIES OUTPUT_NAME ssmc_runtime
                        ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                        LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
  install(TARGETS ${library} DESTINATION ssmc/lib COMPONENT wheel)
endforeach()
target_link_options(ssmc-runtime-shared PRIVATE -static-libstdc++ LINKER:--gc-sections
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

# Kernels are compiled on the user's machine, so their headers ship too. Links keep the build
# tree's copy current.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
foreach(folder kernels/common kernels/cpu kernels/cuda runtime/include/ssmc)
  cmake_path(GET folder FILENAME name)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/${folder} DESTINATION ssmc/include COMPONENT wheel
          FILES_MATCHING PATTERN "*.h")
endforeach()
