file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ssmc-import STATIC ${sources})
target_link_libraries(ssmc-import PUBLIC ssmc-dialect PRIVATE ssmc-runtime)
target_precompile_headers(ssmc-import REUSE_FROM ssmc-dialect)
