if(TARGET ridgeline_cuda)
  ridgeline_test(cuda ridgeline_cuda ridgeline_test_support)
endif()
