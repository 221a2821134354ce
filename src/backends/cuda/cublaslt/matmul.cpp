#include "backends/cuda/cublaslt/matmul.h"

#include <limits>
#include <numeric>

#include "base/error.h"
#include "ops/activation.h"

namespace ridgeline::cuda {
namespace {

/// More than any algorithm gains from.
constexpr int64_t useful_workspace = int64_t{32} << 20;

cudaDataType_t cuda_type(DType type) {
  if (type == DType::f16) return CUDA_R_16F;
  if (type == DType::bf16) return CUDA_R_16BF;
  return type == DType::f64 ? CUDA_R_64F : CUDA_R_32F;
}

/// The transpose of a matrix, as cuBLASLt addresses it.
struct Transposed {
  cublasOperation_t operation;
  int64_t rows, columns, pitch, batch_stride;

  static std::optional<Transposed> of(const Gemm::Strides& strides, int64_t rows, int64_t columns) {
    if (strides.batch < 0) return std::nullopt;
    if (strides.column == 1 && strides.row >= columns)
      return {{CUBLAS_OP_N, columns, rows, strides.row, strides.batch}};
    if (strides.row == 1 && strides.column >= rows)
      return {{CUBLAS_OP_T, rows, columns, strides.column, strides.batch}};
    return std::nullopt;
  }

  void describe(cublasLtMatrixLayout_t layout, cudaDataType_t type, int32_t batch) const {
    check(cublasLtMatrixLayoutInit(layout, type, rows, columns, pitch));
    if (batch == 1) return;
    check(
        cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, &batch, sizeof(batch)));
    check(cublasLtMatrixLayoutSetAttribute(layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, &batch_stride,
                                           sizeof(batch_stride)));
  }

  uint32_t alignment(const Operand& operand) const {
    const auto size = static_cast<int64_t>(size_of(operand.type));
    return std::gcd(operand.alignment, std::gcd(pitch, batch_stride) * size);
  }
};

}  // namespace

void check(cublasStatus_t status) {
  if (status == CUBLAS_STATUS_ALLOC_FAILED) throw std::bad_alloc();
  if (status != CUBLAS_STATUS_SUCCESS)
    throw InternalError("cuBLASLt failed: {}", cublasLtGetStatusString(status));
}

std::optional<Matmul> Matmul::of(const Problem& problem, bool fused, bool k_innermost) {
  std::optional<Gemm> gemm = Gemm::of_floats(problem);
  if (!gemm || gemm->batch > std::numeric_limits<int32_t>::max()) return std::nullopt;
  Matmul made;
  gemm->arrange_weights(problem, k_innermost, made.packings_);
  const std::optional<Transposed> first = Transposed::of(gemm->b, gemm->k, gemm->n);
  const std::optional<Transposed> second = Transposed::of(gemm->a, gemm->m, gemm->k);
  if (!first || !second) return std::nullopt;
  const Transposed result{CUBLAS_OP_N, gemm->n, gemm->m, gemm->n, gemm->batch == 1 ? 0 : gemm->m * gemm->n};

  const Operand& y = problem.outputs[0];
  made.type_ = cuda_type(y.type);
  if (y.type == DType::f64) {
    made.scale_type_ = CUDA_R_64F;
    made.compute_type_ = CUBLAS_COMPUTE_64F;
  } else if (y.type == DType::f32 && problem.precision == Precision::tf32) {
    made.compute_type_ = CUBLAS_COMPUTE_32F_FAST_TF32;
  }
  made.first_operation_ = first->operation;
  made.second_operation_ = second->operation;
  const auto batch = static_cast<int32_t>(gemm->batch);
  first->describe(&made.first_, made.type_, batch);
  second->describe(&made.second_, made.type_, batch);
  result.describe(&made.result_, made.type_, batch);
  made.split_epilogue(problem, *gemm, fused);
  made.alignments_ = {
      first->alignment(*problem.inputs[MatMul::b]), second->alignment(*problem.inputs[MatMul::a]),
      result.alignment(made.adds_residual_ ? *problem.inputs[MatMul::residual] : y), result.alignment(y)};
  return made;
}

void Matmul::split_epilogue(const Problem& problem, const Gemm& gemm, bool fused) {
  rest_ = Epilogue::of(problem);
  if (!fused) return;
  adds_residual_ = gemm.residual_like_output;
  rest_.residual &= !adds_residual_;
  uint32_t parts = 0;
  if (rest_.bias && problem.inputs[MatMul::bias]->constant) {
    packings_[MatMul::bias] = {.type = problem.outputs[0].type};  // the only type that it takes
    parts |= CUBLASLT_EPILOGUE_BIAS;
    rest_.bias = false;
  }
  // Its ReLU would turn NaN into 0.
  if (!rest_.bias && !rest_.residual && is_activation(rest_.program, Activation::Kind::gelu_tanh)) {
    parts |= CUBLASLT_EPILOGUE_GELU;
    rest_.program = {};
  }
  if (parts != 0) epilogue_ = static_cast<cublasLtEpilogue_t>(parts);
}

