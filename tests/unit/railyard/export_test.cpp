#include "daemon/common/export.h"

#include <gmock/gmock.h>

#include "tests/support/maps.h"
#include "tests/support/text.h"
#include "topo/base/hostlist.h"

namespace railyard {
namespace {

using ::testing::EndsWith;
using ::testing::HasSubstr;
using ::testing::Not;

RailMap small_map(std::uint32_t islands, std::uint32_t pods, std::uint32_t groups) {
  return testing::generated_map(
      {.islands = islands, .pods = pods, .groups = groups, .nodes_per_group = 4, .rails = 2});
}

TEST(TreeExport, HasALeafForEachGroupUnderPodsAndACore) {
  EXPECT_THAT(to_tree_conf(small_map(1, 2, 2)), EndsWith(".\n"
                                                         "SwitchName=group1 Nodes=n[1-4]\n"
                                                         "SwitchName=group2 Nodes=n[5-8]\n"
                                                         "SwitchName=group3 Nodes=n[9-12]\n"
                                                         "SwitchName=group4 Nodes=n[13-16]\n"
                                                         "SwitchName=pod0 Switches=group[1-2]\n"
                                                         "SwitchName=pod1 Switches=group[3-4]\n"
                                                         "SwitchName=core0 Switches=pod[0-1]\n"));
}

TEST(TreeExport, HoldsExactlySlurmsNodesInSlurmsSpelling) {
  EXPECT_THAT(to_tree_conf(small_map(1, 1, 3), expand_hostlist("cpu[1-2],N[1-6],cpu1")),
              EndsWith(".\n"
                       "SwitchName=group1 Nodes=N[1-4]\n"
                       "SwitchName=group2 Nodes=N[5-6]\n"
                       "SwitchName=pod0 Switches=group[1-2]\n"
                       "SwitchName=unmapped Nodes=cpu[1-2]\n"
                       "SwitchName=unmapped-pod Switches=unmapped\n"
                       "SwitchName=root Switches=pod0,unmapped-pod\n"));
  EXPECT_THAT([] { to_tree_conf(small_map(1, 1, 2), expand_hostlist("cpu1")); },
              testing::is_refused("no node of the map"));
}

TEST(TreeExport, UnmappedNodesAreAsDeepAsTheOthersUnderACore) {
  EXPECT_THAT(to_tree_conf(small_map(1, 2, 1), expand_hostlist("n[1-8],cpu1")),
              EndsWith("SwitchName=core0 Switches=pod[0-1]\n"
                       "SwitchName=unmapped Nodes=cpu1\n"
                       "SwitchName=unmapped-pod Switches=unmapped\n"
                       "SwitchName=unmapped-core Switches=unmapped-pod\n"
                       "SwitchName=root Switches=core0,unmapped-core\n"));
}

TEST(TreeExport, NoSwitchJoinsIslands) {
  EXPECT_THAT(to_tree_conf(small_map(2, 1, 2), expand_hostlist("n[1-16],cpu1")),
              EndsWith("SwitchName=pod0 Switches=group[1-2]\n"
                       "SwitchName=pod1 Switches=group[3-4]\n"
                       "SwitchName=unmapped Nodes=cpu1\n"));
}

TEST(TreeExport, OneRootJoinsIslandsAtEqualDepth) {
  EXPECT_THAT(to_tree_conf(small_map(2, 2, 1), expand_hostlist("n[1-12],cpu1"), true),
              EndsWith("SwitchName=core0 Switches=pod[0-1]\n"
                       "SwitchName=pod2 Switches=group3\n"
                       "SwitchName=core1 Switches=pod2\n"
                       "SwitchName=unmapped Nodes=cpu1\n"
                       "SwitchName=unmapped-pod Switches=unmapped\n"
                       "SwitchName=unmapped-core Switches=unmapped-pod\n"
                       "SwitchName=root Switches=core[0-1],unmapped-core\n"));
}

TEST(TreeExport, ItsOwnSwitchesGiveWayToGroupNames) {
  RailMap map = small_map(1, 1, 2);
  map.groups[0].name = "pod0";
  EXPECT_THAT(to_tree_conf(map), EndsWith("SwitchName=pod0_ Switches=pod0,group2\n"));
}

TEST(BlockExport, SizesAreOnesThatSlurmAccepts) {
  EXPECT_THAT(to_block_conf(small_map(1, 2, 2)),
              EndsWith("BlockName=group4 Nodes=n[13-16]\nBlockSizes=4,8\n"));
  EXPECT_THAT(to_block_conf(small_map(1, 2, 3)), EndsWith("BlockSizes=4\n"));
  EXPECT_THAT(to_block_conf(small_map(1, 1, 3), expand_hostlist("n[1-11]")),
              EndsWith("BlockSizes=3\n"));
  EXPECT_THAT(to_block_conf(small_map(2, 1, 2)), HasSubstr("islands"));
}

/// Two racks of 18 trays, n1 to n36, and n37 with no NVLink.
RailMap racks_and_a_login_node() {
  RailMap map = testing::generated_map({.groups = 3, .nodes_per_group = 18, .domain_size = 18});
  map.nodes[36].domain.reset();
  return map;
}

TEST(BlockExport, NodesOutsideTheRacksDoNotLowerTheBaseSize) {
  const RailMap map = racks_and_a_login_node();
  // n38 is alone in its domain, and the map lacks the last two.
  const std::vector<std::string> nodes = expand_hostlist("n[1-38],login[1-2]");
  EXPECT_THAT(to_block_conf(map, nodes), EndsWith("their own partition: login[1-2],n[37-38]\n"
                                                  "BlockName=nvl0 Nodes=n[1-18]\n"
                                                  "BlockName=nvl1 Nodes=n[19-36]\n"
                                                  "BlockSizes=18,36\n"));
  const std::string yaml = to_topology_yaml(map, nodes);
  EXPECT_THAT(yaml, HasSubstr("block_sizes:\n      - 18\n"));
  EXPECT_THAT(yaml, EndsWith("block: \"unmapped\"\n        nodes: \"login[1-2]\"\n"));
}

TEST(BlockExport, AMissingTrayLowersTheBaseSizeOnlyWhereSlurmMayInsist) {
  const RailMap map = racks_and_a_login_node();
  const std::vector<std::string> nodes = expand_hostlist("n[2-36]");
  EXPECT_THAT(to_block_conf(map, nodes), HasSubstr("17 and not 18"));
  EXPECT_THAT(to_block_conf(map, nodes), EndsWith("BlockSizes=17,34\n"));
  EXPECT_THAT(to_topology_yaml(map, nodes), HasSubstr("block_sizes:\n      - 18\n      - 36\n"));
}

TEST(SlurmExports, LeaveOutNamesThatWouldBeSyntax) {
  RailMap map = small_map(1, 1, 2);
  map.nodes[0].name = "x\" Switches=y";
  map.nodes[1].name = "x[1-9],y#";
  for (const std::string& text : {to_tree_conf(map), to_block_conf(map), to_topology_yaml(map)}) {
    EXPECT_THAT(text, HasSubstr("Slurm would misread their names: 2\n"));
    EXPECT_THAT(text, HasSubstr("n[3-4]"));
    EXPECT_THAT(text, Not(::testing::ContainsRegex("x[[\"]")));
  }
}

}  // namespace
}  // namespace railyard
