#include "data/npy.h"

#include "fuzzer.h"

void ridgeline::fuzz::attempt(std::string_view input) {
  const Tensor tensor = parse_npy(input, "input");
  require(tensor.bytes().size() <= input.size(), "the array lies within its file");
  tensor.reals();
}
