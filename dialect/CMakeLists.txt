ssmc_tablegen(ssmc-interfaces-generated core/Base.td
  SsmInterfaces.h.inc:-gen-op-interface-decls SsmInterfaces.cpp.inc:-gen-op-interface-defs)
ssmc_tablegen(ssmc-ops-generated Ops.td
  SsmDialect.h.inc:-gen-dialect-decls SsmDialect.cpp.inc:-gen-dialect-defs
  SsmOps.h.inc:-gen-op-decls SsmOps.cpp.inc:-gen-op-defs)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ssmc-dialect STATIC ${sources})
add_dependencies(ssmc-dialect ssmc-interfaces-generated ssmc-ops-generated)
target_link_libraries(ssmc-dialect PUBLIC ssmc-base MLIRIR MLIRFuncDialect MLIRInferTypeOpInterface
                      MLIRSideEffectInterfaces)
target_precompile_headers(ssmc-dialect PRIVATE Precompiled.h)
