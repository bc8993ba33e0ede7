railyard_library(railyard-engine engine railyard-format Threads::Threads)

if(EXISTS ${CMAKE_CURRENT_SOURCE_DIR}/spank/CMakeLists.txt)
  add_subdirectory(spank)
endif()
