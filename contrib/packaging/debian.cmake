# The .deb files, through CPack.

file(STRINGS ${SLURM_SOURCE_DIR}/META meta REGEX "^[ \t]*(Major|Minor|Micro):")
string(REGEX MATCHALL "[0-9]+" slurm "${meta}")
list(GET slurm 0 major)
list(GET slurm 1 minor)
list(GET slurm 2 micro)
math(EXPR next_minor "${minor} + 1")
math(EXPR next_micro "${micro} + 1")

# Either Debian's package or SchedMD's, at a version from FIRST up to but not including END.
function(slurm_dependency variable debian schedmd first end)
  set(${variable} "${debian} (>= ${first}) | ${schedmd} (>= ${first}), \
${debian} (<< ${end}~) | ${schedmd} (<< ${end}~)" PARENT_SCOPE)
endfunction()

# Slurm skips a controller plugin of another micro version and a SPANK plugin of another release.
# These bounds make apt say so when Slurm is upgraded.
slurm_dependency(same_controller slurmctld slurm-smd-slurmctld
                 ${major}.${minor}.${micro} ${major}.${minor}.${next_micro})
slurm_dependency(same_release slurm-wlm-basic-plugins slurm-smd
                 ${major}.${minor} ${major}.${next_minor})

set(CPACK_GENERATOR DEB)
set(CPACK_DEB_COMPONENT_INSTALL ON)
set(CPACK_COMPONENTS_ALL tools node controller)
set(CPACK_PACKAGE_CONTACT "The Railyard developers")
set(CPACK_PACKAGE_DESCRIPTION_SUMMARY "rail-aware job placement for Slurm")
set(CPACK_STRIP_FILES ON)
set(CPACK_DEBIAN_FILE_NAME DEB-DEFAULT)
set(CPACK_DEBIAN_PACKAGE_RELEASE 1+slurm${major}.${minor}.${micro})
set(CPACK_DEBIAN_PACKAGE_SECTION admin)
set(CPACK_DEBIAN_PACKAGE_SHLIBDEPS ON)
set(CPACK_DEBIAN_PACKAGE_CONTROL_STRICT_PERMISSION ON)
set(tools "railyard (>= ${PROJECT_VERSION})")

set(CPACK_DEBIAN_TOOLS_PACKAGE_NAME railyard)
set(CPACK_DEBIAN_TOOLS_DESCRIPTION "The railyard command and railyardd, which maps the fabric.")
# Older plugins may refuse the map that this railyardd writes.
set(CPACK_DEBIAN_TOOLS_PACKAGE_BREAKS "railyard-slurmctld (<< ${PROJECT_VERSION})")
file(GLOB CPACK_DEBIAN_TOOLS_PACKAGE_CONTROL_EXTRA ${CMAKE_CURRENT_SOURCE_DIR}/debian/*)

set(CPACK_DEBIAN_NODE_PACKAGE_NAME railyard-node)
set(CPACK_DEBIAN_NODE_DESCRIPTION "The SPANK plugin and the probe, for compute and login nodes.")
set(CPACK_DEBIAN_NODE_PACKAGE_DEPENDS "${tools}, ${same_release}")
set(CPACK_DEBIAN_NODE_PACKAGE_RECOMMENDS ibverbs-providers)

set(CPACK_DEBIAN_CONTROLLER_PACKAGE_NAME railyard-slurmctld)
set(CPACK_DEBIAN_CONTROLLER_DESCRIPTION
    "The select and topology plugins for slurmctld ${major}.${minor}.${micro}.")
set(CPACK_DEBIAN_CONTROLLER_PACKAGE_DEPENDS "${tools}, ${same_controller}")

include(CPack)
