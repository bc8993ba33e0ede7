# srun and slurmstepd load this plugin at every launch, and loading shared libraries would be most of
# its cost. So it gets its own copy of the few sources that it needs from libraries that use
# them, and the C++ runtime is linked in.
include(CheckLinkerFlag)
check_linker_flag(CXX "-static-libstdc++;-static-libgcc" RAILYARD_HAS_STATIC_RUNTIME)

set(topo ${PROJECT_SOURCE_DIR}/topo)
add_library(railyard-spank-base STATIC ${topo}/source/node/sysfs.cpp
            ${topo}/slurm/node_devices.cpp
            ${topo}/slurm/slurm_conf.cpp ${topo}/slurm/trusted_files.cpp)
target_compile_options(railyard-spank-base PUBLIC -ffunction-sections -fdata-sections)
target_link_libraries(railyard-spank-base PUBLIC railyard-config PRIVATE fmt::fmt-header-only)

# spank_railyard.so in OUTPUT_DIR, for the Slurm whose sources are given or else the installed one.
function(spank_plugin target output_dir slurm_source_dir)
  set(folder ${CMAKE_CURRENT_FUNCTION_LIST_DIR})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${target} MODULE ${sources})
  if(slurm_source_dir)
    target_include_directories(${target} SYSTEM PRIVATE ${slurm_source_dir})
  endif()
  target_link_libraries(${target} PRIVATE railyard-spank-base)
  target_link_options(${target} PRIVATE LINKER:--version-script=${folder}/exports.map
                      LINKER:--as-needed LINKER:--gc-sections)
  if(RAILYARD_HAS_STATIC_RUNTIME AND NOT RAILYARD_SANITIZE)
    target_link_options(${target} PRIVATE -static-libstdc++ -static-libgcc)
  endif()
  # exports.map hides all but the entry points.
  set_target_properties(${target} PROPERTIES PREFIX "" OUTPUT_NAME spank_railyard
                        CXX_VISIBILITY_PRESET default
                        LIBRARY_OUTPUT_DIRECTORY ${output_dir} LINK_DEPENDS ${folder}/exports.map)
endfunction()

find_path(SLURM_INCLUDE_DIR slurm/spank.h)
if(SLURM_SOURCE_DIR OR SLURM_INCLUDE_DIR)
  spank_plugin(spank_railyard ${PROJECT_BINARY_DIR}/lib/railyard "${SLURM_SOURCE_DIR}")
else()
  message(STATUS "slurm/spank.h was not found: skipping the SPANK plugin")
endif()
