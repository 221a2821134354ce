// Ridgeline from C, and from any language that can call it.
//
// A function that can fail returns a status, and then leaves its results as they were. Handles are opaque,
// and each kind has a function that destroys it, which also takes null. Text is UTF-8. What comes before
// "Compiling" needs only libridgeline_runtime.
#ifndef RIDGELINE_C_H
#define RIDGELINE_C_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef enum rl_status {
  RL_OK = 0,
  /// A fault in Ridgeline, or in a library below it.
  RL_FAULT = 1,
  /// Bad input or usage. Whatever was called stays usable.
  RL_BAD_INPUT = 2,
  /// No route meets the constraints, or an engine fails `rl_verify`.
  RL_NOT_MET = 3,
  RL_CANCELLED = 4,
  RL_OUT_OF_MEMORY = 5
} rl_status;

/// Why this thread's last call failed. It lasts until the next one does.
const char* rl_last_error(void);
const char* rl_version(void);

typedef enum rl_log_level { RL_LOG_DETAIL, RL_LOG_NOTE, RL_LOG_WARNING } rl_log_level;
/// Gets each message as one line, on whichever thread has it. It must not call Ridgeline.
typedef void (*rl_logger)(void* user, rl_log_level level, const char* line);
/// For the whole process. With null, as at the start, messages go to standard error.
void rl_set_logger(rl_logger logger, void* user);

/// Loads a plugin (see plugin.h) for the rest of the process. It serves the engines and jobs that start after
/// that.
rl_status rl_load_plugin(const char* library);

// Tensors

typedef enum rl_type {
  RL_F32,
  RL_F16,
  RL_BF16,
  RL_F64,
  RL_I8,
  RL_I16,
  RL_I32,
  RL_I64,
  RL_U8,
  RL_U16,
  RL_U32,
  RL_U64,
  RL_BOOL
} rl_type;

/// Where memory lies, if it is on no GPU.
#define RL_HOST (-1)

/// Dense, row-major elements that someone else owns.
typedef struct rl_tensor {
  void* data;
  rl_type type;
  const int64_t* shape;
  size_t rank;
  /// The index of the GPU that holds them, or RL_HOST.
  int gpu;
} rl_tensor;

size_t rl_tensor_bytes(const rl_tensor* tensor);

// Running

/// Gives the weights, the working memory and the outputs that lie on an engine's device. Any thread may call
/// it.
typedef struct rl_allocator {
  /// On a 256-byte boundary, on that GPU or on RL_HOST. Null if there is no room.
  void* (*allocate)(void* user, size_t bytes, int gpu);
  void (*release)(void* user, void* memory, size_t bytes, int gpu);
  void* user;
} rl_allocator;

/// A device's memory, for a caller that has no other way to it. Any number of threads may use it.
typedef struct rl_device rl_device;

/// `name` is "cpu", "cuda" or "cuda:N".
rl_status rl_device_open(const char* name, rl_device** device);
/// This releases all its memory too.
void rl_device_destroy(rl_device* device);
/// The index of the GPU, or RL_HOST.
int rl_device_gpu(const rl_device* device);
/// On a 256-byte boundary.
rl_status rl_device_allocate(rl_device* device, size_t bytes, void** memory);
void rl_device_release(rl_device* device, void* memory);
/// Either end may be on the host. It follows the work of `stream`, and has finished when it returns.
rl_status rl_device_copy(rl_device* device, void* to, const void* from, size_t bytes, void* stream);

/// Weights and kernels, ready on a device. Any number of threads may use it, each through a context of its
/// own.
typedef struct rl_engine rl_engine;

/// `device` is "cpu", "cuda", "cuda:N", or null for the engine's own kind. `threads` of 0 means all, and
/// `allocator` may be null.
rl_status rl_engine_open(const char* path, const char* device, int threads, const rl_allocator* allocator,
                         rl_engine** engine);
