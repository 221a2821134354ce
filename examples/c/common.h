// What both examples do: read a file, and run an engine once.
#pragma once

#include <ridgeline/c.h>
#include <stdio.h>
#include <stdlib.h>

static inline void check(rl_status status) {
  if (status == RL_OK) return;
  fprintf(stderr, "error: %s\n", rl_last_error());
  exit((int)status);
}

/// The caller frees the result.
static inline void* read_file(const char* path, size_t* size) {
  FILE* file = fopen(path, "rb");
  if (file == NULL || fseek(file, 0, SEEK_END) != 0) {
    perror(path);
    exit(RL_BAD_INPUT);
  }
  *size = (size_t)ftell(file);
  rewind(file);
  void* bytes = malloc(*size);
  *size = fread(bytes, 1, *size, file);
  fclose(file);
  return bytes;
}

/// Fills the engine's one input of floats with `fill`, and prints the first element of its first output.
static inline void run_once(const char* path, float fill) {
  size_t size = 0;
  void* bytes = read_file(path, &size);
  rl_engine* engine = NULL;
  check(rl_engine_from_memory(bytes, size, NULL, 0, NULL, &engine));
  free(bytes);

  const rl_port* port = rl_engine_inputs(engine, NULL);
  // A size that the model leaves open is the caller's to choose.
  int64_t* shape = calloc(port->rank + 1, sizeof(int64_t));
  for (size_t i = 0; i < port->rank; ++i) shape[i] = port->shape[i] < 0 ? 1 : port->shape[i];
  rl_tensor input = {NULL, RL_F32, shape, port->rank, RL_HOST};
  const size_t count = rl_tensor_bytes(&input) / sizeof(float);
  float* elements = input.data = malloc(count * sizeof(float));
  for (size_t i = 0; i < count; ++i) elements[i] = fill;

  rl_context* context = NULL;
  check(rl_context_create(engine, &context));
  const rl_tensor* outputs = NULL;
  check(rl_context_run(context, &input, 1, NULL, &outputs));
  printf("answer: %g\n", *(const float*)outputs[0].data);

  rl_context_destroy(context);
  rl_engine_destroy(engine);
  free(elements);
  free(shape);
}
