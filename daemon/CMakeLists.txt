find_package(CLI11 REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

# Each maker of Slurm's packages ships libpmi2 under a name of its own, and some not at all.
if(SLURM_SOURCE_DIR)
  set(pmi2 ${SLURM_SOURCE_DIR}/contribs/pmi2)
  add_library(slurm-pmi2 STATIC ${pmi2}/pmi2_api.c ${pmi2}/pmi2_util.c)
  set_target_properties(slurm-pmi2 PROPERTIES UNITY_BUILD OFF EXPORT_COMPILE_COMMANDS OFF)
  target_compile_options(slurm-pmi2 PRIVATE -w)
  target_include_directories(slurm-pmi2 SYSTEM PUBLIC ${pmi2})
  set(PMI2_LIBRARY slurm-pmi2)
else()
  find_library(PMI2_LIBRARY pmi2 REQUIRED)
endif()

railyard_library(railyard-common common railyard-slurm railyard-lldp railyard-place CLI11::CLI11)
target_compile_definitions(railyard-common PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")

railyard_program(railyard railyard railyard-sim railyard-ib railyard-listing)
include(railyard/pages/page.cmake)
railyard_program(railyardd railyardd railyard-ib railyard-listing PkgConfig::systemd Threads::Threads)
railyard_program(railyard-probe probe ${PMI2_LIBRARY} Threads::Threads)
