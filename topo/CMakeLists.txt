pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(expat REQUIRED IMPORTED_TARGET expat)
pkg_check_modules(ibnetdisc REQUIRED IMPORTED_TARGET libibnetdisc libibmad libibumad)

railyard_library(railyard-model model)
foreach(part generate infer place hints health)
  railyard_library(railyard-${part} ${part} railyard-model fmt::fmt)
endforeach()
railyard_library(railyard-format format railyard-infer railyard-place railyard-hints
                 railyard-health PkgConfig::jsoncpp)
railyard_library(railyard-source source railyard-infer PkgConfig::hwloc PkgConfig::expat
                 PkgConfig::ibnetdisc)
