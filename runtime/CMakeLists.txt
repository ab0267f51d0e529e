# The archive goes into every generated library. Python loads the shared object, which adds plans.
file(GLOB sources CONFIGURE_DEPENDS core/*.cpp files/*.cpp)
add_library(ssmc-runtime STATIC ${sources} platform/HostDevice.cpp platform/Processor.cpp)
add_library(ssmc-plan OBJECT platform/Plan.cpp platform/PlanText.cpp)
add_library(ssmc-runtime-shared SHARED)

target_include_directories(ssmc-runtime PUBLIC include ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/kernels)
target_link_libraries(ssmc-runtime PUBLIC nlohmann_json::nlohmann_json)
target_link_libraries(ssmc-plan PUBLIC ssmc-runtime ${CMAKE_DL_LIBS})
target_link_libraries(ssmc-runtime-shared PRIVATE ssmc-plan)
target_link_options(ssmc-runtime-shared PRIVATE -static-libstdc++ LINKER:--gc-sections
                    LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map)

set_target_properties(ssmc-runtime ssmc-plan PROPERTIES POSITION_INDEPENDENT_CODE ON
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
set_target_properties(ssmc-runtime ssmc-runtime-shared PROPERTIES OUTPUT_NAME ssmc_runtime
                      ARCHIVE_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS ssmc-runtime ssmc-runtime-shared DESTINATION ssmc/lib COMPONENT wheel)

# Kernels are compiled on the user's machine, so their headers ship too. Links keep the build
# tree's copy current.
file(REMOVE_RECURSE ${PROJECT_BINARY_DIR}/include)
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include)
file(GLOB folders CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/kernels/* include/ssmc)
foreach(folder IN LISTS folders)
  cmake_path(GET folder FILENAME name)
  file(CREATE_LINK ${folder} ${PROJECT_BINARY_DIR}/include/${name} SYMBOLIC)
  install(DIRECTORY ${folder} DESTINATION ssmc/include COMPONENT wheel FILES_MATCHING PATTERN "*.h")
endforeach()

# A source package carries the archive's sources, with their licence, and the JSON library with its.
set(shipped ${PROJECT_BINARY_DIR}/lib/source)
file(REMOVE_RECURSE ${shipped})
function(ssmc_ship file path)
  cmake_path(GET path PARENT_PATH folder)
  cmake_path(GET path FILENAME name)
  file(MAKE_DIRECTORY ${shipped}/${folder})
  file(CREATE_LINK ${file} ${shipped}/${path} SYMBOLIC)
  install(FILES ${file} DESTINATION ssmc/lib/source/${folder} RENAME ${name} COMPONENT wheel)
endfunction()

get_target_property(sources ssmc-runtime SOURCES)
file(GLOB headers CONFIGURE_DEPENDS core/*.h files/*.h)
foreach(file IN LISTS sources headers)
  cmake_path(ABSOLUTE_PATH file)
  cmake_path(RELATIVE_PATH file BASE_DIRECTORY ${PROJECT_SOURCE_DIR} OUTPUT_VARIABLE path)
  ssmc_ship(${file} ${path})
endforeach()
ssmc_ship(${PROJECT_SOURCE_DIR}/LICENSE LICENSE)

find_path(SSMC_JSON_INCLUDE nlohmann/json.hpp REQUIRED)
find_file(SSMC_JSON_LICENSE copyright PATHS /usr/share/doc/nlohmann-json3-dev NO_DEFAULT_PATH
          REQUIRED DOC "The licence of nlohmann's JSON library")
file(GLOB_RECURSE headers RELATIVE ${SSMC_JSON_INCLUDE} ${SSMC_JSON_INCLUDE}/nlohmann/*.hpp)
foreach(path IN LISTS headers)
  ssmc_ship(${SSMC_JSON_INCLUDE}/${path} third_party/${path})
endforeach()
ssmc_ship(${SSMC_JSON_LICENSE} third_party/nlohmann/LICENSE)
