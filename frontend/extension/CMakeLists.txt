# The stable ABI of Python 3.11 serves every later version too. Nothing of PyTorch's is linked.
find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_library(ssmc-extension MODULE ${sources})
target_compile_definitions(ssmc-extension PRIVATE Py_LIMITED_API=0x030B0000)
# Every call runs this code, so it is optimised even where the compiler itself is not.
target_compile_options(ssmc-extension PRIVATE $<$<NOT:$<CONFIG:Debug>>:-O2> -fno-plt)
target_include_directories(ssmc-extension PRIVATE ${PROJECT_SOURCE_DIR}
                           ${PROJECT_SOURCE_DIR}/runtime/include)
target_link_libraries(ssmc-extension PRIVATE Python::Module)
target_link_options(ssmc-extension PRIVATE -static-libstdc++ LINKER:--gc-sections
                    LINKER:--exclude-libs,ALL)
set_target_properties(ssmc-extension PROPERTIES PREFIX "" OUTPUT_NAME ssmc_extension SUFFIX .abi3.so
                      CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON
                      LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib)
install(TARGETS ssmc-extension DESTINATION ssmc/lib COMPONENT wheel)
