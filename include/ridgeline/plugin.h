// What a plugin is made of: a shared library that adds operators, or tactics for Ridgeline's own.
//
// It defines `ridgeline_plugin`, and links nothing of Ridgeline's. Any number of threads may call its
// functions at once, and none may throw. A function that returns text returns null if all is well, and else
// the reason, which must last until the thread next calls the plugin. What a function is shown lasts for the
// call.
#ifndef RIDGELINE_PLUGIN_H
#define RIDGELINE_PLUGIN_H

#include "ridgeline/c.h"

#ifdef __cplusplus
extern "C" {
#endif

#define RL_PLUGIN_ABI 1

/// It holds integers, reals or text, and the other two are null. One number is a list of one, and a switch is
/// 0 or 1.
typedef struct rl_attribute {
  const char* name;
  const int64_t* integers;
  const double* reals;
  /// It ends in a zero, which `count` leaves out.
  const char* text;
  size_t count;
} rl_attribute;

// Shapes

/// A number, or an expression over the sizes that a model leaves open.
typedef const struct rl_size_expression* rl_size;

typedef enum rl_arithmetic {
  RL_ADD,
  RL_SUBTRACT,
  RL_MULTIPLY,
  /// It rounds down, and gives 0 for a divisor of 0.
  RL_DIVIDE,
  RL_LEAST,
  RL_MOST
} rl_arithmetic;

typedef struct rl_value {
  /// 0 for an optional input that is left out.
  int is_given;
  rl_type type;
  const rl_size* shape;
  size_t rank;
} rl_value;

/// One node whose outputs' types and shapes are wanted.
typedef struct rl_shaping rl_shaping;
struct rl_shaping {
  const rl_attribute* attributes;
  const rl_value* inputs;
  size_t attribute_count, input_count, output_count;

  rl_size (*number)(rl_shaping* node, int64_t value);
  rl_size (*combine)(rl_shaping* node, rl_size a, rl_arithmetic how, rl_size b);
  /// 0 if the two always differ. If only a call can tell, each call is checked.
  int (*require_equal)(rl_shaping* node, rl_size a, rl_size b);
  /// Each of the node's outputs must be set. One that it does not have is passed over.
  void (*set_output)(rl_shaping* node, size_t index, rl_type type, const rl_size* shape, size_t rank);
};

// Kernels

/// Its elements are dense and row-major.
typedef struct rl_operand {
  /// 0 for an optional input that is left out.
  int is_given;
  rl_type type;
  const int64_t* shape;
  size_t rank;
} rl_operand;

/// All that a kernel must know, but for where its operands lie. Its first output is not empty.
typedef struct rl_layer {
  const rl_attribute* attributes;
  const rl_operand *inputs, *outputs;
  size_t attribute_count, input_count, output_count;
} rl_layer;

typedef void (*rl_part_function)(void* user, int64_t begin, int64_t end);

/// Where one run's operands lie, on the kernel's device. No output overlaps an input.
typedef struct rl_launch {
  const void* const* inputs;
  void* const* outputs;
  /// The scratch memory that `accept` asked for, holding anything.
  void* workspace;
  /// On a GPU, the cudaStream_t on which to queue all work. It may be being captured in a CUDA graph, so a
  /// kernel neither allocates nor waits.
  void* stream;
  /// On a CPU: how many threads the engine has, and a function that splits [0, count) between that many.
  int threads;
  void (*in_parallel)(int threads, int64_t count, rl_part_function part, void* user);
} rl_launch;

/// All zeros for a device that has none.
typedef struct rl_kernel {
  /// Declines a layer, or takes it and may ask for scratch memory. It must not use the device. If this is
  /// null, every layer is taken.
  const char* (*accept)(const rl_layer* layer, size_t* workspace_bytes);
  const char* (*run)(const rl_layer* layer, const rl_launch* launch);
  /// Set it if two runs on the same inputs can give different bits.
  int is_nondeterministic;
} rl_kernel;

// The plugin

/// It needs a kernel or a body.
typedef struct rl_operator {
  /// The domain and the name, as in "com.example.Snake".
  const char* type;
  /// The attributes that it knows, ending in null. A node with any other is refused.
  const char* const* attributes;
  /// It may be null if there is no kernel.
  const char* (*shapes)(rl_shaping* node);
  rl_kernel cpu, cuda;
  /// What it computes, as an ONNX function in ONNX's text syntax, or null.
  const char* body;
} rl_operator;

typedef struct rl_tactic {
  /// Of lower-case letters, digits and underscores.
  const char* name;
  /// One of Ridgeline's operators, as `ridgeline inspect` names them, such as "softmax".
  const char* op;
  /// The attributes that it knows, ending in null. It is offered only layers whose others have their
  /// defaults.
  const char* const* attributes;
  /// It is offered no layer with more inputs than this, such as one with a fused residual.
  size_t most_inputs;
  rl_kernel cpu, cuda;
} rl_tactic;

typedef struct rl_plugin {
  /// RL_PLUGIN_ABI.
  int abi;
  /// Of lower-case letters, digits and underscores.
  const char* name;
  /// Plans and caches record it. Change it whenever a result or a time may change.
  const char* version;
  const rl_operator* operators;
  size_t operator_count;
  const rl_tactic* tactics;
  size_t tactic_count;
} rl_plugin;

/// What it gives must last as long as the process.
__attribute__((visibility("default"))) const rl_plugin* ridgeline_plugin(void);

#ifdef __cplusplus
}
#endif

#endif
