add_executable(ccl-bench
  Floor.cpp MpiByHand.cpp Workload.cpp ccl-bench.cpp)
target_include_directories(ccl-bench PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_compile_definitions(ccl-bench PRIVATE OMPI_SKIP_MPICXX)
# The peer's own loops get this machine's best code.
target_compile_options(ccl-bench PRIVATE -march=native)
target_link_libraries(ccl-bench PRIVATE
  cclrt MPI::MPI_C fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)

add_executable(ccl-bench-gpu ccl-bench-gpu.cpp)
target_include_directories(ccl-bench-gpu PRIVATE ${PROJECT_SOURCE_DIR}/lib/Runtime)
target_link_libraries(ccl-bench-gpu PRIVATE cclrt fmt::fmt ${CMAKE_DL_LIBS})
