//===- ccl-opt.cpp - Runs passes on ccl programs --------------------------===//

#include "ccl/Pipelines/Driver.h"
#include "ccl/Pipelines/Pipelines.h"

#include "mlir/InitAllPasses.h"
#include "mlir/Support/FileUtilities.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/ToolOutputFile.h"
#include "llvm/Support/WithColor.h"

using namespace mlir;

int main(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  ccl::exitWithFailureOnCrash();
  registerAllPasses();
  ccl::registerPasses();
  DialectRegistry registry;
  ccl::registerDialects(registry);
  auto [inputPath, outputPath] = registerAndParseCLIOptions(
      argc, argv, "Runs passes on ccl programs\n", registry);
  MlirOptMainConfig config = MlirOptMainConfig::createFromCLOptions();
  if (config.shouldShowDialects() || config.shouldListPasses())
    return asMainReturnCode(MlirOptMain(
        llvm::outs(), llvm::MemoryBuffer::getMemBuffer(""), registry, config));

  std::string error;
  std::unique_ptr<llvm::MemoryBuffer> input = ccl::readSource(inputPath, error);
  std::unique_ptr<llvm::ToolOutputFile> output =
      input ? openOutputFile(outputPath, &error) : nullptr;
  if (!output) {
    llvm::WithColor::error() << error << "\n";
    return 1;
  }
  if (failed(MlirOptMain(output->os(), std::move(input), registry, config)))
    return 1;
  output->keep();
  return 0;
}
