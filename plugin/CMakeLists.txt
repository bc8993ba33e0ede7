railyard_library(railyard-engine engine railyard-format Threads::Threads)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/spank/CMakeLists.txt)
  add_subdirectory(spank)
endif()

if(NOT SLURM_SOURCE_DIR)
  message(STATUS "SLURM_SOURCE_DIR is not set: skipping the controller plugins")
  return()
endif()
if(NOT EXISTS ${SLURM_SOURCE_DIR}/config.h OR NOT EXISTS ${SLURM_SOURCE_DIR}/src/slurmctld)
  message(FATAL_ERROR "SLURM_SOURCE_DIR=${SLURM_SOURCE_DIR} does not hold configured Slurm "
                      "sources: run ./configure there, or use contrib/rig/slurm-headers")
endif()

# Writes NAME.forwards: a FORWARD_TO_STOCK for each function that Slurm's loader asks for and that
# FOLDER/entry.c does not wrap. The loader is the one of the remaining arguments that exists.
function(write_forwards name folder)
  list(TRANSFORM ARGN PREPEND ${SLURM_SOURCE_DIR}/src/)
  file(GLOB loader ${ARGN})
  set(symbol "(select_p|topology_p|topo)_[a-z_]+")
  file(STRINGS "${loader}" wanted REGEX "^[ \t]*\"${symbol}\",")
  file(READ ${folder}/entry.c entry)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${folder}/entry.c ${loader})
  set(text "")
  foreach(line ${wanted})
    string(REGEX MATCH ${symbol} function "${line}")
    if(NOT entry MATCHES "STOCK\\(${function}\\)")
      string(APPEND text "FORWARD_TO_STOCK(${function})\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${name}.forwards CONTENT "${text}")
endfunction()

# build/lib/railyard/slurm/NAME.so, from the C files of FOLDER and compat/.
function(controller_plugin name folder)
  write_forwards(${name} ${folder} ${ARGN})
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c compat/*.c)
  add_library(${name} MODULE ${sources})
  set(exports ${CMAKE_CURRENT_SOURCE_DIR}/compat/exports.map)
  set_target_properties(${name} PROPERTIES
    PREFIX "" C_STANDARD 11 UNITY_BUILD OFF LINK_DEPENDS ${exports}
    LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/lib/railyard/slurm)
  target_include_directories(${name} SYSTEM PRIVATE ${SLURM_SOURCE_DIR})
  target_include_directories(${name} PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
  target_compile_definitions(${name} PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")
  # Lazy binding lets clients, which lack the controller's functions, load the plugin.
  target_compile_options(${name} PRIVATE -fplt -Werror=implicit-function-declaration)
  target_link_options(${name} PRIVATE
    LINKER:-z,lazy LINKER:-Bsymbolic LINKER:--gc-sections LINKER:--version-script=${exports})
  target_link_libraries(${name} PRIVATE railyard-engine ${CMAKE_DL_LIBS})
  add_dependencies(controller-plugins ${name})
endfunction()

add_custom_target(controller-plugins)
controller_plugin(select_cons_tres select interfaces/select.c common/select.c)
controller_plugin(topology_tree topology interfaces/topology.c common/slurm_topology.c)
