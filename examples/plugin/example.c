// A plugin with one operator and one tactic. docs/plugins.md shows how to build and use it.

#include <math.h>
#include <ridgeline/plugin.h>

static int64_t count_from(const rl_operand* operand, size_t axis) {
  int64_t count = 1;
  for (; axis < operand->rank; ++axis) count *= operand->shape[axis];
  return count;
}

// The operator com.example.Snake is x + sin(alpha * x)^2 / (alpha + epsilon), as in neural vocoders. x is
// batch, channels, length, and alpha has a value for each channel.

static const char* const snake_attributes[] = {"epsilon", NULL};

// A GPU runs this, since the plugin has no kernel for one.
static const char snake_body[] =
    "<domain: \"com.example\", opset_import: [\"\" : 18]>\n"
    "Snake <epsilon: float = 1e-9> (x, alpha) => (y) {\n"
    "  axes = Constant <value_ints = [1]> ()\n"
    "  small = Constant <value_float: float = @epsilon> ()\n"
    "  guard = CastLike (small, x)\n"
    "  column = Unsqueeze (alpha, axes)\n"
    "  angle = Mul (x, column)\n"
    "  sine = Sin (angle)\n"
    "  square = Mul (sine, sine)\n"
    "  divisor = Add (column, guard)\n"
    "  wave = Div (square, divisor)\n"
    "  y = Add (x, wave)\n"
    "}";

static const char* snake_shapes(rl_shaping* node) {
  if (node->input_count != 2 || node->inputs[0].rank != 3 || node->inputs[1].rank != 1)
    return "it takes x of rank 3 and alpha of rank 1";
  const rl_value *x = &node->inputs[0], *alpha = &node->inputs[1];
  if (!node->require_equal(node, x->shape[1], alpha->shape[0])) return "alpha needs a value for each channel";
  node->set_output(node, 0, x->type, x->shape, x->rank);
  return NULL;
}

static const char* snake_accept(const rl_layer* layer, size_t* workspace_bytes) {
  (void)workspace_bytes;
  return layer->inputs[0].type == RL_F32 && layer->inputs[1].type == RL_F32 ? NULL : "it takes only FP32";
}

typedef struct Snake {
  const float *x, *alpha;
  float* y;
  int64_t channels, length;
  float epsilon;
} Snake;

static void snake_rows(void* user, int64_t begin, int64_t end) {
  const Snake* snake = user;
  for (int64_t row = begin; row < end; ++row) {
    const float alpha = snake->alpha[row % snake->channels];
    for (int64_t i = row * snake->length; i < (row + 1) * snake->length; ++i) {
      const float sine = sinf(alpha * snake->x[i]);
      snake->y[i] = snake->x[i] + sine * sine / (alpha + snake->epsilon);
    }
  }
}

static const char* snake_run(const rl_layer* layer, const rl_launch* launch) {
  const int64_t* shape = layer->inputs[0].shape;
  Snake snake = {launch->inputs[0], launch->inputs[1], launch->outputs[0], shape[1], shape[2], 1e-9F};
  if (layer->attribute_count > 0) {
    if (layer->attributes[0].reals == NULL || layer->attributes[0].count != 1)
      return "epsilon must be a float";
    snake.epsilon = (float)layer->attributes[0].reals[0];
  }
  launch->in_parallel(launch->threads, shape[0] * shape[1], snake_rows, &snake);
  return NULL;
}

// A tactic for Ridgeline's own `det`, on 3x3 matrices.

static const char* det_accept(const rl_layer* layer, size_t* workspace_bytes) {
  (void)workspace_bytes;
  const rl_operand* x = &layer->inputs[0];
  if (x->type != RL_F32 || layer->outputs[0].type != RL_F32) return "it takes only FP32";
  return x->shape[x->rank - 1] == 3 ? NULL : "it takes only 3x3 matrices";
}

static const char* det_run(const rl_layer* layer, const rl_launch* launch) {
  const float* from = launch->inputs[0];
  float* to = launch->outputs[0];
  const int64_t count = count_from(&layer->outputs[0], 0);
  for (int64_t i = 0; i < count; ++i) {
    double m[9];
    for (int k = 0; k < 9; ++k) m[k] = from[9 * i + k];
    to[i] = (float)(m[0] * (m[4] * m[8] - m[5] * m[7]) - m[1] * (m[3] * m[8] - m[5] * m[6]) +
                    m[2] * (m[3] * m[7] - m[4] * m[6]));
  }
  return NULL;
}

const rl_plugin* ridgeline_plugin(void) {
  static const rl_operator snake = {.type = "com.example.Snake",
                                    .attributes = snake_attributes,
                                    .shapes = snake_shapes,
                                    .cpu = {.accept = snake_accept, .run = snake_run},
                                    .body = snake_body};
  static const rl_tactic det = {
      .name = "cofactors", .op = "det", .most_inputs = 1, .cpu = {.accept = det_accept, .run = det_run}};
  static const rl_plugin plugin = {.abi = RL_PLUGIN_ABI,
                                   .name = "example",
                                   .version = "1.0",
                                   .operators = &snake,
                                   .operator_count = 1,
                                   .tactics = &det,
                                   .tactic_count = 1};
  return &plugin;
}
