ccl_add_passes(CCLCompute)
