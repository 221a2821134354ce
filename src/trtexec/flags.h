#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compiler/option_values.h"
#include "compiler/options.h"

namespace ridgeline::trtexec {

using namespace compiler;

/// trtexec's command line. It keeps its order, since --refPair groups the flags that follow it.
class Flags {
 public:
  struct Argument {
    /// With its dashes.
    std::string name;
    std::string value;
  };

  Flags() = default;
  /// From words such as "--fp16" and "--onnx=model.onnx".
  explicit Flags(const std::vector<std::string>& words);

  struct Declared {
    /// One without help is only TensorRT's.
    std::string name, form, help;
    bool needs_value;
  };
  static std::vector<Declared> declared();
  void add(Argument argument) { arguments_.push_back(std::move(argument)); }
  /// Refuses a flag that only TensorRT has or that is given badly, and notes those that have no effect.
  void check() const;

  const std::vector<Argument>& arguments() const { return arguments_; }
  bool has(std::string_view name) const;
  /// Those of `names` that are given.
  std::vector<std::string_view> among(std::initializer_list<std::string_view> names) const;
  /// "" if it is not given.
  std::string text(std::string_view name) const;
  /// One outside [low, high] is a UserError.
  double number(std::string_view name, double usual, double low = 0, double high = 1e9) const;

 private:
  std::vector<Argument> arguments_;
};

/// The items of a list, without the blanks around them. A comma within single quotes divides nothing.
std::vector<std::string> split_list(std::string_view text);

/// An error of another command, with trtexec's flags in place of that command's.
std::string reworded(std::string message);

}  // namespace ridgeline::trtexec
