ccl_add_passes(CCL)
