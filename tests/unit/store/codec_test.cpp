#include "topo/store/codec.h"

#include <gmock/gmock.h>

#include <array>
#include <limits>

#include "tests/support/text.h"
#include "topo/json/json.h"

namespace railyard {
namespace {

enum class Color : std::uint8_t { None, Red };
constexpr std::array<std::string_view, 2> kColorWords{"", "red"};
auto spelling_of(Color) { return words_in<Color>(kColorWords); }

struct Sample {
  std::string name;
  double rate = 0;
  Color color = Color::None;
  std::uint8_t lanes = 4;
  bool flag = false;
  std::map<std::string, std::vector<std::optional<std::int64_t>>> lists;
  bool operator==(const Sample&) const = default;
};

void visit_fields(RecordOf<Sample> auto& sample, auto& visitor) {
  visitor.field("name", sample.name);
  visitor.shown("letters", sample.name.size());
  visitor.optional("rate", sample.rate);
  visitor.nullable("color", sample.color);
  visitor.sparse("lanes", sample.lanes, 4);
  visitor.nested("inner", sample.flag, [&](auto& inner) { inner.field("flag", sample.flag); });
  visitor.optional("lists", sample.lists);
}

constexpr JsonFormat kSampleFormat{
    .noun = "sample", .advice = "mend it", .version = 2, .longest_list = 3};

Sample read_sample(std::string_view text) {
  Sample sample;
  read_stored_json(kSampleFormat, text, "f", sample);
  return sample;
}

TEST(Codec, EachKindOfMemberIsWrittenAsItsCallSays) {
  EXPECT_EQ(to_stored_json({.layout = JsonLayout::OneLine}, Sample{"ab"}),
            R"({"version":1,"name":"ab","letters":2,"rate":0,"color":null,"lists":{}})"
            "\n");
}

TEST(Codec, EveryLayoutReadsBackAndIsTheSameDocumentToJsoncpp) {
  const std::string hostile("{[\"\\\n\0<\xc3\xa9", 9);
  const Sample sample{hostile, 0.1, Color::Red, 1, true, {{hostile, {1, {}, INT64_MAX}}, {"", {}}}};
  const Json::Value expected = parse_json(to_stored_json({}, sample), "f");
  EXPECT_EQ(expected["name"], hostile);
  for (const JsonLayout layout : {JsonLayout::Indented, JsonLayout::Rows, JsonLayout::OneLine}) {
    const std::string text = to_stored_json({.layout = layout}, sample);
    EXPECT_EQ(read_sample(text), sample);
    EXPECT_EQ(parse_json(text, "f"), expected);
  }
  EXPECT_EQ(read_sample(to_json_text(expected)), sample);
}

TEST(Codec, WhatJsonCannotHoldStillGivesAFileThatOpens) {
  const Sample odd{"caf\xe9", std::numeric_limits<double>::infinity()};
  EXPECT_EQ(read_sample(to_stored_json({}, odd)), Sample{"caf?"});
}

TEST(Codec, NullAndUnknownMembersLeaveTheUsualValues) {
  EXPECT_EQ(read_sample(R"({"name": "", "rate": null, "lanes": null, "inner": null, "letters": [],
                            "later": {"name": 1}, "version": 1})"),
            Sample{});
}

TEST(Codec, AWholeNumberMayHaveAPoint) {
  EXPECT_EQ(read_sample(R"({"version": 1.0, "name": "", "lanes": 16.0})").lanes, 16);
}

TEST(Codec, ARefusalNamesTheFileTheLineTheMemberAndTheRepair) {
  const std::pair<const char*, const char*> cases[] = {
      {R"("rate": -1)", "f:2: expected a number in range, not '-1', at .rate; mend it"},
      {R"("rate": inf)", "not 'inf', at .rate"},
      {R"("lanes": 256)", "not '256', at .lanes"},
      {R"("color": "blue")", "expected a value such as red, not 'blue', at .color"},
      {R"("inner": {})", R"("flag" is missing, at .inner)"},
      {R"("name": "")", R"("name" stands twice)"},
      {R"("lists": {"a": [], "a": []})", R"("a" stands twice, at .lists)"},
      {R"("lists": {"a": [1, true]})", "at .lists.a[1]"},
      {R"("lists": {"a": [1, 2, 3, 4]})", "the list is too long, at .lists.a"},
  };
  for (const auto& [member, cause] : cases) {
    const std::string text = std::string("{\"name\": \"\",\n") + member + ", \"version\": 1}";
    EXPECT_THAT([&] { read_sample(text); }, testing::is_refused(cause));
  }
}

TEST(Codec, ANewerVersionIsToldWhereverItStandsAndWhateverElseHasChanged) {
  for (const char* text : {R"({"version": 3, "name": ""})", R"({"name": [], "version": 3})",
                           R"({"version": 3, "na)"}) {
    EXPECT_THROW(read_sample(text), NewerFormat) << text;
  }
}

}  // namespace
}  // namespace railyard
