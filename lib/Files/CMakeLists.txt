add_library(CCLFiles STATIC ArrayFile.cpp Npy.cpp Safetensors.cpp)
target_link_libraries(CCLFiles PUBLIC CCLSupport fmt::fmt nlohmann_json::nlohmann_json)
target_compile_options(CCLFiles PRIVATE -O1)
