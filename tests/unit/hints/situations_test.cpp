// Situations in which a hard-coded NCCL_IB_HCA has failed its users.
#include <gtest/gtest.h>

#include "tests/unit/hints/site.h"

namespace railyard::testing {
namespace {

const Job kTwoWholeNodes = {{"n1", 0xf}, {"n2", 0xf}};

FabricSpec small_fabric(std::uint32_t rails, std::uint32_t gpus, std::uint32_t storage = 0) {
  return {.groups = 2, .nodes_per_group = 4, .rails = rails, .gpus = gpus, .storage_hcas = storage};
}

void add_hca(Inventory& inventory, const std::string& name, const HcaPort& port,
             PciDistance distance) {
  inventory.hcas.push_back(
      {name, "0000:0" + std::to_string(inventory.hcas.size()) + ":1f.0", port.guid, {port}});
  for (Gpu& gpu : inventory.gpus) gpu.distances.push_back(distance);
}

HcaPort active_port(std::uint64_t guid, LinkLayer layer = LinkLayer::InfiniBand,
                    double gbps = 200) {
  return {1, Guid{guid}, layer, PortState::Active, gbps};
}

TEST(Situation, ComputeHcasHaveOtherNumbersOnAnotherNode) {
  Site site(small_fabric(4, 4));
  site.rename("n1", {"mlx5_0", "mlx5_3", "mlx5_5", "mlx5_8"});
  site.rename("n2", {"mlx5_0", "mlx5_1", "mlx5_4", "mlx5_5"});
  site.discover();
  EXPECT_EQ(site.ports(kTwoWholeNodes, "n1"), "mlx5_0:1,mlx5_3:1,mlx5_5:1,mlx5_8:1");
  EXPECT_EQ(site.ports(kTwoWholeNodes, "n2"), "mlx5_0:1,mlx5_1:1,mlx5_4:1,mlx5_5:1");
}

TEST(Situation, TheBatchHostCallsItsFirstHcaOtherwise) {
  Site site(small_fabric(2, 4));
  site.rename("n1", {"mlx5_ib0"});
  site.discover();
  EXPECT_EQ(site.ports(kTwoWholeNodes, "n1"), "mlx5_ib0:1,mlx5_1:1");
  EXPECT_EQ(site.ports(kTwoWholeNodes, "n2"), "mlx5_0:1,mlx5_1:1");
}

TEST(Situation, AComputeHcasNameIsAPrefixOfTheStorageHcas) {
  Site site(small_fabric(2, 4, 1));
  site.rename("n1", {"mlx5_0", "mlx5_1", "mlx5_10"});
  site.discover();
  EXPECT_EQ(site.nccl(kTwoWholeNodes, "n1"), "=mlx5_0:1,mlx5_1:1");
}

TEST(Situation, OneNodeHasAStrayHca) {
  Site site(small_fabric(2, 4));
  site.rename("n1", {"mlx5_1", "mlx5_2"});
  add_hca(site.generated.inventories[0], "mlx5_0", active_port(0x99), PciDistance::PIX);
  site.discover();
  EXPECT_EQ(site.nccl(kTwoWholeNodes, "n1"), "=mlx5_1:1,mlx5_2:1");
  EXPECT_EQ(site.ports(kTwoWholeNodes, "n2"), "mlx5_0:1,mlx5_1:1");
}

TEST(Situation, FivePortsAreActiveAndOneIsOnTheFabric) {
  Site site(small_fabric(1, 4));
  site.rename("n1", {"mlx5_9"});
  for (std::uint64_t i = 0; i < 4; ++i) {
    add_hca(site.generated.inventories[0], "mlx5_" + std::to_string(i), active_port(0x90 + i),
            PciDistance::PIX);
  }
  site.discover();
  EXPECT_EQ(site.nccl(kTwoWholeNodes, "n1"), "=mlx5_9:1");
}

TEST(Situation, FivePortsAreActiveAndOneLeadsToTheOtherGroup) {
  Site site(small_fabric(5, 5));
  const std::optional<SwitchId> joined = site.map.groups[1].leaves[3];
  std::erase_if(site.map.trunks, [&](const Trunk& trunk) {
    const auto cut = [&](SwitchId end) {
      return end != joined && std::ranges::count(site.map.groups[1].leaves, end) > 0;
    };
    return cut(trunk.a) || cut(trunk.b);
  });
  site.map.fabrics[0].hierarchical = false;
  EXPECT_EQ(site.nccl({{"n1", 0x1f}, {"n5", 0x1f}}, "n1"), "=mlx5_3:1");
  EXPECT_EQ(site.variables({{"n5", 0x1f}, {"n6", 0x1f}}, "n5")["RAILYARD_RAILS"],
            "rail0,rail1,rail2,rail3,rail4");
}

TEST(Situation, ASlowEthernetPortIsNearerThanInfiniBand) {
  Site site(small_fabric(1, 4));
  for (Inventory& inventory : site.generated.inventories) {
    for (Gpu& gpu : inventory.gpus) gpu.distances = {PciDistance::NODE};
    add_hca(inventory, "mlx5_1", active_port(0x99, LinkLayer::Ethernet, 25), PciDistance::PIX);
  }
  site.discover();
  EXPECT_EQ(site.nccl(kTwoWholeNodes, "n1"), "=mlx5_0:1");
  EXPECT_EQ(site.variables(kTwoWholeNodes, "n1", {.gpus = 1})["UCX_NET_DEVICES"], "mlx5_0:1,lo");
}

TEST(Situation, TwoPortsOfOneCardShareAGuidPrefixAndAPortNumber) {
  Site site(small_fabric(2, 4));
  for (Inventory& inventory : site.generated.inventories) {
    inventory.hcas[0].bus_id = "0003:01:00.0";
    inventory.hcas[1].bus_id = "0003:01:00.1";
    inventory.hcas[1].guid = inventory.hcas[0].guid;
    for (Gpu& gpu : inventory.gpus) gpu.distances = {PciDistance::NODE, PciDistance::NODE};
  }
  site.discover();
  EXPECT_EQ(site.variables(kTwoWholeNodes, "n1")["RAILYARD_GPU_HCAS"],
            "0=mlx5_0:1,1=mlx5_0:1,2=mlx5_1:1,3=mlx5_1:1");
  EXPECT_EQ(site.ports(kTwoWholeNodes, "n1"), "mlx5_0:1,mlx5_1:1");
}

TEST(Situation, AVirtualBridgePutsBothGpusNearestOneHca) {
  Site site(small_fabric(2, 2));
  for (Inventory& inventory : site.generated.inventories) {
    for (Gpu& gpu : inventory.gpus) gpu.distances = {PciDistance::PIX, PciDistance::PHB};
  }
  site.discover();
  const Job job = {{"n1", 3}, {"n2", 3}};
  EXPECT_EQ(site.variables(job, "n1")["RAILYARD_GPU_HCAS"], "0=mlx5_0:1,1=mlx5_1:1");
  site.map =
      infer_map(site.generated.fabric,
                {.inventories = site.generated.inventories,
                 .settings = {.pairing_overrides = {parse_pairing_override("mlx5_1,mlx5_0")}}});
  EXPECT_EQ(site.variables(job, "n1")["RAILYARD_GPU_HCAS"], "0=mlx5_1:1,1=mlx5_0:1");
}

}  // namespace
}  // namespace railyard::testing
