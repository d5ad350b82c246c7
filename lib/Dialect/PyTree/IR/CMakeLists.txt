ccl_add_library(CCLPyTreeDialect PyTreeOps.cpp PyTreeTypes.cpp
  DEPENDS PyTreeOpsIncGen)
