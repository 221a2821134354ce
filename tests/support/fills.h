#pragma once

#include <functional>

#include "base/tensor.h"

namespace ridgeline::testing {

/// Makes a tensor's elements. The same arguments always give the same ones.
using Fill = std::function<Tensor(DType type, const Shape& shape, uint64_t seed)>;

Fill normal(double mean = 0, double deviation = 1);
Fill uniform(double low, double high);
/// Both ends are included.
Fill whole_numbers(int64_t low, int64_t high);
/// These repeat their values until the tensor is full.
Fill reals(std::vector<double> values);
Fill integers(std::vector<int64_t> values);
/// `value` of each row-major index.
Fill by_index(std::function<double(int64_t)> value);
/// `base`, with every `period`th element replaced by the next of `values`.
Fill sprinkled(Fill base, int64_t period, std::vector<double> values);

/// Normal floats, small integers or random booleans.
Tensor random_tensor(DType type, const Shape& shape, uint64_t seed);

}  // namespace ridgeline::testing
