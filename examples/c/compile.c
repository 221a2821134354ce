// Builds a model from its bytes and runs it. Then it tunes it, and cancels after two routes:
// compile MODEL SAMPLES

#include "common.h"

struct watch {
  rl_options* options;
  int trials;
};

static void on_progress(void* user, const rl_progress* progress) {
  struct watch* watch = user;
  if (!progress->measured) return;
  printf("trial: %.3g ms by '%s'\n", progress->latency_ms, progress->subject);
  if (++watch->trials == 2) rl_options_cancel(watch->options);
}

int main(int argc, char** argv) {
  if (argc != 3) return RL_BAD_INPUT;
  size_t size = 0;
  void* bytes = read_file(argv[1], &size);
  rl_model* model = NULL;
  check(rl_model_from_memory(bytes, size, &model));

  struct watch watch = {NULL, 0};
  check(rl_options_create(&watch.options));
  check(rl_options_set(watch.options, "data", argv[2]));
  check(rl_build(model, "built.engine", watch.options, NULL));
  run_once("built.engine", 0.25F);

  check(rl_options_set(watch.options, "tolerance", "0.01"));
  check(rl_options_set_progress(watch.options, on_progress, &watch));
  const rl_status status = rl_tune(model, "tuned.engine", watch.options, NULL);
  if (status == RL_CANCELLED) {
    printf("cancelled: %s\n", rl_last_error());
  } else {
    check(status);
  }
  run_once("tuned.engine", 1);

  rl_options_destroy(watch.options);
  rl_model_destroy(model);
  free(bytes);
  return 0;
}
