#include "tensors.h"

#include <algorithm>
#include <array>

#include "base/text.h"

namespace ridgeline::api::python {
namespace {

using Code = nb::dlpack::dtype_code;

constexpr nb::dlpack::dtype dtype(Code code, uint8_t bits) { return {static_cast<uint8_t>(code), bits, 1}; }

/// In the order of Type.
constexpr std::array dtypes{dtype(Code::Float, 32), dtype(Code::Float, 16), dtype(Code::Bfloat, 16),
                            dtype(Code::Float, 64), dtype(Code::Int, 8),    dtype(Code::Int, 16),
                            dtype(Code::Int, 32),   dtype(Code::Int, 64),   dtype(Code::UInt, 8),
                            dtype(Code::UInt, 16),  dtype(Code::UInt, 32),  dtype(Code::UInt, 64),
                            dtype(Code::Bool, 8)};

template <class... Demands>
Held imported(nb::handle object, bool convert) {
  nb::ndarray<nb::c_contig, Demands...> array;
  return nb::try_cast(object, array, convert) ? Held(array) : Held();
}

template <class Framework>
nb::object exported(Tensor tensor) {
  const std::vector<size_t> shape(tensor.shape.begin(), tensor.shape.end());
  using Memory = std::shared_ptr<void>;
  const nb::capsule owner(new Memory(std::move(tensor.memory)),
                          [](void* memory) noexcept { delete static_cast<Memory*>(memory); });
  return nb::cast(nb::ndarray<Framework>(
      tensor.data, shape.size(), shape.data(), owner, nullptr, dtypes.at(static_cast<size_t>(tensor.type)),
      tensor.gpu == host ? nb::device::cpu::value : nb::device::cuda::value, std::max(tensor.gpu, 0)));
}

}  // namespace

TensorView view_of(nb::handle object, std::string_view role, const std::string& name,
                   std::vector<Held>& held) {
  const auto refuse = [&](const std::string& fault) {
    throw InputError(std::string(role) + " '" + printable(name) + "' " + fault);
  };
  const bool written = role == "output";
  const Held& array = held.emplace_back(written ? imported<>(object, false) : imported<nb::ro>(object, true));
  if (!array.is_valid()) {
    refuse(std::string("is a ") + nb::inst_name(object).c_str() + " that DLPack cannot pass as a " +
           (written ? "contiguous, writable tensor" : "tensor of numbers"));
  }
  const auto* const type = std::ranges::find(dtypes, array.dtype());
  if (type == dtypes.end()) refuse("has a type of element that no engine takes");
  const int device = array.device_type();
  const bool on_gpu = device == nb::device::cuda::value || device == nb::device::cuda_managed::value;
  if (!on_gpu && device != nb::device::cpu::value && device != nb::device::cuda_host::value)
    refuse("is on a device that is neither the host nor an NVIDIA GPU");
  return {const_cast<void*>(array.data()), static_cast<Type>(type - dtypes.begin()),
          Shape(array.shape_ptr(), array.shape_ptr() + array.ndim()), on_gpu ? array.device_id() : host};
}

nb::object object_of(Tensor tensor, Form form) {
  if (form == Form::capsule) return exported<nb::no_framework>(std::move(tensor));
  if (form == Form::numpy && tensor.type != Type::bf16) return exported<nb::numpy>(std::move(tensor));
  return exported<nb::array_api>(std::move(tensor));
}

Type type_named(const std::string& name) {
  for (size_t i = 0; i < dtypes.size(); ++i) {
    if (type_name(static_cast<Type>(i)) == name) return static_cast<Type>(i);
  }
  throw InputError("there is no type '" + name + "'. Give f32, f16, bf16 or f64");
}

}  // namespace ridgeline::api::python
