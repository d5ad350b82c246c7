//===- Passes.td - Conversions out of the ccl dialect ---------------------===//

#ifndef CCL_CONVERSION_PASSES_TD
#define CCL_CONVERSION_PASSES_TD

include "mlir/Pass/PassBase.td"

def ConvertCCLToRuntimePass : Pass<"convert-ccl-to-runtime", "ModuleOp"> {
  let summary = "Turn ops on memrefs into calls of the runtime";
  let description = [{
    All that is constant about an op goes into the program's manifest, so that a
    call passes only a site's number and what the compiler could not know.
    Allocations go to the runtime's pool. Every function takes the instance and
    returns a status, and a `cf.assert` follows each call that can fail.
  }];
  let options = [
    Option<"cpu", "cpu", "std::string", "\"\"",
           "The processor level that the loader must find, such as x86-64-v3">,
  ];
  let dependentDialects = [
    "arith::ArithDialect", "cf::ControlFlowDialect", "LLVM::LLVMDialect",
    "memref::MemRefDialect", "scf::SCFDialect",
  ];
}

def PropagateErrorsPass : Pass<"ccl-propagate-errors", "ModuleOp"> {
  let summary = "Return from the function where `cf.assert` would abort";
  let description = [{
    Runs after `--convert-ccl-to-runtime` and `--convert-scf-to-cf`.
  }];
  let dependentDialects = ["arith::ArithDialect", "ub::UBDialect"];
}

#endif // CCL_CONVERSION_PASSES_TD
