#pragma once

#include <map>
#include <optional>
#include <variant>

#include "ridgeline/engine.h"

// One operator, with no model. Each problem lists its inputs, of which those in [brackets] come only if its
// flag of that name is set. An empty list of strides, dilations or pads stands for the plain case.

namespace ridgeline::api {

/// x, w, [bias] -> y. `input` is N,C and one to three spatial sizes, and `weights` is K,C/groups,kernel...
struct Convolution {
  Shape input, weights;
  Shape strides, dilations;
  /// One for each spatial axis, or as in ONNX: all the beginnings, then all the ends.
  Shape pads;
  int64_t groups = 1;
  bool bias = false;
  /// `input`, and the tensors x and y, are N,spatial...,C instead.
  bool channels_last = false;

  bool operator==(const Convolution&) const = default;
};

/// dy, w -> dx. This is also the transposed convolution.
struct ConvolutionDataGradient {
  Convolution forward;

  bool operator==(const ConvolutionDataGradient&) const = default;
};

/// x, dy -> dw, and db if the convolution has a bias.
struct ConvolutionWeightGradient {
  Convolution forward;

  bool operator==(const ConvolutionWeightGradient&) const = default;
};

/// a, b, [bias] -> a @ b + bias. The shapes are the tensors' own, before they are transposed. Their batch
/// dimensions broadcast.
struct MatMul {
  Shape a, b;
  bool transpose_a = false, transpose_b = false;
  bool bias = false;

  bool operator==(const MatMul&) const = default;
};

/// q, k, v, [mask] -> softmax(scale * q @ k^T + mask) @ v. They are B,H,S,D and B,H,T,D and B,H,T,E.
struct Attention {
  Shape q, k, v;
  /// It broadcasts to B,H,S,T.
  std::optional<Shape> mask;
  /// Query s sees only the keys up to s.
  bool causal = false;
  /// By default 1 / sqrt(D).
  std::optional<double> scale;

  bool operator==(const Attention&) const = default;
};

/// x, scale, [bias] -> y, over the dimensions from `axis` on. The scale and bias have those.
struct Normalisation {
  Shape input;
  int64_t axis = -1;
  double epsilon = 1e-5;
  /// It divides by the root mean square, and leaves the mean in.
  bool rms = false;
  bool bias = false;

  bool operator==(const Normalisation&) const = default;
};

/// x -> y. The shapes are as a Convolution's. Padding never counts towards an average.
struct Pooling {
  Shape input, kernel;
  Shape strides, dilations, pads;
  bool average = false;
  bool channels_last = false;

  bool operator==(const Pooling&) const = default;
};

/// x, w, r, [bias], [lengths], [state] -> y, the last hidden state, and an LSTM's last cell state.
///
/// The tensors are those of ONNX's RNN, GRU (with linear_before_reset) and LSTM. `input` is steps,batch,size.
/// The lengths are i32. An LSTM's state is two inputs: the hidden state, then the cell's.
struct Recurrent {
  enum class Cell : uint8_t { rnn, gru, lstm };
  enum class Direction : uint8_t { forward, reverse, bidirectional };
  Shape input;
  int64_t hidden_size = 0;
  Cell cell = Cell::lstm;
  Direction direction = Direction::forward;
  bool bias = false, lengths = false, state = false;

  bool operator==(const Recurrent&) const = default;
};

using Problem = std::variant<Convolution, ConvolutionDataGradient, ConvolutionWeightGradient, MatMul,
                             Attention, Normalisation, Pooling, Recurrent>;

struct OperatorOptions {
  /// As in DeviceOptions.
  std::string device;
  int threads = 0;
  /// Of every tensor but a Recurrent's lengths: f32, f16, bf16 or f64.
  Type type = Type::f32;
  /// The `id` of an Algorithm, or a provider's name. If it is empty, the heuristic chooses.
  std::string algorithm;
  /// Lets a GPU's tensor cores round f32 operands to TF32.
  bool tf32 = false;
  /// Admits only algorithms that give the same bits on every run.
  bool deterministic = false;
  /// The most scratch memory, in bytes.
  int64_t workspace = int64_t{1} << 30;

  bool operator==(const OperatorOptions&) const = default;
};

/// Inputs that never change, by name. They are copied, and then are inputs no more. Weights that are given
/// here are packed once, which opens faster algorithms.
using Constants = std::map<std::string, TensorView>;

struct Algorithm {
  std::string id;
  std::string description;
  bool deterministic = true;
  /// These times are of the problem's main kernel, without any copies between layouts.
  double predicted_ms = 0;
  /// Only `find` gives it.
  std::optional<double> measured_ms;
};

/// Every algorithm that applies, the likely fastest first. It runs no kernel.
std::vector<Algorithm> rank(const Problem& problem, const OperatorOptions& options = {},
                            const Constants& constants = {});
/// Checks and times them, and gives those that pass, the fastest first.
std::vector<Algorithm> find(const Problem& problem, const OperatorOptions& options = {},
                            const Constants& constants = {});

/// An engine that computes just `problem`.
Engine compile(const Problem& problem, const OperatorOptions& options = {}, const Constants& constants = {});

/// `compile` and `Context::run` in one. Each thread keeps what it has compiled for its last 64 problems. With
/// no device in the options, it runs where the first input lies.
std::vector<Tensor> run(const Problem& problem, const std::vector<TensorView>& inputs,
                        const OperatorOptions& options = {}, Stream stream = nullptr);

}  // namespace ridgeline::api
