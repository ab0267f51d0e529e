# Finds MLIR and links it statically, so that the binaries run where no LLVM is installed.

find_package(MLIR REQUIRED CONFIG HINTS /usr/lib/llvm-22/lib/cmake/mlir)
list(APPEND CMAKE_MODULE_PATH ${MLIR_CMAKE_DIR} ${LLVM_CMAKE_DIR})
include(TableGen)
include(AddLLVM)
include(AddMLIR)

# Debian's MLIR targets name the shared LLVM, and its LLVMSupport names libraries that we never call.
foreach(library IN LISTS MLIR_EXPORTED_TARGETS)
  get_target_property(links ${library} INTERFACE_LINK_LIBRARIES)
  if(links)
    list(TRANSFORM links REPLACE "^LLVM$" "LLVMSupport;LLVMRemarks;LLVMCore")
    set_target_properties(${library} PROPERTIES INTERFACE_LINK_LIBRARIES "${links}")
  endif()
endforeach()
set_target_properties(LLVMSupport PROPERTIES INTERFACE_LINK_LIBRARIES "LLVMDemangle;m")

# What every part of the compiler builds with.
add_library(ssmc-base INTERFACE)
target_include_directories(ssmc-base INTERFACE ${PROJECT_SOURCE_DIR} ${PROJECT_SOURCE_DIR}/kernels)
target_include_directories(ssmc-base SYSTEM INTERFACE ${PROJECT_BINARY_DIR}/generated
                           ${LLVM_INCLUDE_DIRS} ${MLIR_INCLUDE_DIRS})
target_link_libraries(ssmc-base INTERFACE LLVMSupport)
target_link_options(ssmc-base INTERFACE -fuse-ld=lld -Wl,--gc-sections -static-libstdc++
                    -static-libgcc)

# ssmc_tablegen(TARGET FILE.td OUTPUT:FLAG...) writes generated/OUTPUT for each pair.
function(ssmc_tablegen target source)
  file(GLOB_RECURSE definitions CONFIGURE_DEPENDS ${CMAKE_CURRENT_SOURCE_DIR}/*.td)
  file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/generated)
  foreach(pair IN LISTS ARGN)
    string(REPLACE ":" ";" pair ${pair})
    list(POP_FRONT pair output)
    set(output ${PROJECT_BINARY_DIR}/generated/${output})
    add_custom_command(OUTPUT ${output}
      COMMAND mlir-tblgen ${pair} -I ${PROJECT_SOURCE_DIR} -I ${LLVM_INCLUDE_DIR}
              -I ${PROJECT_BINARY_DIR}/generated --write-if-changed
              ${CMAKE_CURRENT_SOURCE_DIR}/${source} -o ${output}
      DEPENDS ${definitions} ${PROJECT_BINARY_DIR}/generated/SsmFamilies.td)
    list(APPEND outputs ${output})
  endforeach()
  add_custom_target(${target} DEPENDS ${outputs})
endfunction()
