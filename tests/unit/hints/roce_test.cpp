// Hints on RoCE rails that LLDP has mapped.
#include <gmock/gmock.h>

#include "tests/unit/hints/site.h"
#include "topo/infer/lldp.h"
#include "topo/sim/generate.h"

namespace railyard::testing {
namespace {

const Job kWholeRoceNodes = {{"n1", 3}, {"n2", 3}};

struct RoceSite : Site {
  explicit RoceSite(std::uint32_t planes)
      : Site({.groups = 2, .nodes_per_group = 3, .rails = 2, .gpus = 2, .planes = planes}) {
    GeneratedEthernet made = to_ethernet(generated);
    generated.inventories = std::move(made.inventories);
    switches = std::move(made.switch_tables);
    map_it();
  }

  void map_it() {
    generated.fabric = scan_ethernet(switches, {.inventories = generated.inventories}).fabric;
    discover();
  }

  /// Makes each bond's second cable port 2 of its HCA.
  void give_planes_their_own_ports() {
    for (Inventory& inventory : generated.inventories) {
      for (Hca& hca : inventory.hcas) {
        hca.ports.push_back(hca.ports[0]);
        hca.ports[0].links.pop_back();
        hca.ports[1].links.erase(hca.ports[1].links.begin());
        hca.ports[1].number = 2;
        hca.ports[1].guid = Guid{index_of(hca.ports[0].guid) + 1};
      }
    }
    map_it();
  }

  std::vector<LldpTable> switches;
};

TEST(RoceHints, ABondIsListedOnceAndStaysWhileHalfUp) {
  RoceSite site(2);
  site.hcas("n2")[1].ports[0].links[0].up = false;
  site.map_it();
  EXPECT_EQ(site.ports(kWholeRoceNodes, "n2"), "mlx5_0:1,mlx5_1:1");
}

TEST(RoceHints, EachPlanesPortIsListedAndOneThatIsDownIsDroppedOnAllNodes) {
  RoceSite site(2);
  site.give_planes_their_own_ports();
  Variables variables = site.variables(kWholeRoceNodes, "n1", {.gpus = 2, .gpus_certain = true});
  EXPECT_EQ(variables["RAILYARD_HCAS"], "mlx5_0:1,mlx5_0:2,mlx5_1:1,mlx5_1:2");
  EXPECT_EQ(variables["RAILYARD_RAILS"], "rail0,rail0.1,rail1,rail1.1");
  EXPECT_EQ(variables["UCX_NET_DEVICES"], "mlx5_1:1,mlx5_1:2,lo");
  site.hcas("n2")[1].ports[0].links[0].up = false;
  site.map_it();
  variables = site.variables(kWholeRoceNodes, "n1");
  EXPECT_EQ(variables["NCCL_IB_HCA"], "=mlx5_0:1,mlx5_0:2,mlx5_1:2");
  EXPECT_EQ(variables["RAILYARD_DROPPED_RAILS"], "rail1");
}

TEST(RoceHints, WithUnknownSpinesATaskKeepsEveryPortAndNcclIsToldNothingOfThem) {
  RoceSite site(1);
  const Task second{.gpus = 2, .gpus_certain = true};
  EXPECT_EQ(site.variables(kWholeRoceNodes, "n1", second)["UCX_NET_DEVICES"], "mlx5_1:1,lo");
  site.switches.clear();
  site.map_it();
  Variables variables = site.variables(kWholeRoceNodes, "n1", second);
  EXPECT_EQ(variables["UCX_NET_DEVICES"], "mlx5_1:1,mlx5_0:1,lo");
  EXPECT_FALSE(variables.contains("NCCL_CROSS_NIC"));
}

}  // namespace
}  // namespace railyard::testing
