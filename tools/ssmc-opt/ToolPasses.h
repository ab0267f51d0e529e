// The passes that only ssmc-opt has.
#pragma once

namespace mlir::ssm {

void registerImportPass();
void registerInterpretPass();
void registerGradientsPass();
void registerLaunchesPass();

} // namespace mlir::ssm
