ridgeline_test(passes ridgeline_passes ridgeline_ops fmt::fmt)
