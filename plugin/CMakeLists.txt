find_program(SLURMCTLD slurmctld PATHS /usr/sbin /usr/local/sbin
             DOC "The slurmctld that the controller plugins' symbols are checked against")
set(OTHER_SLURM_SOURCE_DIR "" CACHE PATH "A second Slurm to test on; see contrib/rig/with-slurm")
set(OTHER_SLURMCTLD "" CACHE FILEPATH "As SLURMCTLD, for the second Slurm")

include(compat/controller_plugins.cmake)

railyard_library(railyard-engine engine railyard-history railyard-place Threads::Threads)

add_subdirectory(spank)

if(SLURM_SOURCE_DIR)
  controller_plugins("" ${PROJECT_BINARY_DIR}/lib/railyard/slurm ${SLURM_SOURCE_DIR} ${SLURMCTLD})
  add_custom_target(controller-plugins DEPENDS select_cons_tres topology_tree)
else()
  message(STATUS "SLURM_SOURCE_DIR is not set: skipping the controller plugins")
endif()

if(EXISTS "${OTHER_SLURM_SOURCE_DIR}")
  set(output_dir ${PROJECT_BINARY_DIR}/lib/railyard-other)
  set(others select_cons_tres-other topology_tree-other spank_railyard-other)
  controller_plugins(-other ${output_dir}/slurm ${OTHER_SLURM_SOURCE_DIR} "${OTHER_SLURMCTLD}")
  spank_plugin(spank_railyard-other ${output_dir} ${OTHER_SLURM_SOURCE_DIR})
  set_target_properties(${others} PROPERTIES EXCLUDE_FROM_ALL ON)
  add_custom_target(other-slurm-plugins DEPENDS ${others})
endif()
