ridgeline_test(knobs ridgeline_knobs)
