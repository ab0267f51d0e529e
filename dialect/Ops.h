// The ops of the ssm dialect. The .td files of launch/ and ops/ define and describe them.
#pragma once

#include "dialect/core/Family.h"
#include "dialect/core/Indexing.h"
#include "dialect/core/Interfaces.h"
#include "dialect/core/Origin.h"
#include "dialect/core/Port.h"
#include "dialect/launch/Interfaces.h"

#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/IR/Dialect.h"
#include "mlir/IR/OpImplementation.h"

#include "SsmDialect.h.inc"

#define GET_OP_CLASSES
#include "SsmOps.h.inc"
