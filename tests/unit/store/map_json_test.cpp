#include "topo/store/map_json.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/maps.h"
#include "tests/support/text.h"
#include "topo/json/json.h"

namespace railyard {
namespace {

using testing::is_refused;
using testing::replaced;

// A file of format version 1, which every later release must still read.
const std::string kVersionOneMap = R"({
"format":"railyard-map",
"version":1,
"scanned_at":1767225600,
"shape":"dragonfly+",
"rail_optimized":true,
"rails_joined":false,
"hierarchical":false,
"sharp":true,
"oversubscription":0.1,
"tiers":2,
"pods":1,
"rails":[
{"name":"rail0"}],
"findings":[
{"kind":"slow_link","message":"m","node":"n1","hca":"mlx5_0","switch":"s","port":3},
{"kind":"unknown","message":""}],
"groups":[
{"name":"group1","island":0,"pod":0,"leaves":[0],"nodes":[0,1]}],
"nodes":[
{"name":"n1","group":0,"identity":"inventory","gpu_ports":[0,null],"ports":[{"hca":"mlx5_0","hca_port":2,"guid":"0xffffffffffffffff","leaf":0,"leaf_port":3,"cabled_rail":0,"rate":"1xNDR","health":"slow"}]},
{"name":"n2","group":0,"identity":"name-file","gpu_ports":[],"ports":[{"hca":"","guid":"0x0000000000000000","leaf":null,"leaf_port":0,"cabled_rail":0,"rate":"0x???","health":"down"}]}],
"switches":[
{"name":"\"\\\n\u003c\u00e9\ud83d\ude82","guid":"0x00000000000000a1","tier":1,"uplink_gbps":400,"downlink_gbps":12.5},
{"name":"spine","guid":"0x00000000000000a2","tier":2,"uplink_gbps":0,"downlink_gbps":400}],
"trunks":[
{"a":0,"b":1,"cables":2}]
}
)";

RailMap version_one_map() {
  const RailPort slow{"mlx5_0", 2,         Guid{~0ULL},     SwitchId{0},
                      3,        RailId{0}, {1, Speed::NDR}, Health::Slow};
  return {
      .scanned_at = 1767225600,
      .fabrics = {{.shape = Shape::DragonflyPlus,
                   .rail_optimized = true,
                   .rails_joined = false,
                   .hierarchical = false,
                   .sharp = true,
                   .oversubscription = 0.1,
                   .tiers = 2}},
      .pods = 1,
      .rails = {{"rail0"}},
      .groups = {{"group1", 0, 0, {NodeId{0}, NodeId{1}}, {SwitchId{0}}}},
      .nodes = {{"n1", GroupId{0}, Identity::Inventory, {slow}, {RailId{0}, std::nullopt}},
                {"n2", GroupId{0}, Identity::NameFile, {{.health = Health::Down}}}},
      .switches = {{Guid{0xa1}, "\"\\\n<\xc3\xa9\xf0\x9f\x9a\x82", 1, 400, 12.5},
                   {Guid{0xa2}, "spine", 2, 0, 400}},
      .trunks = {{SwitchId{0}, SwitchId{1}, 2}},
      .findings = {{FindingKind::SlowLink, "m", "n1", "mlx5_0", "s", 3}, {FindingKind::Unknown}},
  };
}

TEST(MapJson, ReadsVersionOneAndWritesVersionTwo) {
  EXPECT_EQ(parse_map_json(kVersionOneMap, "f"), version_one_map());
  EXPECT_EQ(to_map_json(version_one_map()),
            replaced(kVersionOneMap, R"("version":1)", R"("version":2)"));
}

TEST(MapJson, SurvivesAnotherProgramsLayoutAndUnknownMembers) {
  Json::Value document = parse_json(kVersionOneMap, "f");
  document["added"]["later"].append(1.5e300);
  document["nodes"][0]["ports"][0]["added"] = Json::nullValue;
  document["findings"][1]["kind"] = "of_a_later_release";
  EXPECT_EQ(parse_map_json(to_json_text(document), "f"), version_one_map());
}

// This fails when a field is added to the map and not to map_fields.h.
TEST(MapJson, InferredMapsComeBackEqual) {
  for (const Layout layout : {Layout::FatTree, Layout::RailOnly, Layout::Director,
                              Layout::DragonflyPlus, Layout::Torus, Layout::Irregular}) {
    const RailMap map = testing::generated_map(
        {.layout = layout,
         .islands = 2,
         .pods = 3,
         .groups = 3,
         .nodes_per_group = 4,
         .rails = 2,
         .sharp = true,
         .faults = {
             {FaultKind::Slow, "n1", 0}, {FaultKind::Dead, "n6", 1}, {FaultKind::Swap, "n9", 0}}});
    EXPECT_EQ(parse_map_json(to_map_json(map), "f"), map) << index_of(layout);
  }
}

