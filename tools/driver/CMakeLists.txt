# Compiler.cpp is built beside the passes, as ssmc-compiler.
file(GLOB sources CONFIGURE_DEPENDS */*.cpp)
add_library(ssmc-driver STATIC ${sources})
target_precompile_headers(ssmc-driver PRIVATE <llvm/ADT/StringExtras.h> <llvm/Support/Error.h>
                          <llvm/Support/FileSystem.h> <llvm/Support/FormatVariadic.h> <map> <set>)
set_target_properties(LLVMTargetParser PROPERTIES INTERFACE_LINK_LIBRARIES LLVMSupport)
target_link_libraries(ssmc-driver PUBLIC ssmc-base ssmc-plan PRIVATE LLVMTargetParser)
