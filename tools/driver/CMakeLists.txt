# Compiler.cpp is built beside the passes, as ssmc-compiler.
add_library(ssmc-driver STATIC
  Arguments.cpp Batches.cpp CMakePackage.cpp CacheFolder.cpp Comparison.cpp CudaToolkit.cpp
  Drawing.cpp Elements.cpp Execution.cpp Files.cpp Gpu.cpp Inputs.cpp Interpretation.cpp
  KernelCache.cpp Library.cpp LibraryHeader.cpp LibraryHost.cpp Machine.cpp OutputFile.cpp
  OutputFolder.cpp Package.cpp PlanWriter.cpp Platform.cpp Programs.cpp Progress.cpp
  Report.cpp Text.cpp Toolchain.cpp)
target_precompile_headers(ssmc-driver PRIVATE <llvm/ADT/StringExtras.h> <llvm/Support/Error.h>
                          <llvm/Support/FileSystem.h> <llvm/Support/FormatVariadic.h> <map> <set>)
set_target_properties(LLVMTargetParser PROPERTIES INTERFACE_LINK_LIBRARIES LLVMSupport)
target_link_libraries(ssmc-driver PUBLIC ssmc-base ssmc-plan PRIVATE LLVMTargetParser)
