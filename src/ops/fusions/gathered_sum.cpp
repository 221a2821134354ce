#include "ops/fusions/gathered_sum.h"

namespace ridgeline {

Op GatheredSum::op() {
  Pointwise term;
  const int64_t product = term.call(Fn::mul, {term.input(0, DType::f32), term.input(1, DType::f32)});
  term.results = {
      term.call(Fn::select, {term.input(2, DType::boolean), product, term.constant(0, DType::f32)})};
  return Composite{.name = std::string(name),
                   .body = {{Gather{}, {table, indices}},
                            {term, {Composite::result_of(0), weights, flags}},
                            {Reduce{Reduce::Kind::sum, {0}}, {Composite::result_of(1)}}},
                   .results = {2}};
}

}  // namespace ridgeline
