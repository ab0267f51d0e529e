# ssmc_add_model(TARGET GRAPH... [SHARED] [CUDA] [OPTIONS flag...])
#
# Defines TARGET, the library that `ssmc compile` makes of the graphs when the project is built, and
# TARGET_WEIGHTS, the path of its weights. TARGET is also its C name. OPTIONS go to the command.

if(CMAKE_VERSION VERSION_LESS 3.20)
  message(FATAL_ERROR "ssmc needs CMake 3.20 or later")
endif()
cmake_policy(VERSION 3.20)
include(CMakeFindDependencyMacro)
enable_language(CXX)
find_dependency(OpenMP COMPONENTS CXX)

function(ssmc_add_model target)
  cmake_parse_arguments(PARSE_ARGV 1 model "SHARED;CUDA" "" "OPTIONS")
  if(NOT model_UNPARSED_ARGUMENTS)
    message(FATAL_ERROR "ssmc_add_model(${target}) needs a graph from ssmc.export")
  endif()
  set(graphs "")
  set(inputs "")
  foreach(graph IN LISTS model_UNPARSED_ARGUMENTS)
    cmake_path(ABSOLUTE_PATH graph NORMALIZE)
    cmake_path(REPLACE_EXTENSION graph LAST_ONLY safetensors OUTPUT_VARIABLE weights)
    list(APPEND graphs "${graph}")
    if(EXISTS "${weights}")
      list(APPEND inputs "${weights}")
    endif()
  endforeach()

  set(folder "${CMAKE_CURRENT_BINARY_DIR}/${target}.ssmc")
  set(ssmc "${CMAKE_CURRENT_FUNCTION_LIST_DIR}/../../../bin/ssmc")
  set(library "${folder}/lib/lib${target}.a")
  set(needs OpenMP::OpenMP_CXX stdc++ m)
  if(model_CUDA)
    list(APPEND model_OPTIONS --target cuda)
  endif()
  if(model_SHARED)
    set(library "${folder}/lib/lib${target}.so")
    set(needs "")
  elseif(model_CUDA)
    find_package(CUDAToolkit REQUIRED)
    set(needs CUDA::cudart CUDA::cublasLt CUDA::cufft stdc++ m)
    # Only a model with convolutions calls cuDNN, which is not part of the toolkit.
    find_library(SSMC_CUDNN NAMES cudnn libcudnn.so.9 HINTS "${CUDAToolkit_LIBRARY_DIR}")
    if(SSMC_CUDNN)
      list(APPEND needs "${SSMC_CUDNN}")
    endif()
  endif()

  # Ninja makes the outputs' folders first. An empty list of files marks them as ssmc's own.
  add_custom_command(OUTPUT "${library}" "${folder}/include/${target}/${target}.h"
    COMMAND "${CMAKE_COMMAND}" -E make_directory "${folder}"
    COMMAND "${CMAKE_COMMAND}" -E touch "${folder}/.ssmc-files"
    COMMAND "${CMAKE_COMMAND}" -E env "SSMC_CXX=${CMAKE_CXX_COMPILER}"
            "${ssmc}" compile ${graphs} -o "${folder}" --name ${target} ${model_OPTIONS}
    DEPENDS "${ssmc}" ${graphs} ${inputs}
    COMMENT "Compiling the model ${target}"
    VERBATIM)
  add_custom_target(${target}_compiled DEPENDS "${library}")
  add_library(${target} INTERFACE)
  add_dependencies(${target} ${target}_compiled)
  target_include_directories(${target} INTERFACE "${folder}/include")
  target_link_libraries(${target} INTERFACE "${library}" ${needs})
  set(${target}_WEIGHTS "${folder}/${target}.safetensors" PARENT_SCOPE)
endfunction()
