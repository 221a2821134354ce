#include "data/npy.h"

#include "fuzzer.h"

void ridgeline::fuzz::attempt(std::string_view input) {
  const Tensor tensor = parse_npy(input, "input");
  require(npy_size(input, "input") == input.size(), "the header gives the size of its file");
  tensor.reals();
}
