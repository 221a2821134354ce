#include "compiler/failure.h"

#include <fmt/format.h>

#include <filesystem>

#include "base/error.h"
#include "base/text.h"

namespace ridgeline::compiler {

Failure current_failure() {
  try {
    throw;
  } catch (const UserError& error) {
    return {Exit::bad_input, error.what()};
  } catch (const std::filesystem::filesystem_error& error) {
    return {Exit::bad_input,
            fmt::format("cannot use '{}': {}", printable(error.path1().string()), error.code().message())};
  } catch (const std::bad_alloc&) {
    return {Exit::bad_input,
            "there is not enough memory. Use a smaller --shape or --workspace, or free some"};
  } catch (const std::exception& error) {
    return {Exit::our_fault,
            fmt::format("{}\nThis is a fault in Ridgeline. Please report it", printable(error.what()))};
  }
}

}  // namespace ridgeline::compiler