/// The same from the bytes of such a file, which it needs no longer than the call.
rl_status rl_engine_from_memory(const void* bytes, size_t size, const char* device, int threads,
                                const rl_allocator* allocator, rl_engine** engine);
/// Its contexts keep what they need of it.
void rl_engine_destroy(rl_engine* engine);

/// One of an engine's inputs or outputs.
typedef struct rl_port {
  const char* name;
  rl_type type;
  /// -1 where the size varies.
  const int64_t* shape;
  size_t rank;
} rl_port;

/// These last as long as the engine's handle.
const rl_port* rl_engine_inputs(const rl_engine* engine, size_t* count);
const rl_port* rl_engine_outputs(const rl_engine* engine, size_t* count);
/// The index of the GPU that it runs on, or RL_HOST.
int rl_engine_gpu(const rl_engine* engine);

/// The calls that an 8-bit engine's range guard has checked, and those that it has sent down the slower path
/// on floats.
typedef struct rl_guard_counts {
  uint64_t calls;
  uint64_t wide_calls;
} rl_guard_counts;
rl_guard_counts rl_engine_guard_counts(const rl_engine* engine);

/// The working memory in which one thread at a time runs an engine. engine.h gives its rules. A `stream` is a
/// cudaStream_t, and null on a CPU.
typedef struct rl_context rl_context;

rl_status rl_context_create(const rl_engine* engine, rl_context** context);
void rl_context_destroy(rl_context* context);

/// Gives a tensor without data for each of the outputs of such a run, or null if their shapes depend on the
/// inputs' values. They last until this is next called on the context.
rl_status rl_context_output_shapes(rl_context* context, const rl_tensor* inputs, size_t input_count,
                                   void* stream, const rl_tensor** outputs);
/// Gives a tensor for each output, where the inputs lie. They last until this next succeeds on the context.
rl_status rl_context_run(rl_context* context, const rl_tensor* inputs, size_t input_count, void* stream,
                         const rl_tensor** outputs);
/// Writes to the caller's tensors, which must have the outputs' types and shapes.
rl_status rl_context_run_into(rl_context* context, const rl_tensor* inputs, size_t input_count,
                              const rl_tensor* outputs, size_t output_count, void* stream);
/// Starts the model's random numbers over. The same seed gives the same runs, and a new context has 0.
rl_status rl_context_seed(rl_context* context, uint64_t seed);
/// Waits for the runs that a GPU has queued.
rl_status rl_context_wait(rl_context* context);

/// What a model carries from step to step, kept on the engine's device. state.h gives its rules.
typedef struct rl_state rl_state;

/// An input, and the output that gives its value for the next step.
typedef struct rl_state_pair {
  const char *input, *output;
} rl_state_pair;

/// A `capacity` of 0 sets no limit. With no `pairs`, they are found from the model.
rl_status rl_state_create(const rl_engine* engine, int64_t capacity, const rl_state_pair* pairs,
                          size_t pair_count, rl_state** state);
void rl_state_destroy(rl_state* state);
/// The engine's ports, without those that the state supplies and takes. They last as long as the state.
const rl_port* rl_state_inputs(const rl_state* state, size_t* count);
const rl_port* rl_state_outputs(const rl_state* state, size_t* count);
/// One step. The outputs last until this next succeeds on the state.
rl_status rl_state_run(rl_state* state, const rl_tensor* inputs, size_t input_count, void* stream,
                       const rl_tensor** outputs);
rl_status rl_state_reset(rl_state* state);
/// Item `i` of the batch becomes what item `indices[i]` was. With an `axis` of -1, the batch's is found.
rl_status rl_state_reorder(rl_state* state, const int64_t* indices, size_t count, int64_t axis);
/// Gives a copy on the host, which lasts until this next succeeds on the state.
rl_status rl_state_get(rl_state* state, const char* input, rl_tensor* tensor);
rl_status rl_state_set(rl_state* state, const char* input, const rl_tensor* tensor);
int64_t rl_state_length(const rl_state* state);
int64_t rl_state_copied_bytes(const rl_state* state);

