find_package(GTest REQUIRED)

railyard_library(railyard-test-support support railyard-slurm railyard-sim railyard-ib
                 GTest::gmock)

# One GoogleTest program for each folder of unit/. It links the library of the same name.
file(GLOB unit_folders CONFIGURE_DEPENDS RELATIVE ${CMAKE_CURRENT_SOURCE_DIR}/unit unit/*)
add_custom_target(unit-tests)
foreach(part ${unit_folders})
  file(GLOB sources CONFIGURE_DEPENDS unit/${part}/*.cpp)
  add_executable(unit-${part} ${sources})
  foreach(library railyard-${part} ${part}-parts)
    if(TARGET ${library})
      target_link_libraries(unit-${part} PRIVATE ${library})
    endif()
  endforeach()
  target_link_libraries(unit-${part} PRIVATE railyard-test-support GTest::gmock_main)
  # Optimizing test bodies costs more time than it saves.
  target_compile_options(unit-${part} PRIVATE -O0)
  add_dependencies(unit-tests unit-${part})
  add_test(NAME unit-${part} COMMAND unit-${part} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(unit-${part} PROPERTIES LABELS unit TIMEOUT 1800)
endforeach()

if(RAILYARD_BENCHMARKS)
  find_package(benchmark REQUIRED)
  file(GLOB benchmarks CONFIGURE_DEPENDS bench/*.cpp)
  foreach(source ${benchmarks})
    get_filename_component(name ${source} NAME_WE)
    add_executable(bench-${name} ${source})
    target_link_libraries(bench-${name} PRIVATE railyard-store railyard-sim benchmark::benchmark)
  endforeach()
endif()

add_subdirectory(fuzz)
