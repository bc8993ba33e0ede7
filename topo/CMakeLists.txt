pkg_check_modules(hwloc REQUIRED IMPORTED_TARGET hwloc)
pkg_check_modules(expat REQUIRED IMPORTED_TARGET expat)
pkg_check_modules(ibnetdisc REQUIRED IMPORTED_TARGET libibnetdisc libibmad libibumad)
pkg_check_modules(ibverbs REQUIRED IMPORTED_TARGET libibverbs)
find_library(PMI2_LIBRARY pmi2 REQUIRED)
find_path(RAPIDJSON_INCLUDE_DIR rapidjson/encodedstream.h REQUIRED)
# The archive comes first, for the SPANK plugin's sake; see below.
find_library(UNISTRING_LIBRARY NAMES libunistring.a unistring REQUIRED)

railyard_library(railyard-base base ${UNISTRING_LIBRARY})
target_include_directories(railyard-base SYSTEM PRIVATE ${RAPIDJSON_INCLUDE_DIR})
railyard_library(railyard-json json railyard-base PkgConfig::jsoncpp)
railyard_library(railyard-model model railyard-base)
railyard_library(railyard-hints hints railyard-model)
foreach(part infer place health)
  railyard_library(railyard-${part} ${part} railyard-model fmt::fmt)
endforeach()
railyard_library(railyard-config config railyard-hints)
railyard_library(railyard-store store railyard-config railyard-infer railyard-health railyard-json)
railyard_library(railyard-history history railyard-store)
railyard_library(railyard-ib source/ib railyard-health PkgConfig::ibnetdisc)
railyard_library(railyard-node source/node railyard-infer PkgConfig::hwloc PkgConfig::expat
                 PkgConfig::ibverbs ${CMAKE_DL_LIBS})
railyard_library(railyard-lldp source/lldp railyard-infer railyard-json)
railyard_library(railyard-slurm slurm railyard-history)
railyard_library(railyard-report report railyard-history)
include(report/page.cmake)
railyard_library(railyard-sim sim railyard-place railyard-lldp)
railyard_library(railyard-site site railyard-slurm railyard-place railyard-ib railyard-node
                 railyard-lldp)
railyard_library(railyard-sweep sweep railyard-slurm railyard-ib railyard-lldp railyard-report)
railyard_library(railyard-verbs probe railyard-site PkgConfig::ibverbs ${PMI2_LIBRARY}
                 Threads::Threads)

# The SPANK plugin links these, and must load no shared library of its own.
foreach(part base model hints config)
  target_link_libraries(railyard-${part} PRIVATE fmt::fmt-header-only)
  target_compile_options(railyard-${part} PRIVATE -ffunction-sections -fdata-sections)
endforeach()
