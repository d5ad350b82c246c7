add_subdirectory(StandIn)
