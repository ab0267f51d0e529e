add_executable(ssmc-opt Examples.cpp Formulas.cpp GradientsPass.cpp ImportPass.cpp
               InterpretPass.cpp LaunchesPass.cpp Main.cpp SimulatedLaunch.cpp Simulator.cpp)
target_link_libraries(ssmc-opt PRIVATE ssmc-import ssmc-passes MLIROptLib)
target_precompile_headers(ssmc-opt REUSE_FROM ssmc-dialect)
install(TARGETS ssmc-opt DESTINATION ssmc/bin COMPONENT wheel)
