#include "backends/cuda/jit/tensor_cores.h"

#include <array>

namespace ridgeline::cuda {
namespace {

/// The first `count` items of a list with commas, which is spelled only once.
class Listing {
 public:
  explicit Listing(std::string_view before, std::string_view after) {
    for (size_t i = 0; i < ends_.size(); ++i) {
      append_text(all_, i == 0 ? "" : ", ", before, i, after);
      ends_[i] = all_.size();
    }
  }

  std::string_view first(int64_t count) const {
    return std::string_view(all_).substr(0, ends_.at(count - 1));
  }

 private:
  std::string all_;
  std::array<size_t, 128> ends_{};
};

std::string_view instruction_name(DType type) {
  if (type == DType::f32) return "tf32";
  return type == DType::i8 ? "s8" : type == DType::f8 ? "e4m3" : name_of(type);
}

}  // namespace

void declare_wgmma(Source& source, Factors factors, int64_t columns, Operands operands) {
  static const Listing places("%", ""), integers("\"+r\"(sums.values[", "])"),
      floats("\"+f\"(sums.values[", "])");
  const bool whole = !is_float(factors.left), shared = operands == Operands::shared,
             transposed = operands == Operands::right_transposed;
  const int64_t count = columns / 2, depth = 32 / static_cast<int64_t>(size_of(factors.left));
  // Floats take a sign for each factor, and 16-bit ones also whether each in shared memory is transposed.
  const std::string_view options = whole         ? ""
                                   : depth != 16 ? ", 1, 1"
                                   : shared      ? ", 1, 1, 0, 0"
                                   : transposed  ? ", 1, 1, 1"
                                                 : ", 1, 1, 0";
  const std::string left =
      shared ? text("%", count + 2)
             : text("{%", count + 2, ", %", count + 3, ", %", count + 4, ", %", count + 5, "}");
  source.append(kernel_file("tile/wgmma"), "DEVICE void wgmma(Accumulator<", columns, whole ? ", i32" : "",
                ">& sums, ", shared ? "Factor a, " : "const u32 (&a)[4], ",
                transposed ? "TransposedFactor" : "Factor", " b, bool keep) {\n",
                R"(asm volatile("{\n.reg .pred p;\nsetp.ne.b32 p, %)", count,
                R"(, 0;\nwgmma.mma_async.sync.aligned.m64n)", columns, "k", depth, whole ? ".s32." : ".f32.",
                instruction_name(factors.left), ".", instruction_name(factors.right), " {",
                places.first(count), "}, ", left, ", %", count + 1, ", p", options, R"(;\n}" : )",
                (whole ? integers : floats).first(count), R"( : "r"(int(keep)), "l"(b.bits), )",
                shared ? R"("l"(a.bits))" : R"("r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]))", ");\n}\n");
}

}  // namespace ridgeline::cuda
