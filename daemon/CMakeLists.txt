find_package(CLI11 REQUIRED)
pkg_check_modules(systemd REQUIRED IMPORTED_TARGET libsystemd)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
find_library(PMI2_LIBRARY pmi2 REQUIRED)

railyard_library(railyard-cli cli railyard-format CLI11::CLI11)
target_compile_definitions(railyard-cli PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")

railyard_program(railyard railyard railyard-generate railyard-source)
railyard_program(railyardd railyardd railyard-source PkgConfig::systemd Threads::Threads)
railyard_program(railyard-probe probe PkgConfig::ibverbs ${PMI2_LIBRARY} Threads::Threads)
