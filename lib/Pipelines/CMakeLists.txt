ccl_add_library(CCLPipelines
  PipelineToLLVM.cpp
  Pipelines.cpp
  Registration.cpp
  SharedLibrary.cpp
  Source.cpp
  LINK CCLCompute CCLToRuntime)

# Compiled programs are linked by lld, with the helpers for 16-bit floats.
find_program(CCL_LINKER ld.lld HINTS ${LLVM_TOOLS_BINARY_DIR} REQUIRED)
execute_process(
  COMMAND ${CMAKE_CXX_COMPILER} --rtlib=compiler-rt --print-libgcc-file-name
  OUTPUT_VARIABLE builtins OUTPUT_STRIP_TRAILING_WHITESPACE)
target_compile_definitions(CCLPipelines PRIVATE
  CCL_LINKER="${CCL_LINKER}" CCL_BUILTINS_LIBRARY="${builtins}")
