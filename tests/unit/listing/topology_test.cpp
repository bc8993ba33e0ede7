#include <fmt/core.h>
#include <gmock/gmock.h>

#include <random>

#include "tests/support/files.h"
#include "topo/base/hostlist.h"
#include "topo/source/listing/listing.h"

namespace railyard {
namespace {

TEST(TopologyLeaves, AreThoseOfTheFileHoweverUnevenTheTree) {
  const testing::ScratchDir folder;
  for (unsigned seed = 0; seed < 200; ++seed) {
    std::mt19937 random(seed);
    std::vector<std::pair<std::vector<std::string>, std::uint32_t>> expected;
    std::string text;
    const std::uint32_t pods = 1 + random() % 4;
    std::size_t next = 1;
    for (std::uint32_t pod = 0; pod < pods; ++pod) {
      const std::size_t first = expected.size();
      for (std::size_t leaves = 1 + random() % 5; leaves > 0; --leaves) {
        const std::size_t last = next + (random() % 2 == 0 ? 0 : random() % 11);
        const std::string nodes = fmt::format("n[{}-{}]", next, last);
        text += fmt::format("SwitchName=l{} Nodes={}\n", expected.size(), nodes);
        expected.emplace_back(expand_hostlist(nodes), pod);
        next = last + 1;
      }
      text += fmt::format("SwitchName=p{} Switches=l[{}-{}]\n", pod, first, expected.size() - 1);
    }
    if (seed % 3 != 0) text += fmt::format("SwitchName=top Switches=p[0-{}]\n", pods - 1);
    folder.write("topology.conf", text);
    decltype(expected) found;
    for (const TopologyLeaf& leaf : load_topology_leaves(folder.path() + "/topology.conf"))
      found.emplace_back(leaf.nodes, leaf.pod);
    ASSERT_EQ(found, expected) << text;
  }
}

TEST(Topology, ScontrolsRailRowsAndUnionsOfBlocksAreNotLeaves) {
  const Listing tree = parse_topology(
      "SwitchName=a Level=0 LinkSpeed=1 Nodes=n[1-2]\n"
      "SwitchName=empty Level=0 LinkSpeed=1 Nodes=(null)\n"
      "SwitchName=top Level=1 LinkSpeed=1 Nodes=n[1-2] Switches=a,empty\n"
      "SwitchName=group1/rail0 Level=0 LinkSpeed=200 Nodes=n[1-3] Switches=leaf Health=ok\n",
      "scontrol");
  const Listing blocks = parse_topology(
      "BlockName=a BlockIndex=0 Nodes=n1 BlockSize=1\n"
      "BlockName=b BlockIndex=1 Nodes=n2 BlockSize=1\n"
      "AggregatedBlock=a,b BlockIndex=2 Nodes=n[1-2] BlockSize=2\n",
      "scontrol");
  EXPECT_EQ(tree.ports.size(), 2U);
  EXPECT_EQ(blocks.ports.size(), 2U);
}

}  // namespace
}  // namespace railyard
