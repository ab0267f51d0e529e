// All ops. CMakeLists.txt lists the families, and includes their .td files in SsmFamilies.td.

include "dialect/core/Base.td"
include "dialect/launch/Ops.td"
include "SsmFamilies.td"