// Compiling

/// An ONNX model. It is read when a job takes it.
typedef struct rl_model rl_model;

rl_status rl_model_from_file(const char* path, rl_model** model);
/// The bytes must outlive the handle.
rl_status rl_model_from_memory(const void* bytes, size_t size, rl_model** model);
void rl_model_destroy(rl_model* model);

/// Whether an operator is supported in some form. `opset` is the version of its domain, and ONNX's own domain
/// is "". A job still refuses a node whose attributes or types are not, and names it.
int rl_operator_is_supported(const char* domain, const char* type, int64_t opset);

/// All that a job is given beside its files. Jobs only read it, so several may share one.
typedef struct rl_options rl_options;

rl_status rl_options_create(rl_options** options);
void rl_options_destroy(rl_options* options);

/// By the name and in the form of the command's flag, as in ("max_latency", "2") or ("shape",
/// "x:1x3x224x224"). A switch is "true" or "false". The job that gets it refuses one that it lacks, and a
/// second value for one that takes only one.
rl_status rl_options_set(rl_options* options, const char* name, const char* value);
/// Adds a sample on the host: its inputs, and any reference outputs. Their elements must outlive the options.
rl_status rl_options_add_sample(rl_options* options, const char* const* names, const rl_tensor* tensors,
                                size_t count);
/// Sets a variable of the environment in which `rl_tune` starts its workers.
rl_status rl_options_set_environment(rl_options* options, const char* name, const char* value);

// A job may call these three on any thread, one at a time. What they are shown lasts for the call.

/// Takes a job's messages, in place of the process's logger.
rl_status rl_options_set_logger(rl_options* options, rl_logger logger, void* user);

typedef struct rl_progress {
  double seconds;
  const char* activity;
  const char* subject;
  /// Whether the route in `subject` has just been measured. Only then do the others hold.
  int measured;
  double loss, latency_ms, speedup;
} rl_progress;

typedef void (*rl_progress_function)(void* user, const rl_progress* progress);
rl_status rl_options_set_progress(rl_options* options, rl_progress_function function, void* user);

typedef struct rl_metric_sample {
  const rl_tensor *inputs, *outputs, *references;
  size_t input_count, output_count;
} rl_metric_sample;

/// For `rl_tune`. It writes one sample's loss and returns 0. Anything else ends the tune, with RL_BAD_INPUT.
typedef int (*rl_metric_function)(void* user, const rl_metric_sample* sample, double* loss);
rl_status rl_options_set_metric(rl_options* options, rl_metric_function function, void* user);

/// Ends every job that has or will have these options, with RL_CANCELLED. `rl_tune` first writes its best so
/// far. Any thread may call it at any time.
void rl_options_cancel(rl_options* options);

/// What the command prints under --json.
typedef struct rl_result rl_result;

const char* rl_result_json(const rl_result* result);
void rl_result_destroy(rl_result* result);

// The jobs. `options` and `result` may be null. There is a result with RL_OK and with RL_NOT_MET.

rl_status rl_build(const rl_model* model, const char* engine, const rl_options* options, rl_result** result);
/// The options must have a "tolerance".
rl_status rl_tune(const rl_model* model, const char* engine, const rl_options* options, rl_result** result);
rl_status rl_pick(const char* study, const char* engine, const rl_options* options, rl_result** result);
rl_status rl_verify(const char* engine, const rl_options* options, rl_result** result);
/// Writes `output`, unless it misses the tolerance: RL_NOT_MET.
rl_status rl_refit(const char* engine, const rl_model* model, const char* output, const rl_options* options,
                   rl_result** result);
rl_status rl_compare(const char* engine, const rl_model* model, const rl_options* options,
                     rl_result** result);

#ifdef __cplusplus
}
#endif

#endif
