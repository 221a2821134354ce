#include "base/size_json.h"

#include "base/size_terms.h"

namespace ridgeline {
namespace {

constexpr int deepest_size = 256;
constexpr int64_t most_symbols = 1 << 24;

Size stored_symbol(const nlohmann::json& atom) {
  const Symbol symbol{stored::integer_of(atom.at(1)), stored::integer_of(atom.at(2)),
                      stored::integer_of(atom.at(3)), stored::integer_of(atom.at(4))};
  if (symbol.id < 0 || symbol.id >= most_symbols || symbol.least < -Size::limit ||
      symbol.least > symbol.typical || symbol.typical > symbol.most || symbol.most > Size::limit) {
    throw UserError("a symbol is malformed");
  }
  return Size(symbol);
}

}  // namespace

nlohmann::json stored::Coded<Size>::write(const Size& size) {
  using nlohmann::json;
  if (size.is_fixed()) return size.constant_term();
  json terms = json::array();
  for (const auto& [product, factor] : sizes::polynomial_of(size)) {
    json& term = terms.emplace_back(json::array({factor}));
    for (const auto& atom : product) {
      json& entry = term.emplace_back(json::array({names_of(atom->kind)[static_cast<size_t>(atom->kind)]}));
      for (const Size& operand : atom->operands) entry.push_back(write(operand));
      if (!atom->operands.empty()) continue;
      for (const int64_t number :
           {atom->symbol.id, atom->symbol.least, atom->symbol.most, atom->symbol.typical})
        entry.push_back(number);
    }
  }
  return terms;
}

Size stored::Coded<Size>::read(const nlohmann::json& source, int depth) {
  if (!source.is_array()) return integer_of(source);
  if (depth > deepest_size) throw UserError("a size is nested too deeply");
  Size total;
  for (const nlohmann::json& term : source) {
    Size product = integer_of(term.at(0));
    for (size_t i = 1; i < term.size(); ++i) {
      const auto kind = enum_of<sizes::Atom::Kind>(term[i].at(0));
      std::vector<Size> operands;
      for (size_t k = 1; k < term[i].size(); ++k) operands.push_back(read(term[i][k], depth + 1));
      product *= kind == sizes::Atom::Kind::symbol ? stored_symbol(term[i]) : sizes::applied(kind, operands);
    }
    total += product;
  }
  return total;
}

}  // namespace ridgeline
