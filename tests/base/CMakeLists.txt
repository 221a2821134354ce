ridgeline_test(base ridgeline_base)
