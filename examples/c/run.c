// Runs an engine with the runtime library alone: run ENGINE

#include "common.h"

int main(int argc, char** argv) {
  if (argc != 2) return RL_BAD_INPUT;
  run_once(argv[1], 0.5F);
  return 0;
}
