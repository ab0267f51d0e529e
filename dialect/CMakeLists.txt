# Each family of ops is a folder of ops/. The first seven may use each other, and any later one may
# use those before it.
set(families pointwise shape reduction index product control loop fourier recurrence scan conv modal
             attention search)

foreach(family IN LISTS families)
  string(APPEND registrations "SSM_FAMILY(${family})\n")
  file(GLOB definitions CONFIGURE_DEPENDS ops/${family}/*.td)
  foreach(file IN LISTS definitions)
    string(APPEND includes "include \"${file}\"\n")
  endforeach()
endforeach()
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/SsmFamilies.inc CONTENT "${registrations}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/SsmFamilies.td CONTENT "${includes}")

ssmc_tablegen(ssmc-interfaces-generated core/Base.td
  SsmInterfaces.h.inc:-gen-op-interface-decls SsmInterfaces.cpp.inc:-gen-op-interface-defs)
ssmc_tablegen(ssmc-launch-interfaces-generated launch/Interfaces.td
  LaunchInterfaces.h.inc:-gen-op-interface-decls LaunchInterfaces.cpp.inc:-gen-op-interface-defs)
ssmc_tablegen(ssmc-stream-interfaces-generated stream/Interfaces.td
  StreamInterfaces.h.inc:-gen-op-interface-decls StreamInterfaces.cpp.inc:-gen-op-interface-defs)
ssmc_tablegen(ssmc-ops-generated Ops.td
  SsmEnums.h.inc:-gen-enum-decls SsmEnums.cpp.inc:-gen-enum-defs
  SsmDialect.h.inc:-gen-dialect-decls SsmDialect.cpp.inc:-gen-dialect-defs
  SsmOps.h.inc:-gen-op-decls SsmOps.cpp.inc:-gen-op-defs)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(ssmc-dialect STATIC ${sources})
add_dependencies(ssmc-dialect ssmc-interfaces-generated ssmc-launch-interfaces-generated
                 ssmc-stream-interfaces-generated ssmc-ops-generated)
target_link_libraries(ssmc-dialect PUBLIC ssmc-base MLIRIR MLIRFuncDialect MLIRInferTypeOpInterface
                      MLIRSideEffectInterfaces)
target_precompile_headers(ssmc-dialect PRIVATE Precompiled.h)
