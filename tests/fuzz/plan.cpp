#include "runtime/plan.h"

#include "fuzzer.h"

void ridgeline::fuzz::attempt(std::string_view input) {
  const std::string text = plan_text(parse_plan(input, "input"));
  require(reread([&] { return plan_text(parse_plan(text, "copy")); }) == text, "a plan survives being saved");
}
