#include "knobs/expression.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <set>

#include "base/error.h"
#include "base/files.h"
#include "knobs/builder_knobs.h"
#include "knobs/graph_knobs.h"
#include "knobs/route_text.h"

namespace ridgeline {
namespace {

using Texts = std::vector<std::string>;

template <class Call>
std::string error_of(Call call) {
  try {
    call();
  } catch (const UserError& error) {
    return error.what();
  }
  return "no error";
}

Texts routes_of(const Expression& expression) {
  Texts texts;
  for (const Route& route : combinations(expression)) texts.push_back(route_text(route));
  return texts;
}

std::filesystem::path file_with(std::string_view content) {
  const std::string name = testing::UnitTest::GetInstance()->current_test_info()->name();
  const std::filesystem::path path = testing::TempDir() + name + std::to_string(::getpid());
  write_file(path, content);
  return path;
}

TEST(Knobs, AreWellDeclared) {
  std::set<std::string_view> names;
  for (const Knob* knob : all_knobs()) {
    const Texts values = knob->values();
    EXPECT_TRUE(names.insert(knob->name).second) << knob->name;
    EXPECT_FALSE(knob->help.empty()) << knob->name;
    if (values.empty()) continue;
    EXPECT_GE(values.size(), 2) << knob->name;
    EXPECT_EQ(std::ranges::count(values, knob->default_value), 1) << knob->name;
    EXPECT_EQ(parse_expression("-" + std::string(knob->name) + "=*")[0].values, values);
  }
}

TEST(RouteText, LeavesOutDefaultsAndSortsTheRest) {
  EXPECT_EQ(parse_route(" \t"), Route());
  EXPECT_EQ(route_text(parse_route("-streams=2  -select=heuristic -precision=fp16")),
            "-precision=fp16 -streams=2");
}

TEST(RouteText, AValueMayHoldEqualsSignsAndCommas) {
  const Route route = parse_route("-tactic@conv1=cudnn:engine=3,k2=1");
  EXPECT_EQ(route.get(knobs::tactic, Texts{"conv1"}), "cudnn:engine=3,k2=1");
  EXPECT_EQ(route.get(knobs::tactic, Texts{"conv2"}), "auto");
  EXPECT_EQ(route_text(route), "-tactic@conv1=cudnn:engine=3,k2=1");
}

TEST(RouteText, GlobsHoldWhatOnnxNamesDo) {
  const Route route = parse_route(R"(-precision@/encoder/layer.0/*:0[1]=fp16 -precision@'a b=c'=bf16)");
  EXPECT_EQ(route.get(knobs::precision, Texts{"/encoder/layer.0/MatMul:0[1]"}), "fp16");
  EXPECT_EQ(route.get(knobs::precision, Texts{"a b=c"}), "bf16");
  EXPECT_EQ(route_text(route), R"(-precision@/encoder/layer.0/*:0[1]=fp16 -precision@"a b=c"=bf16)");
}

TEST(RouteText, TheLastMatchingGlobWins) {
  const Route route = parse_route("-precision@a*=fp16 -precision@ab=fp32 -precision=bf16");
  EXPECT_EQ(route.get(knobs::precision, Texts{"ab"}), "fp32");
  EXPECT_EQ(route.get(knobs::precision, Texts{"ac"}), "fp16");
  EXPECT_EQ(route.get(knobs::precision, Texts{"b"}), "bf16");
}

TEST(RouteText, AnyBytesRoundTripAsAscii) {
  constexpr std::string_view letters = "a1 \t\n\r=@-[]|*?.#\"'\\x/:,\x01\x7f\xc3\xff";
  std::mt19937 random(1);
  const auto word = [&] {
    std::string text(1 + random() % 6, ' ');
    for (char& letter : text) letter = letters[random() % letters.size()];
    return text;
  };
  for (int i = 0; i < 3000; ++i) {
    Route route = Route().with(knobs::tactic, word());
    route = route.with(knobs::tactic, word(), word()).with(knobs::precision, "fp16", word());
    const std::string text = route_text(route);
    ASSERT_EQ(parse_route(text), route) << text;
    ASSERT_TRUE(std::ranges::all_of(text, [](char letter) { return letter >= ' ' && letter <= '~'; }))
        << text;
  }
}

TEST(RouteText, KeepsAccentsReadable) {
  EXPECT_EQ(route_text(Route().with(knobs::precision, "fp16", "tête")), "-precision@tête=fp16");
}

TEST(RouteText, RefusesAlternatives) {
  EXPECT_NE(error_of([] { parse_route("-streams=[1|2]"); }).find("one value a knob"), std::string::npos);
}

TEST(Expression, ListsEveryCombinationWithTheLastKnobFastest) {
  EXPECT_EQ(routes_of(parse_expression("-precision=[ fp32 | fp16 ] -select=measure -streams=[1|2|2]")),
            (Texts{"-select=measure", "-select=measure -streams=2", "-precision=fp16 -select=measure",
                   "-precision=fp16 -select=measure -streams=2"}));
}

TEST(Expression, ARangeTakesTheKnobsValuesWithinIt) {
  EXPECT_EQ(parse_expression("-streams=[1..4]")[0].values, (Texts{"1", "2", "4"}));
  EXPECT_EQ(parse_expression("-streams=[4|1..3]")[0].values, (Texts{"4", "1", "2"}));
}

TEST(Expression, RoundTrips) {
  const Expression expression = parse_expression(R"(-tactic@"a b"=[x:k=1,j=2|"y|z"|"*"] -streams=*)");
  EXPECT_EQ(expression[0].values, (Texts{"x:k=1,j=2", "y|z", "*"}));
  EXPECT_EQ(parse_expression(expression_text(expression)), expression);
}

TEST(Expression, AMistakeIsPointedAt) {
  struct Case {
    /// The caret belongs between the two.
    std::string before, after, words;
  };
  const Case cases[] = {{"-streams=2 -", "precison=fp16", "Did you mean 'precision'?"},
                        {"-select=[measure|", "exhaustve]", "Did you mean 'exhaustive'?"},
                        {"-precision@tête=", "fp61", "no value 'fp61'"},
                        {"", "streams=2", "expected a setting"},
                        {"", "--streams=2", "one dash"},
                        {"-streams", " -select=measure", "expected '='"},
                        {"-streams=", "", "expected a value"},
                        {"-streams=[1|", "]", "expected a value"},
                        {"-streams=", "[1|2 -select=measure", "never closed"},
                        {"-streams=[1 ", "2]", "expected '|' or ']'"},
                        {"-streams=[1|2]", "x", "expected a space"},
                        {"-streams=", "1|2", "in brackets"},
                        {"-streams=[", "4..1]", "the lower first"},
                        {"-streams=[", "1..99999999999999999999]", "two integers"},
                        {"-streams=[", "900..999]", "no value from 900 to 999"},
                        {"-zigzag", "@conv=off", "whole model"},
                        {"-precision@", "=fp16", "expected a pattern"},
                        {"-precision@", "\"a=fp16", "never closed"},
                        {"-precision@\"a", "\\q\"=fp16", "backslash"},
                        {"-tactic=", "*", "list its values"},
                        {"-streams=1 ", "-streams=2", "set twice"}};
  for (const auto& [before, after, words] : cases) {
    const std::string text = before + after;
    const std::string error = error_of([&] { parse_expression(text); });
    const size_t column = before.size() - std::ranges::count(before, '\xc3');
    EXPECT_NE(error.find(words), std::string::npos) << error;
    EXPECT_TRUE(error.ends_with("\n  " + text + "\n  " + std::string(column, ' ') + "^")) << error;
  }
}

TEST(Expression, ACutAnywhereIsReadOrRefused) {
  const std::string text = R"(-precision@"a\x41\\"=[fp16|bf16] # note
-streams=[1..4])";
  int refused = 0;
  for (size_t size = 0; size <= text.size(); ++size) {
    refused += error_of([&] { parse_expression(text.substr(0, size)); }).ends_with('^') ? 1 : 0;
  }
  EXPECT_GT(refused, 30);
}

TEST(Expression, TooManyRoutesAreCountedButNotListed) {
  std::string text;
  for (int i = 0; i < 70; ++i) text += "-precision@layer" + std::to_string(i) + "=[fp16|fp32] ";
  const Expression expression = parse_expression(text);
  EXPECT_EQ(combination_count(expression), UINT64_MAX);
  EXPECT_NE(error_of([&] { combinations(expression); }).find("more than 100000 routes"), std::string::npos);
}

TEST(RoutesFile, MayHaveCommentsBlankLinesCrlfAndAByteOrderMark) {
  const auto path =
      file_with("\xef\xbb\xbf# wide\r\n\r\n-precision=[fp32| # narrow\r\n fp16]\r\n-streams=2 # two\r\n");
  EXPECT_EQ(routes_of(read_expression_file(path)), (Texts{"-streams=2", "-precision=fp16 -streams=2"}));
  write_file(path, "-streams=2 # two\r-precision=fp16\r");
  EXPECT_EQ(routes_of(read_expression_file(path)), Texts{"-precision=fp16 -streams=2"});
  std::filesystem::remove(path);
}

TEST(RoutesFile, AMistakeNamesItsLine) {
  const auto path = file_with("-streams=2\r\n\r\n-selct=measure\r\n");
  const std::string error = error_of([&] { read_expression_file(path); });
  EXPECT_TRUE(error.starts_with(path.string() + ":3: there is no knob 'selct'")) << error;
  EXPECT_TRUE(error.ends_with("\n  -selct=measure\n   ^")) << error;
  write_file(path, "# nothing\n");
  EXPECT_NE(error_of([&] { read_expression_file(path); }).find("sets no knob"), std::string::npos);
  std::filesystem::remove(path);
}

}  // namespace
}  // namespace ridgeline
