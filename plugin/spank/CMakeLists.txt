# spank_railyard.so in OUTPUT_DIR, for the Slurm whose sources are given or else the installed one.
function(spank_plugin target output_dir slurm_source_dir)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c ${folder}/*.cpp)
  # Of topo/source only sysfs: every step loads the plugin, and the rest needs hwloc and rdma-core.
  add_library(${target} MODULE ${sources} ${PROJECT_SOURCE_DIR}/topo/source/sysfs.cpp)
  if(slurm_source_dir)
    target_include_directories(${target} SYSTEM PRIVATE ${slurm_source_dir})
  endif()
  target_link_libraries(${target} PRIVATE railyard-format)
  target_link_options(${target} PRIVATE LINKER:--version-script=${folder}/exports.map
                      LINKER:--as-needed LINKER:--gc-sections)
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME spank_railyard
                        LIBRARY_OUTPUT_DIRECTORY ${output_dir} LINK_DEPENDS ${folder}/exports.map)
endfunction()

find_path(SLURM_INCLUDE_DIR slurm/spank.h)
if(SLURM_SOURCE_DIR OR SLURM_INCLUDE_DIR)
  spank_plugin(spank_railyard ${PROJECT_BINARY_DIR}/lib/railyard "${SLURM_SOURCE_DIR}")
else()
  message(STATUS "slurm/spank.h was not found: skipping the SPANK plugin")
endif()
