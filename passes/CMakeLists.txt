ssmc_tablegen(ssmc-passes-generated Passes.td SsmPasses.h.inc:-gen-pass-decls:-name=Ssm)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ssmc-passes STATIC ${sources})
add_dependencies(ssmc-passes ssmc-passes-generated)
target_link_libraries(ssmc-passes PUBLIC ssmc-dialect MLIRPass MLIRTransforms MLIRTransformUtils)
target_precompile_headers(ssmc-passes REUSE_FROM ssmc-dialect)

# The one file of the driver that sees MLIR.
add_library(ssmc-compiler STATIC ${PROJECT_SOURCE_DIR}/tools/driver/Compiler.cpp)
target_link_libraries(ssmc-compiler PRIVATE ssmc-import ssmc-passes ssmc-runtime MLIRParser)
target_precompile_headers(ssmc-compiler REUSE_FROM ssmc-dialect)
