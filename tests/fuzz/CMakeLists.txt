# Only clang has libFuzzer, and it needs every library instrumented. tests/fuzz/run sets both up.
if(RAILYARD_SANITIZE MATCHES "fuzzer-no-link")
  add_executable(fuzz-readers readers.cpp)
  target_link_libraries(fuzz-readers PRIVATE railyard-parts)
  target_link_options(fuzz-readers PRIVATE -fsanitize=fuzzer)
endif()
