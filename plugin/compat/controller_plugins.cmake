# Builds the select and topology wrappers against one tree of Slurm's sources.

set(plugin_root ${CMAKE_CURRENT_SOURCE_DIR})

# Writes OUTPUT: a FORWARD_TO_STOCK for each function that Slurm's LOADER file asks for and that
# ENTRY does not define.
function(write_forwards output entry loader)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${entry} ${loader})
  set(symbol "(select_p|topology_p|topo)_[a-z0-9_]+")
  file(STRINGS ${loader} wanted REGEX "^[ \t]*\"${symbol}\"")
  if(NOT wanted)
    message(FATAL_ERROR "${loader} names no plugin functions; see docs/development.md")
  endif()
  file(READ ${entry} wrapped)
  set(text "")
  foreach(line ${wanted})
    string(REGEX MATCH ${symbol} function "${line}")
    if(NOT wrapped MATCHES "\nint ${function}\\(")
      string(APPEND text "FORWARD_TO_STOCK(${function})\n")
    endif()
  endforeach()
  file(CONFIGURE OUTPUT ${output} CONTENT "${text}")
endfunction()

# Sets RESULT to SLURMCTLD and its libslurmfull, or to nothing if they are not of SOURCE's version.
function(find_symbol_providers result source slurmctld)
  file(STRINGS ${source}/config.h version REGEX "define SLURM_VERSION_STRING")
  string(REGEX MATCH "[0-9][0-9.]+" version "${version}")
  set(${result} "" PARENT_SCOPE)
  if(EXISTS "${slurmctld}")
    get_filename_component(prefix ${slurmctld}/../.. ABSOLUTE)
    file(GLOB library ${prefix}/lib*/slurm*/libslurmfull.so ${prefix}/lib/*/slurm*/libslurmfull.so)
    foreach(binary ${slurmctld} ${library})
      file(STRINGS ${binary} found REGEX "(^| )${version}($|[^0-9])" LIMIT_COUNT 1)
      if(found)
        set(${result} ${slurmctld} ${library} PARENT_SCOPE)
        return()
      endif()
    endforeach()
  endif()
  message(WARNING "No slurmctld ${version} to check the plugins' symbols against: "
                  "set -DSLURMCTLD to one")
endfunction()

# OUTPUT_DIR/NAME.so from the C files of FOLDER and compat/. Reads controller_plugins' variables.
function(controller_plugin name folder loader)
  set(target ${name}${suffix})
  set(generated ${CMAKE_CURRENT_BINARY_DIR}/${target}.include)
  set(exports ${plugin_root}/compat/exports.map)
  write_forwards(${generated}/${name}.forwards ${plugin_root}/${folder}/entry.c ${loader})
  file(GLOB sources CONFIGURE_DEPENDS ${plugin_root}/${folder}/*.c ${plugin_root}/compat/*.c)
  add_library(${target} MODULE ${sources})
  set_target_properties(${target} PROPERTIES
    OUTPUT_NAME ${name} PREFIX "" LIBRARY_OUTPUT_DIRECTORY ${output_dir}
    C_STANDARD 11 UNITY_BUILD OFF LINK_DEPENDS ${exports})
  target_include_directories(${target} SYSTEM PRIVATE ${source})
  target_include_directories(${target} PRIVATE ${generated})
  target_compile_definitions(${target} PRIVATE RAILYARD_VERSION="${PROJECT_VERSION}")
  # Lazy binding lets clients, which lack the controller's functions, load the plugin.
  target_compile_options(${target} PRIVATE -fplt -Werror=implicit-function-declaration)
  # It stays loaded, for its signal handlers and for a thread that hangs in a file.
  target_link_options(${target} PRIVATE LINKER:-z,nodelete
    LINKER:-z,lazy LINKER:-Bsymbolic LINKER:--gc-sections LINKER:--version-script=${exports})
  target_link_libraries(${target} PRIVATE railyard-engine ${CMAKE_DL_LIBS})
  if(providers)
    add_custom_command(TARGET ${target} POST_BUILD VERBATIM
      COMMAND ${plugin_root}/compat/check-symbols $<TARGET_FILE:${target}> ${providers})
  endif()
endfunction()

# The targets select_cons_tres and topology_tree, with SUFFIX added to their names.
function(controller_plugins suffix output_dir source slurmctld)
  if(NOT EXISTS ${source}/config.h OR NOT EXISTS ${source}/src/slurmctld)
    message(FATAL_ERROR "${source} does not hold configured Slurm sources: run ./configure there, "
                        "or use contrib/rig/slurm-headers")
  endif()
  find_symbol_providers(providers ${source} "${slurmctld}")
  if(EXISTS ${source}/src/interfaces)
    controller_plugin(select_cons_tres select ${source}/src/interfaces/select.c)
    controller_plugin(topology_tree topology ${source}/src/interfaces/topology.c)
  else()
    controller_plugin(select_cons_tres select ${source}/src/common/select.c)
    controller_plugin(topology_tree topology ${source}/src/common/slurm_topology.c)
  endif()
endfunction()
