// All ops. A family may use the core, the launches and the families above it.

include "dialect/core/Base.td"
include "dialect/launch/Ops.td"
include "dialect/ops/pointwise/Ops.td"
include "dialect/ops/shape/Ops.td"
include "dialect/ops/reduction/Ops.td"
include "dialect/ops/index/Ops.td"
include "dialect/ops/product/Ops.td"
include "dialect/ops/control/Ops.td"
include "dialect/ops/fourier/Ops.td"
include "dialect/ops/recurrence/Ops.td"
include "dialect/ops/conv/Ops.td"
include "dialect/ops/modal/Ops.td"
