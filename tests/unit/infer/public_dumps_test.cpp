// Nodes, rails, groups, tiers and lost uplinks were counted in the dumps by scripts that share no
// code with Railyard. The other figures pin what Railyard gives, such as how it bundles unnamed
// adapters into findings.

#include <algorithm>
#include <map>

#include "tests/support/files.h"
#include "tests/unit/infer/fabrics.h"
#include "topo/model/map_queries.h"
#include "topo/sim/stand_in.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/names.h"

namespace railyard::testing {
namespace {

using ::testing::Contains;
using ::testing::ElementsAre;

using KindCounts = std::map<std::string, int>;

struct PublicDump {
  std::string file;
  std::size_t nodes;
  std::size_t rails;
  std::size_t groups;
  std::uint32_t pods;
  std::uint32_t tiers;
  Shape shape;
  bool rail_optimized;
  KindCounts findings;
};

KindCounts count_kinds(const RailMap& map) {
  KindCounts counts;
  for (const Finding& finding : map.findings) ++counts[to_string(finding.kind)];
  return counts;
}

Cabling fabric_in(const std::vector<std::string>& paths) { return load_dumps(paths).fabric; }

class RealFabric : public ::testing::TestWithParam<PublicDump> {};

TEST_P(RealFabric, GivesItsKnownMapWithOrWithoutStandInInventories) {
  const PublicDump& known = GetParam();
  PUBLIC_DATA_OR_SKIP(path, "fabrics/" + known.file);
  const Cabling fabric = fabric_in({path});
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(map.nodes.size(), known.nodes);
  EXPECT_EQ(map.rails.size(), known.rails);
  EXPECT_EQ(map.groups.size(), known.groups);
  EXPECT_EQ(map.pods, known.pods);
  EXPECT_EQ(overall_fabric(map).tiers, known.tiers);
  EXPECT_EQ(overall_fabric(map).shape, known.shape);
  EXPECT_EQ(overall_fabric(map).rail_optimized, known.rail_optimized);
  EXPECT_EQ(count_kinds(map), known.findings);

  const std::vector<Inventory> inventories = stand_in_inventories(map, 8);
  const RailMap equipped = checked_map(fabric, {.inventories = inventories});
  EXPECT_EQ(node_sets(equipped, Level::Group), node_sets(map, Level::Group));
  EXPECT_EQ(equipped.rails, map.rails);
  for (const Node& node : equipped.nodes) {
    for (std::size_t gpu = 0; gpu < 8; ++gpu) {
      ASSERT_EQ(node.gpu_ports.at(gpu), static_cast<RailId>(gpu * known.rails / 8)) << node.name;
    }
  }
}

// clang-format off
INSTANTIATE_TEST_SUITE_P(PublicDumps, RealFabric, ::testing::Values(
    PublicDump{"selene-compute.ibnd", 458, 8, 25, 4, 3, Shape::FatTree, true,
               {{"lost_uplinks", 13 + 15}}},
    PublicDump{"selene-storage.ibnd", 618, 2, 38, 4, 3, Shape::FatTree, false,
               {{"lost_uplinks", 4 + 3}, {"unnamed_adapter", 1}}},
    PublicDump{"topograph-ndr-4rail.ibnd", 119, 4, 8, 1, 2, Shape::FatTree, true,
               {{"crossed_rails", 1}, {"missing_leaf", 1}, {"lost_uplinks", 12},
                {"unnamed_adapter", 24}}},
    PublicDump{"ufm-director-cs8500.ibnd", 278, 8, 153, 8, 3, Shape::FatTree, false,
               {{"missing_rail", 3}, {"lost_uplinks", 5}, {"unnamed_adapter", 12}}},
    PublicDump{"ufm-small.ibnd", 5, 2, 1, 1, 1, Shape::Irregular, false, {}},
    PublicDump{"psmn-x5.ibnd", 89, 1, 6, 1, 2, Shape::Irregular, false, {{"unnamed_adapter", 1}}},
    PublicDump{"ibtopotool-1.ibnd", 4, 1, 2, 1, 1, Shape::Irregular, false,
               {{"slow_link", 2}, {"unnamed_adapter", 1}}},
    PublicDump{"ibtopotool-3.ibnd", 5, 1, 2, 1, 1, Shape::Irregular, false, {{"slow_link", 1}}},
    PublicDump{"exporter-test.ports", 3, 1, 2, 2, 1, Shape::FatTree, false, {}},
    PublicDump{"exporter-test2.ports", 1, 1, 1, 1, 1, Shape::FatTree, false, {}},
    PublicDump{"hwloc-avakas-subnet0.ports", 281, 1, 16, 1, 2, Shape::FatTree, false,
               {{"slow_link", 1}}},
    PublicDump{"hwloc-plafrim-subnet0.ports", 125, 1, 7, 2, 2, Shape::Irregular, false,
               {{"slow_link", 7}}}),
    [](const auto& test) {
      std::string name = test.param.file.substr(0, test.param.file.find('.'));
      std::ranges::replace(name, '-', '_');
      return name;
    });
// clang-format on

TEST(PublicDumps, SelenesStorageFabricChangesNothing) {
  PUBLIC_DATA_OR_SKIP(compute, "fabrics/selene-compute.ibnd");
  PUBLIC_DATA_OR_SKIP(storage, "fabrics/selene-storage.ibnd");
  const RailMap map = checked_map(fabric_in({storage, compute}));
  std::vector<std::string> hcas;
  for (const RailPort& port : map.nodes.at(0).ports) hcas.push_back(port.hca);
  EXPECT_THAT(hcas, ElementsAre("mlx5_0", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_6", "mlx5_7",
                                "mlx5_8", "mlx5_9"));
  EXPECT_EQ(map.nodes.size(), 458U);
  EXPECT_EQ(map.switches.size(), 200 + 320 + 140U);
  EXPECT_TRUE(overall_fabric(map).hierarchical && overall_fabric(map).sharp);
  RailMap alone = infer_map(fabric_in({compute}));
  // The storage servers are named among those left out.
  EXPECT_NE(alone.left_out, map.left_out);
  alone.left_out = map.left_out;
  EXPECT_TRUE(without_reasons(map) == without_reasons(alone));
}

TEST(PublicDumps, TheNdrFabricsCrossedNodeAndMissingLeafAreNamed) {
  PUBLIC_DATA_OR_SKIP(path, "fabrics/topograph-ndr-4rail.ibnd");
  const RailMap map = infer_map(fabric_in({path}));
  EXPECT_THAT(brief_findings(map), Contains("crossed_rails b08-p1-dgx-08-c01 HCA-5"));
  EXPECT_THAT(brief_findings(map), Contains("missing_leaf HCA-5"));
  const Group& group = map.at(node_named(map, "a05-p1-dgx-01-c01").group);
  EXPECT_EQ(group.nodes.size(), 10U);
  EXPECT_FALSE(group.leaves[2]);
}

TEST(PublicDumps, ANameFileGivesTheGroupsOfTheSitesOwnTopology) {
  PUBLIC_DATA_OR_SKIP(path, "fabrics/psmn-x5.ibnd");
  PUBLIC_DATA_OR_SKIP(names, "fabrics/psmn-x5.guidmap");
  const RailMap map = checked_map(fabric_in({path}), {.names = load_names(names)});
  EXPECT_EQ(map.nodes.size(), 86U);
  EXPECT_EQ(map.groups.size(), 6U);
  EXPECT_THAT(
      node_sets(map, Level::Group),
      Contains(std::set<std::string>{"sl390lin22", "sl390lin28", "sl390lin34", "sl390lin37"}));
}

}  // namespace
}  // namespace railyard::testing
