#include <algorithm>
#include <cctype>

#include "onnx/call.h"
#include "onnx/converters.h"

namespace ridgeline::importer {
namespace {

/// NumPy's matmul: a vector counts as one row on the left, and as one column on the right.
ValueId product(Call& c, ValueId a, ValueId b) {
  const bool row = c.rank(a) == 1, column = c.rank(b) == 1;
  const ValueId result = c.emit(MatMul{}, {row ? c.along(a, 1, 2) : a, column ? c.along(b, 0, 2) : b});
  Shape added;
  if (row) added.push_back(c.rank(result) - 2);
  if (column) added.push_back(c.rank(result) - 1);
  return c.squeeze(result, added);
}

ValueId matmul(Call& c) { return product(c, c.input(0, 1), c.input(1, 1)); }

ValueId gemm(Call& c) {
  ValueId a = c.input(0, 1), b = c.input(1);
  if (c.rank(b) != 2 || (c.rank(a) != 2 && c.opset() < 29)) {
    throw UserError("it multiplies matrices, but has shapes {} and {}", shape_text(c.shape(a)),
                    shape_text(c.shape(b)));
  }
  if (c.flag("transA") && c.rank(a) > 1) {
    Shape order = axis_range(0, c.rank(a));
    std::swap(order.back(), order[order.size() - 2]);
    a = c.transpose(a, order);
  }
  if (c.flag("transB")) b = c.transpose(b, {1, 0});
  const ValueId result = c.scaled(product(c, a, b), c.real("alpha", 1));
  ValueId bias = c.optional_input(2);
  const double beta = c.real("beta", 1);
  if (bias == no_value || beta == 0) return result;
  // It broadcasts one way only, so an open size of its own must be the result's or 1.
  if (!c.shape(bias).is_fixed() && c.rank(bias) <= c.rank(result)) bias = c.expand(bias, c.shape(result));
  if (c.broadcast(c.shape(result), c.shape(bias)) != c.shape(result)) {
    throw UserError("its bias has shape {}, which does not broadcast to {}", shape_text(c.shape(bias)),
                    shape_text(c.shape(result)));
  }
  return c.add(result, c.scaled(bias, beta));
}

ValueId matmul_integer(Call& c) {
  const auto centred = [&](size_t index) {
    const ValueId x = c.cast(c.input(index, 1), DType::i32);
    if (!c.has_input(index + 2)) return x;
    const ValueId zero = c.cast(c.input(index + 2), DType::i32);
    if (element_count(c.shape(zero)) == 1) return c.sub(x, c.reshape(zero, {}));
    // A vector has an entry for each row of A, or for each column of B.
    return c.sub(x, index == 0 && c.rank(zero) == 1 ? c.along(zero, 0, 2) : zero);
  };
  const ValueId a = centred(0);
  return product(c, a, centred(1));
}

/// An Einsum operand, with a label for each dimension. Those that "..." stands for are the characters from 1
/// up, counted from the right, so that they align as broadcasting does.
struct Term {
  ValueId value;
  std::string labels;
};

bool has(std::string_view labels, char label) { return labels.find(label) != std::string_view::npos; }

std::string parse_labels(std::string text, int64_t ellipsis_rank) {
  const size_t dots = text.find("...");
  if (dots != std::string::npos) text.erase(dots, 3);
  if (!std::ranges::all_of(text, [](unsigned char label) { return label < 128 && std::isalpha(label); })) {
    throw UserError("its equation has the term '{}', which may hold only letters and one '...'", text);
  }
  if (dots == std::string::npos) return text;
  for (int64_t i = 1; i <= ellipsis_rank; ++i) text.insert(dots, 1, static_cast<char>(i));
  return text;
}

ValueId arranged(Call& c, const Term& term, std::string_view labels) {
  Shape order;
  for (const char label : labels) order.push_back(static_cast<int64_t>(term.labels.find(label)));
  return c.transpose(term.value, order);
}

/// Takes the diagonal of each label that is repeated.
Term without_repeats(Call& c, Term term) {
  for (const char label : std::string(term.labels)) {
    const size_t first = term.labels.find(label), last = term.labels.rfind(label);
    if (first == last) continue;
    const Size size = c.shape(term.value)[first];
    Shape order = axis_range(0, c.rank(term.value));
    std::erase_if(order, [&](size_t axis) { return axis == first || axis == last; });
    Sizes flat = permuted(c.shape(term.value), order);
    flat.push_back(size * size);
    order.insert(order.end(), {static_cast<int64_t>(first), static_cast<int64_t>(last)});
    const ValueId squares = c.reshape(c.transpose(term.value, order), flat);
    const int64_t axis = std::ssize(flat) - 1;
    // A slice's step is fixed.
    term.value = size.is_fixed() ? c.slice(squares, axis, 0, size, size + 1)
                                 : c.gather(squares, c.scaled(c.iota(size), size + 1), axis);
    term.labels.erase(last, 1).erase(first, 1).push_back(label);
  }
  return term;
}

/// Sums over the labels that are not in `kept`.
Term summed(Call& c, Term term, std::string_view kept) {
  Shape axes;
  for (int64_t axis = 0; axis < std::ssize(term.labels); ++axis) {
    if (!has(kept, term.labels[axis])) axes.push_back(axis);
  }
  std::erase_if(term.labels, [&](char label) { return !has(kept, label); });
  return {c.squeeze(c.reduce(Reduce::Kind::sum, term.value, axes), axes), term.labels};
}

/// The product of two terms as one batched MatMul, summed over the labels that are not in `kept`.
Term contracted(Call& c, Term a, Term b, const std::string& kept) {
  a = summed(c, a, kept + b.labels);
  b = summed(c, b, kept + a.labels);
  std::string batch, rows, inner, columns;
  for (const char label : a.labels)
    (!has(b.labels, label) ? rows : has(kept, label) ? batch : inner) += label;
  for (const char label : b.labels) {
    if (!has(a.labels, label)) columns += label;
  }
  const auto sizes = [&](const Term& term, std::string_view labels) {
    Sizes result;
    for (const char label : labels) result.push_back(c.shape(term.value)[term.labels.find(label)]);
    return result;
  };
  const std::optional<Sizes> depth = c.broadcast(sizes(a, inner), sizes(b, inner));
  if (!depth) {
    throw UserError("it sums over sizes {} of one operand and {} of the other", shape_text(sizes(a, inner)),
                    shape_text(sizes(b, inner)));
  }
  const auto matrices = [&](Term term, const std::string& down, const std::string& across) {
    Sizes whole = c.shape(term.value);
    for (size_t i = 0; i < inner.size(); ++i) whole[term.labels.find(inner[i])] = (*depth)[i];
    term.value = c.expand(term.value, whole);
    Sizes shape = sizes(term, batch);
    shape.insert(shape.end(), {element_count(sizes(term, down)), element_count(sizes(term, across))});
    return c.reshape(arranged(c, term, batch + down + across), shape);
  };
  const ValueId result = c.emit(MatMul{}, {matrices(a, rows, inner), matrices(b, inner, columns)});
  Sizes shape = c.shape(result);
  shape.resize(batch.size());
  for (const Sizes& part : {sizes(a, rows), sizes(b, columns)})
    shape.insert(shape.end(), part.begin(), part.end());
  return {c.reshape(result, shape), batch + rows + columns};
}

std::vector<Term> parse_terms(Call& c, std::string_view left) {
  const std::vector<ValueId> inputs = c.inputs();
  if (std::ranges::count(left, ',') + 1 != std::ssize(inputs)) {
    throw UserError("its equation, '{}', does not have a term for each of its {} inputs", left,
                    inputs.size());
  }
  std::vector<Term> terms;
  for (const ValueId input : inputs) {
    const std::string text(left.substr(0, left.find(',')));
    left.remove_prefix(std::min(text.size() + 1, left.size()));
    terms.push_back({input, parse_labels(text, c.rank(input) - (std::ssize(text) - 3))});
    if (std::ssize(terms.back().labels) != c.rank(input)) {
      throw UserError("the term '{}' does not fit shape {}", text, shape_text(c.shape(input)));
    }
  }
  return terms;
}

std::string result_labels(const std::vector<Term>& terms, std::optional<std::string> written) {
  std::string all;
  for (const Term& term : terms) all += term.labels;
  std::ranges::sort(all);
  int64_t ellipsis_rank = 0;
  std::string implied = "...";
  for (const char label : all) {
    if (label < 'A') ellipsis_rank = std::max<int64_t>(ellipsis_rank, static_cast<unsigned char>(label));
    if (label >= 'A' && std::ranges::count(all, label) == 1) implied += label;
  }
  const std::string result = parse_labels(std::move(written).value_or(implied), ellipsis_rank);
  for (const char label : result) {
    if (!has(all, label) || std::ranges::count(result, label) > 1) {
      throw UserError("its result repeats the label '{}', or no operand has it", label);
    }
  }
  return result;
}

ValueId einsum(Call& c) {
  auto equation = c.required<std::string>("equation");
  std::erase(equation, ' ');
  const size_t arrow = equation.find("->");
  const std::vector<Term> terms = parse_terms(c, equation.substr(0, arrow));
  const std::string result = result_labels(
      terms, arrow == std::string::npos ? std::nullopt : std::optional(equation.substr(arrow + 2)));
  Term total = without_repeats(c, terms.front());
  for (size_t i = 1; i < terms.size(); ++i) {
    std::string kept = result;
    for (size_t later = i + 1; later < terms.size(); ++later) kept += terms[later].labels;
    total = contracted(c, total, without_repeats(c, terms[i]), kept);
  }
  return arranged(c, summed(c, total, result), result);
}

constexpr Converter matmul_table[] = {
    {"Det", [](Call& c) { return c.cast(c.emit(Det{}, {c.widened(c.input(0, 2))}), c.type(c.input(0))); }},
    {"Einsum", einsum},
    {"Gemm", gemm},
    {"MatMul", matmul},
    {"MatMulInteger", matmul_integer},
};

}  // namespace

std::span<const Converter> matmul_converters() { return matmul_table; }

}  // namespace ridgeline::importer
