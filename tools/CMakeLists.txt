add_subdirectory(driver)
add_subdirectory(ssmc)
add_subdirectory(ssmc-opt)
