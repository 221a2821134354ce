#pragma once

#include <cublasLt.h>

#include <array>

#include "backends/cuda/device/gpu.h"
#include "backends/cuda/jit/gemm.h"
#include "backends/cuda/jit/stages.h"

namespace ridgeline::cuda {

void check(cublasStatus_t status);

/// A problem in cuBLASLt's terms. Its matrices are column-major, so it computes the transpose of y, as the
/// transpose of b times the transpose of a; that is also the form in which it can add a bias.
class Matmul {
 public:
  /// With `fused`, cuBLASLt does as much of the epilogue as it can. With `k_innermost`, constant weights are
  /// packed N x K. Nothing if it cannot address the operands.
  static std::optional<Matmul> of(const Problem& problem, bool fused, bool k_innermost);

  /// What a generated kernel must still do.
  const Epilogue& rest() const { return rest_; }
  const Packings& packings() const { return packings_; }

  /// The library's ranking of the algorithms that keep their sums in full precision.
  std::vector<cublasLtMatmulHeuristicResult_t> rank(cublasLtHandle_t handle, int count,
                                                    int64_t workspace_limit) const;
  /// The algorithm numbered `id`, with its default attributes.
  cublasLtMatmulAlgo_t algorithm(cublasLtHandle_t handle, int id) const;
  /// `algorithm` with its workspace, or nothing if it cannot compute this.
  std::optional<cublasLtMatmulHeuristicResult_t> checked(cublasLtHandle_t handle,
                                                         const cublasLtMatmulAlgo_t& algorithm) const;
  /// That check does not know the operands' addresses.
  bool is_aligned_for(const cublasLtMatmulAlgo_t& algorithm) const;

  /// All that an algorithm is made for, but sizes and strides.
  using Kind = std::array<int, 5>;
  Kind kind() const { return {type_, compute_type_, first_operation_, second_operation_, epilogue_}; }

  void launch(cublasLtHandle_t handle, const cublasLtMatmulAlgo_t& algorithm, const Arguments& arguments,
              int64_t workspace_bytes, cudaStream_t stream) const;

 private:
  Matmul() = default;
  void split_epilogue(const Problem& problem, const Gemm& gemm, bool fused);
  cublasLtMatmulDescOpaque_t operation(const void* bias) const;

  cudaDataType_t type_ = CUDA_R_32F;
  cudaDataType_t scale_type_ = CUDA_R_32F;
  cublasComputeType_t compute_type_ = CUBLAS_COMPUTE_32F;
  cublasOperation_t first_operation_ = CUBLAS_OP_N;
  cublasOperation_t second_operation_ = CUBLAS_OP_N;
  cublasLtEpilogue_t epilogue_ = CUBLASLT_EPILOGUE_DEFAULT;
  bool adds_residual_ = false;
  /// The library only reads them, but not through pointers to const.
  mutable cublasLtMatrixLayoutOpaque_t first_{}, second_{}, result_{};
  /// Of the first, second, residual and result matrices, in bytes.
  std::array<uint32_t, 4> alignments_{};
  Epilogue rest_;
  Packings packings_;
};

}  // namespace ridgeline::cuda
