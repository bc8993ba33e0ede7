find_package(CLI11 REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
find_library(PMI2_LIBRARY pmi2 REQUIRED)

railyard_library(railyard-common common railyard-slurm CLI11::CLI11)
target_compile_definitions(railyard-common PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")

railyard_program(railyard railyard railyard-sim railyard-ib railyard-node railyard-report)
railyard_program(railyardd railyardd railyard-ib railyard-report PkgConfig::systemd
                 Threads::Threads)
railyard_program(railyard-probe probe PkgConfig::ibverbs ${PMI2_LIBRARY} Threads::Threads)
