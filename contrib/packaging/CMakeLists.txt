# What `cmake --install` and contrib/package lay down. Each component is one package.

# `railyard setup` finds the plugins at ../lib/railyard from the program, as in the build tree.
set(library_dir lib/railyard)

# All that is installed, without the tests.
add_custom_target(product)
add_dependencies(product railyard railyardd railyard-probe spank_railyard)

install(TARGETS railyard railyardd DESTINATION bin COMPONENT tools)
install(TARGETS railyard-probe DESTINATION bin COMPONENT node)
install(TARGETS spank_railyard DESTINATION ${library_dir} COMPONENT node)
# PluginDir names this folder on every host, with or without the plugins.
install(DIRECTORY DESTINATION ${library_dir}/slurm COMPONENT tools)
if(TARGET select_cons_tres)
  add_dependencies(product controller-plugins)
  install(TARGETS select_cons_tres topology_tree DESTINATION ${library_dir}/slurm
          COMPONENT controller)
  install(FILES ${SLURM_SOURCE_DIR}/contribs/pmi2/COPYRIGHT RENAME copyright.pmi2
          DESTINATION ${CMAKE_INSTALL_DATADIR}/doc/railyard-node COMPONENT node)
endif()

# The prefix is known only when installing: CPack and `--prefix` both change it.
set(unit ${CMAKE_CURRENT_BINARY_DIR}/railyardd.service)
install(CODE "
  file(READ \"${PROJECT_SOURCE_DIR}/etc/railyardd.service\" text)
  string(REPLACE /usr/bin/ \${CMAKE_INSTALL_PREFIX}/bin/ text \"\${text}\")
  file(WRITE \"${unit}\" \"\${text}\")" COMPONENT tools)
install(FILES ${unit} DESTINATION lib/systemd/system COMPONENT tools)

set(doc_dir ${CMAKE_INSTALL_DATADIR}/doc/railyard)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/docs/ DESTINATION ${doc_dir} COMPONENT tools)
install(DIRECTORY ${PROJECT_SOURCE_DIR}/etc/ DESTINATION ${doc_dir}/examples COMPONENT tools
        FILES_MATCHING PATTERN "*.conf")
install(FILES ../railyard-alerts.yml ../railyard-dashboard.json DESTINATION ${doc_dir}/examples
        COMPONENT tools)
install(FILES ${PROJECT_SOURCE_DIR}/LICENSE DESTINATION ${doc_dir} RENAME copyright COMPONENT tools)
install(FILES ../completion.bash DESTINATION ${CMAKE_INSTALL_DATADIR}/bash-completion/completions
        RENAME railyard COMPONENT tools)

# The man page NAME(SECTION) is docs/PAGE.md, so that each fact is written once.
function(man_page name section page summary component)
  set(source ${PROJECT_SOURCE_DIR}/docs/${page}.md)
  set(output ${PROJECT_BINARY_DIR}/man/${name}.${section}.gz)
  set(script ${CMAKE_CURRENT_SOURCE_DIR}/man-page)
  add_custom_command(OUTPUT ${output} DEPENDS ${source} ${script} VERBATIM
    COMMAND ${script} ${source} ${output} ${name} ${section} ${summary} ${PROJECT_VERSION})
  add_custom_target(man-${name} ALL DEPENDS ${output})
  add_dependencies(product man-${name})
  install(FILES ${output} DESTINATION ${CMAKE_INSTALL_MANDIR}/man${section} COMPONENT ${component})
endfunction()

find_program(LOWDOWN lowdown)
if(LOWDOWN)
  man_page(railyard 1 commands "map a fabric's rails and place Slurm jobs on them" tools)
  man_page(railyard.conf 5 configuration "Railyard's settings" tools)
  man_page(railyardd 8 daemon "keep the rail map current" tools)
  man_page(railyard-probe 1 probe "test a job's rails with RDMA verbs" node)
else()
  message(STATUS "lowdown is not installed: skipping the man pages")
endif()

if(TARGET select_cons_tres)
  include(debian.cmake)
endif()
