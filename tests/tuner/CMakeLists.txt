ridgeline_test(tuner ridgeline_tuner)
