ccl_add_library(CCLAnalysis
  Buffers.cpp
  Calls.cpp
  Counterparts.cpp
  LiveBytes.cpp
  Matching.cpp
  RankClasses.cpp
  Tracing.cpp
  Uniformity.cpp
  LINK CCLDialect)
