// A node's own ports and pairing outrank the map's.
#include <gmock/gmock.h>

#include "tests/unit/hints/site.h"
#include "topo/store/marks.h"

namespace railyard::testing {
namespace {

const Job kOneNode = {{"n1", 0xf}};
const Job kTwoNodes = {{"n1", 0xf}, {"n2", 0xf}};
const std::string kAllPorts = "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1";
const std::string kInOrder = "0=mlx5_0:1,1=mlx5_1:1,2=mlx5_2:1,3=mlx5_3:1";

/// The map pairs GPU i with mlx5_i. On the node, each letter is the switch of one GPU or HCA.
Site site_with(std::string_view gpus, std::string_view hcas, std::vector<Fault> faults = {},
               Layout layout = Layout::FatTree) {
  Site site({.layout = layout,
             .groups = 2,
             .nodes_per_group = 4,
             .rails = 4,
             .gpus = 4,
             .faults = std::move(faults)});
  for (std::size_t i = 0; i < 4; ++i) {
    const std::string bus_id = "0000:0" + std::to_string(i) + ":00.0";
    site.gpu_layout.devices.push_back({{"/dev/nvidia" + std::to_string(i)}, bus_id});
    site.pcie.gpu_switches[bus_id] = gpus[i];
    if (hcas[i] != '-') site.pcie.hca_switches["mlx5_" + std::to_string(i)] = hcas[i];
  }
  return site;
}

std::string pairing(Site site, const Job& job = kTwoNodes) {
  return site.variables(job, "n1")["RAILYARD_GPU_HCAS"];
}

/// The map has n1's mlx5_1 as without a link, and the node as active.
Site repaired_site(Layout layout = Layout::FatTree) {
  Site site = site_with("abcd", "abcd", {{FaultKind::Dead, "n1", 1}}, layout);
  site.hcas("n1")[1].ports[0].state = PortState::Active;
  return site;
}

TEST(OwnHardware, AGpuGetsThePortOnItsOwnSwitch) {
  EXPECT_EQ(pairing(site_with("abcd", "abcd")), kInOrder);
  EXPECT_EQ(pairing(site_with("abcd", "dbca")), "0=mlx5_3:1,1=mlx5_1:1,2=mlx5_2:1,3=mlx5_0:1");
  EXPECT_EQ(pairing(site_with("aabb", "bbaa")), "0=mlx5_2:1,1=mlx5_3:1,2=mlx5_0:1,3=mlx5_1:1");
  Site site = site_with("abcd", "dbca");
  EXPECT_EQ(site.variables(kTwoNodes, "n1", {.gpus = 1})["UCX_NET_DEVICES"], "mlx5_3:1,lo");
  EXPECT_EQ(site.ports(kTwoNodes, "n1"), kAllPorts) << "they stay in the order of the rails";
}

TEST(OwnHardware, AJobOnPartOfANodeChangesRailsOnlyWhereTheyAreJoined) {
  const Job job = {{"n1", 0b0011}, {"n2", 0b0011}};
  Variables variables = site_with("abcd", "dbca").variables(job, "n1");
  EXPECT_EQ(variables["RAILYARD_HCAS"], "mlx5_1:1,mlx5_3:1");
  EXPECT_EQ(variables["RAILYARD_GPU_HCAS"], "0=mlx5_3:1,1=mlx5_1:1");
  EXPECT_FALSE(variables.contains("RAILYARD_RAILS"));
  EXPECT_EQ(site_with("abcd", "dbca", {}, Layout::RailOnly).ports(job, "n1"), "mlx5_0:1,mlx5_1:1");
}

TEST(OwnHardware, APairingByHandOrForEvenLoadStays) {
  EXPECT_EQ(pairing(site_with("aabb", "a-b-")), kInOrder);
  Site site = site_with("abcd", "dbca");
  site.by_hand = {parse_pairing_override("n1/mlx5_0,mlx5_1,mlx5_2,mlx5_3")};
  EXPECT_EQ(pairing(site), kInOrder);
}

TEST(OwnHardware, NoGpuIsPairedWithAPortThatIsDown) {
  Site site = site_with("abcd", "abcd");
  site.hcas("n1")[2].ports[0].state = PortState::Down;
  EXPECT_EQ(pairing(site), "0=mlx5_0:1,1=mlx5_1:1,2=mlx5_3:1,3=mlx5_3:1");
}

TEST(OwnHardware, APortThatHasItsLinkAgainIsUsedUnlessOtherNodesDropItsRail) {
  Site site = repaired_site();
  EXPECT_EQ(site.variables(kOneNode, "n1"), site_with("abcd", "abcd").variables(kOneNode, "n1"));
  EXPECT_EQ(site.nccl(kTwoNodes, "n1"), site.nccl(kTwoNodes, "n2"));
  site.step = "n1";
  EXPECT_EQ(pairing(site), kInOrder);

  Site on_one_leaf = repaired_site(Layout::SharedLeaf);
  EXPECT_EQ(on_one_leaf.ports(kTwoNodes, "n1"), kAllPorts);
  EXPECT_EQ(on_one_leaf.nccl(kTwoNodes, "n1"), "unset");
}

TEST(OwnHardware, AMarkedPortStaysOutAlthoughItIsActive) {
  Site site = site_with("abcd", "abcd");
  apply_marks({.ports = {{.node = "n1", .port = "rail1"}}}, site.map);
  EXPECT_EQ(site.nccl(kOneNode, "n1"), "=mlx5_0:1,mlx5_2:1,mlx5_3:1");
}

}  // namespace
}  // namespace railyard::testing
