find_package(CLI11 REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)

railyard_library(railyard-common common railyard-slurm CLI11::CLI11)
target_compile_definitions(railyard-common PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")

railyard_program(railyard railyard railyard-site railyard-sim railyard-report)
railyard_program(railyardd railyardd railyard-sweep PkgConfig::systemd Threads::Threads)
railyard_program(railyard-probe probe railyard-verbs)
