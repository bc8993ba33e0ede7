find_package(CLI11 REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
find_library(PMI2_LIBRARY pmi2 REQUIRED)

railyard_library(railyard-common common railyard-slurm railyard-lldp CLI11::CLI11)
target_compile_definitions(railyard-common PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")

railyard_program(railyard railyard railyard-sim railyard-ib railyard-listing)
include(railyard/pages/page.cmake)
railyard_program(railyardd railyardd railyard-ib railyard-listing PkgConfig::systemd Threads::Threads)
railyard_program(railyard-probe probe ${PMI2_LIBRARY} Threads::Threads)