cublasLtMatmulDescOpaque_t Matmul::operation(const void* bias) const {
  cublasLtMatmulDescOpaque_t made{};
  check(cublasLtMatmulDescInit(&made, compute_type_, scale_type_));
  const auto set = [&](cublasLtMatmulDescAttributes_t attribute, const auto& value) {
    check(cublasLtMatmulDescSetAttribute(&made, attribute, static_cast<const void*>(&value), sizeof(value)));
  };
  set(CUBLASLT_MATMUL_DESC_TRANSA, first_operation_);
  set(CUBLASLT_MATMUL_DESC_TRANSB, second_operation_);
  set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue_);
  if ((epilogue_ & CUBLASLT_EPILOGUE_BIAS) != 0) set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  return made;
}

std::vector<cublasLtMatmulHeuristicResult_t> Matmul::rank(cublasLtHandle_t handle, int count,
                                                          int64_t workspace_limit) const {
  cublasLtMatmulPreference_t preference = nullptr;
  check(cublasLtMatmulPreferenceCreate(&preference));
  const Owned<cublasLtMatmulPreference_t, cublasLtMatmulPreferenceDestroy> owner(preference);
  const auto set = [&](cublasLtMatmulPreferenceAttributes_t attribute, auto value) {
    check(cublasLtMatmulPreferenceSetAttribute(preference, attribute, &value, sizeof(value)));
  };
  set(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES,
      static_cast<uint64_t>(std::min(workspace_limit, useful_workspace)));
  set(CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK, uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, alignments_[0]);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, alignments_[1]);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, alignments_[2]);
  set(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, alignments_[3]);
  std::vector<cublasLtMatmulHeuristicResult_t> results(count);
  cublasLtMatmulDescOpaque_t description = operation(nullptr);
  const cublasStatus_t status = cublasLtMatmulAlgoGetHeuristic(
      handle, &description, &first_, &second_, &result_, &result_, preference, count, results.data(), &count);
  results.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
  return results;
}

cublasLtMatmulAlgo_t Matmul::algorithm(cublasLtHandle_t handle, int id) const {
  cublasLtMatmulAlgo_t made{};
  check(cublasLtMatmulAlgoInit(handle, compute_type_, scale_type_, type_, type_, type_, type_, id, &made));
  return made;
}

std::optional<cublasLtMatmulHeuristicResult_t> Matmul::checked(cublasLtHandle_t handle,
                                                               const cublasLtMatmulAlgo_t& algorithm) const {
  cublasLtMatmulDescOpaque_t description = operation(nullptr);
  cublasLtMatmulHeuristicResult_t result{};
  const cublasStatus_t status = cublasLtMatmulAlgoCheck(handle, &description, &first_, &second_, &result_,
                                                        &result_, &algorithm, &result);
  result.algo = algorithm;
  return status == CUBLAS_STATUS_SUCCESS ? std::optional(result) : std::nullopt;
}

bool Matmul::is_aligned_for(const cublasLtMatmulAlgo_t& algorithm) const {
  constexpr std::array needs{CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_A_BYTES, CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_B_BYTES,
                             CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_C_BYTES,
                             CUBLASLT_ALGO_CAP_MIN_ALIGNMENT_D_BYTES};
  for (size_t i = 0; i < needs.size(); ++i) {
    uint32_t bytes = 0;
    size_t written = 0;
    if (alignments_[i] == 16) continue;
    check(cublasLtMatmulAlgoCapGetAttribute(&algorithm, needs[i], &bytes, sizeof(bytes), &written));
    if (alignments_[i] < bytes) return false;
  }
  return true;
}

void Matmul::launch(cublasLtHandle_t handle, const cublasLtMatmulAlgo_t& algorithm,
                    const Arguments& arguments, int64_t workspace_bytes, cudaStream_t stream) const {
  static constexpr float floats[] = {0, 1};
  static constexpr double doubles[] = {0, 1};
  const auto factor = [&](int value) -> const void* {
    return scale_type_ == CUDA_R_64F ? static_cast<const void*>(&doubles[value]) : &floats[value];
  };
  const void* bias = arguments.inputs.size() > MatMul::bias ? arguments.inputs[MatMul::bias] : nullptr;
  void* y = arguments.outputs[0];
  cublasLtMatmulDescOpaque_t description = operation(bias);
  check(cublasLtMatmul(handle, &description, factor(1), arguments.inputs[MatMul::b], &first_,
                       arguments.inputs[MatMul::a], &second_, factor(adds_residual_ ? 1 : 0),
                       adds_residual_ ? arguments.inputs[MatMul::residual] : y, &result_, y, &result_,
                       &algorithm, arguments.workspace, workspace_bytes, stream));
}

}  // namespace ridgeline::cuda
