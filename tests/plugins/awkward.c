// A plugin that uses the corners of the interface, and has faults on purpose. tests/cli/test_plugins.py
// compiles it.

#include <dlfcn.h>
#include <ridgeline/plugin.h>
#include <string.h>

#ifndef VERSION
#define VERSION "1"
#endif
#ifndef NAME
#define NAME "awkward"
#endif
#ifndef ABI
#define ABI RL_PLUGIN_ABI
#endif
#ifndef EXTRA
#define EXTRA 0
#endif

static const rl_attribute* attribute(const rl_attribute* all, size_t count, const char* name) {
  for (size_t i = 0; i < count; ++i) {
    if (strcmp(all[i].name, name) == 0) return &all[i];
  }
  return NULL;
}

// test.Repeat gives `times` copies of a vector, through its workspace, and then the length of the text
// `label` plus that of its optional third input.

static const char* repeat_shapes(rl_shaping* node) {
  const int64_t times = attribute(node->attributes, node->attribute_count, "times")->integers[0];
  rl_size length = node->combine(node, node->inputs[0].shape[0], RL_MULTIPLY, node->number(node, times));
  length = node->combine(node, length, RL_ADD, node->number(node, EXTRA));
  node->set_output(node, 0, RL_F32, &length, 1);
  node->set_output(node, 1, RL_I64, NULL, 0);
  return NULL;
}

static const char* repeat_accept(const rl_layer* layer, size_t* workspace_bytes) {
  *workspace_bytes = layer->inputs[0].shape[0] * sizeof(float);
  return layer->inputs[0].type == RL_F32 ? NULL : "only floats repeat";
}

static const char* repeat_run(const rl_layer* layer, const rl_launch* launch) {
  const int64_t length = layer->inputs[0].shape[0];
  if (*(const float*)launch->inputs[0] == 13) return "thirteen is unlucky";
  memcpy(launch->workspace, launch->inputs[0], length * sizeof(float));
  for (int64_t i = 0; i < layer->outputs[0].shape[0]; ++i)
    ((float*)launch->outputs[0])[i] = ((float*)launch->workspace)[i % length];
  if (layer->output_count < 2) return NULL;
  const rl_attribute* label = attribute(layer->attributes, layer->attribute_count, "label");
  const int has_third = layer->input_count > 2 && !layer->inputs[1].is_given;
  *(int64_t*)launch->outputs[1] =
      (label ? (int64_t)label->count : 0) + (has_third ? layer->inputs[2].shape[0] : 0);
  return NULL;
}

// test.Copy has a kernel for each device. So has test.Negate, whose kernels disagree with its body.

static const char* copy_shapes(rl_shaping* node) {
  node->set_output(node, 0, node->inputs[0].type, node->inputs[0].shape, node->inputs[0].rank);
  return NULL;
}

static size_t bytes_of(const rl_operand* floats) {
  size_t bytes = sizeof(float);
  for (size_t axis = 0; axis < floats->rank; ++axis) bytes *= floats->shape[axis];
  return bytes;
}

static const char* copy_on_cpu(const rl_layer* layer, const rl_launch* launch) {
  memcpy(launch->outputs[0], launch->inputs[0], bytes_of(&layer->inputs[0]));
  return NULL;
}

static const char* copy_on_gpu(const rl_layer* layer, const rl_launch* launch) {
  int (*copy)(void*, const void*, size_t, void*) = NULL;
  *(void**)&copy = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemcpyDtoDAsync_v2");
  const int status = copy(launch->outputs[0], launch->inputs[0], bytes_of(&layer->inputs[0]), launch->stream);
  return status == 0 ? NULL : "the copy failed";
}

// A softmax that is fast and wrong.
static const char* idle(const rl_layer* layer, const rl_launch* launch) {
  (void)layer, (void)launch;
  return NULL;
}

const rl_plugin* ridgeline_plugin(void) {
  static const char* const repeat_attributes[] = {"times", "label", NULL};
  static const char* const softmax_attributes[] = {"axis", NULL};
  static const rl_operator operators[] = {
      {"test.Repeat", repeat_attributes, repeat_shapes, .cpu = {repeat_accept, repeat_run, 0}},
      {"test.Copy", NULL, copy_shapes, .cpu = {.run = copy_on_cpu}, .cuda = {.run = copy_on_gpu}},
      {"test.OnGpu", NULL, copy_shapes, .cuda = {.run = copy_on_gpu}},
      {"test.Negate", NULL, copy_shapes, .cpu = {.run = copy_on_cpu}, .cuda = {.run = copy_on_gpu},
       .body = "Negate (x) => (y) { y = Neg (x) }"},
      {"Sign", .body = "Sign (x) => (y) { s = Sign (x) y = Add (s, s) }"},
      {"test.Garbled", .body = "Garbled (x) => (y) { y = "}};
  static const rl_tactic tactic = {"idle", "softmax", softmax_attributes, 1, {.run = idle}, {.run = idle}};
  static const rl_plugin plugin = {ABI,     NAME, VERSION, operators, sizeof operators / sizeof *operators,
                                   &tactic, 1};
  return &plugin;
}
