ccl_add_library(CCLToRuntime
  CCLToRuntime.cpp
  EntryLowering.cpp
  Manifest.cpp
  PropagateErrors.cpp
  RuntimeBuilder.cpp
  DEPENDS CCLConversionPassesIncGen
  LINK CCLTransforms)
