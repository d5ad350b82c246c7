//===- Registration.cpp - Dialects and passes by name ---------------------===//

#include "ccl/Compute/Passes.h"
#include "ccl/Conversion/Passes.h"
#include "ccl/Dialect/CCL/IR/CCL.h"
#include "ccl/Dialect/CCL/Transforms/Passes.h"
#include "ccl/Pipelines/Pipelines.h"

#include "mlir/InitAllDialects.h"
#include "mlir/InitAllExtensions.h"

using namespace mlir;

void ccl::registerDialects(DialectRegistry &registry) {
  registerAllDialects(registry);
  registerAllExtensions(registry);
  registry.insert<CCLDialect, pytree::PyTreeDialect>();
  registerBufferizationModels(registry);
}

void ccl::registerPasses() {
  registerCCLPasses();
  registerCCLConversionPasses();
  registerCCLComputePasses();
  PassPipelineRegistration<PipelineOptions>(
      "ccl-pipeline", "Compile a ccl program from value form to runtime calls",
      buildPipeline);
}
