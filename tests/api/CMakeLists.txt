ridgeline_test(api ridgeline_api)