TEST(MapJson, EveryTruncationIsCalledIncomplete) {
  for (std::size_t size = 1; size + 1 < kVersionOneMap.size(); ++size) {
    EXPECT_THAT([&] { parse_map_json(kVersionOneMap.substr(0, size), "f"); },
                is_refused("incomplete"))
        << size;
  }
}

TEST(MapJson, AByteThatIsNoUtf8SparesTheLettersAfterIt) {
  RailMap map = version_one_map();
  map.switches[1].name = "b\xe2timent";
  EXPECT_EQ(parse_map_json(to_map_json(map), "f").switches[1].name, "b?timent");
}

TEST(MapJson, DamageIsRefusedWithItsPlace) {
  const std::string_view cases[][3] = {
      {R"("version":1,)", R"("shape":[],"version":3,)", "version 3 is newer"},
      {"railyard-map", "railyard-inventory", "not a Railyard map"},
      {R"("tiers":2,)", "", R"("tiers" is missing)"},
      {R"("tiers":2,)", R"("tiers":2,"tiers":2,)", R"(f:11: "tiers" stands twice)"},
      {R"("tiers":2)", R"("tiers":-2)", "f:11: expected a number"},
      {R"("tiers":2)", R"("tiers":"2")", "f:11: expected a number"},
      {R"("version":1,)", "", "not a Railyard map: it has no version"},
      {R"("sharp":true)", R"("sharp":1)", "expected true or false"},
      {R"("slow")", R"("fine")", "such as down, not 'fine', at .nodes[0].ports[0].health"},
      {"1xNDR", "fast", "expected a value such as 4xHDR"},
      {":0.1", ":nan", "oversubscription"},
      {R"("cabled_rail":0)", R"("cabled_rail":256)", "expected a number"},
      {R"("cabled_rail":0)", R"("cabled_rail":1)", "node 'n1' is on a rail that does not exist"},
      {R"("leaf":0)", R"("leaf":2)", "node 'n1' is cabled to a switch that does not exist"},
      {"[0,null]", "[1,null]", "node 'n1' pairs a GPU"},
      {R"("n2")", R"("n1")", "node 'n1' stands twice"},
      {R"("n2")", R"("n\u0000")", "control characters"},
      {R"("n2","group":0)", R"("n2","group":1)", "lists a node of another group"},
      {"[0,1]", "[0]", "node 'n2' is in no group"},
      {"[0,1]", "[0,1,2]", "lists a node that does not exist"},
      {"[0,1]", "[0,0]", "out of order"},
      {"[0,1]", "[0,1,]", "expected a number"},
      {R"("leaves":[0])", R"("leaves":[])", "a leaf entry for each rail"},
      {R"("leaves":[0])", R"("leaves":[2])", "has a leaf that does not exist"},
      {R"("pod":0)", R"("pod":1)", "is in a pod that does not exist"},
      {R"("pods":1)", R"("pods":4000000000)", "more pods than groups"},
      {R"("island":0)", R"("island":4000000000)", "island that does not exist"},
      {"group1", "a Nodes=b", "a name that Slurm would not accept"},
      {R"("b":1)", R"("b":2)", "a trunk leads to a switch that does not exist"},
      {R"("ports":[{"hca":"",)", R"("ports":[],"x":[{)", "does not have a port for each rail"},
      {"]\n}", "]\n}{}", "text follows"},
  };
  for (const auto& [from, to, cause] : cases) {
    const std::string text = replaced(kVersionOneMap, from, to);
    EXPECT_THAT([&] { parse_map_json(text, "f"); }, is_refused(std::string(cause))) << to;
  }
  EXPECT_THAT([] { parse_map_json("", "f"); }, is_refused("f: the file is empty"));
  EXPECT_THAT([] { parse_map_json("Switch 36", "f"); }, is_refused("not a Railyard map"));
  EXPECT_THAT([] { parse_map_json("{\"a\":" + std::string(100000, '['), "f"); },
              is_refused("nested too deeply"));
}

TEST(MapJson, AnUnsoundMapDoesNotReplaceTheFile) {
  const testing::ScratchDir folder;
  const std::string path = folder.path() + "/map.json";
  RailMap map = version_one_map();
  save_map(path, map);
  map.nodes.pop_back();
  EXPECT_THAT([&] { save_map(path, map); }, is_refused("not written"));
  EXPECT_EQ(load_map(path), version_one_map());
}

}  // namespace
}  // namespace railyard
