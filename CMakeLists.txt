cmake_minimum_required(VERSION 3.22)
project(Railyard VERSION 0.3.0 LANGUAGES C CXX
        DESCRIPTION "Rail-aware job placement for Slurm on GPU clusters")

set(SLURM_SOURCE_DIR "" CACHE PATH
    "Configured Slurm sources of the controller's exact version; empty skips its plugins")
set(RAILYARD_SANITIZE "" CACHE STRING "Value for -fsanitize=, such as address,undefined or thread")
option(RAILYARD_WERROR "Treat warnings as errors" OFF)
option(RAILYARD_TESTS "Build the tests" ON)
option(RAILYARD_BENCHMARKS "Build the benchmarks" OFF)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The libraries end up inside slurmctld, where only the plugins' entry points may show.
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_VISIBILITY_INLINES_HIDDEN ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

add_compile_options(-Wall -Wextra -Wshadow -Wno-missing-field-initializers)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION MATCHES "^12")
  # GCC bug 105329: a false warning on "literal" + std::string.
  add_compile_options(-Wno-restrict)
endif()
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_UNITY_BUILD)
  # GCC takes the sources that a unity file includes for headers.
  add_compile_options($<$<COMPILE_LANGUAGE:CXX>:-Wno-subobject-linkage>)
endif()
if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
  # A fused multiply-add rounds differently, so costs that tie on x86-64 would not tie here.
  add_compile_options(-ffp-contract=off)
endif()
if(RAILYARD_WERROR)
  add_compile_options(-Werror)
endif()
if(RAILYARD_SANITIZE)
  add_compile_options(-fsanitize=${RAILYARD_SANITIZE} -fno-sanitize-recover=all
                      -fno-omit-frame-pointer)
  add_link_options(-fsanitize=${RAILYARD_SANITIZE})
endif()
include_directories(${PROJECT_SOURCE_DIR})

include(GNUInstallDirs)
find_package(PkgConfig REQUIRED)
find_package(Threads REQUIRED)
find_package(fmt REQUIRED)
pkg_check_modules(jsoncpp REQUIRED IMPORTED_TARGET jsoncpp)

# A static library from every source file in FOLDER, linked to the remaining arguments.
function(railyard_library name folder)
  file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  add_library(${name} STATIC ${sources})
  target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

# The program build/bin/NAME from FOLDER/main.cpp. The rest of FOLDER becomes the library
# NAME-parts, so that tests can reach it.
function(railyard_program name folder)
  file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${folder}/*.cpp)
  list(FILTER sources EXCLUDE REGEX "/main\\.cpp$")
  add_library(${name}-parts STATIC ${sources})
  # A unity build joins each folder by itself.
  set_target_properties(${name}-parts PROPERTIES UNITY_BUILD_MODE GROUP)
  foreach(source ${sources})
    cmake_path(GET source PARENT_PATH parent)
    cmake_path(GET parent FILENAME group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  target_link_libraries(${name}-parts PUBLIC railyard-common ${ARGN})
  add_executable(${name} ${folder}/main.cpp)
  target_link_libraries(${name} PRIVATE ${name}-parts)
  set_target_properties(${name} PROPERTIES RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR}/bin)
endfunction()

add_subdirectory(topo)
add_subdirectory(daemon)
add_subdirectory(plugin)
add_subdirectory(contrib/packaging)
if(RAILYARD_TESTS)
  enable_testing()
  add_subdirectory(tests)
endif()
