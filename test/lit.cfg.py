import os

import lit.formats

config.name = "mlir-ccl"
config.test_format = lit.formats.ShTest()
config.suffixes = [".mlir"]
config.excludes = ["Execution", "Runtime", "StandIn"]
config.test_source_root = os.path.dirname(__file__)
config.environment["PATH"] = os.pathsep.join([*config.tool_folders, os.environ["PATH"]])
