#include <algorithm>

#include "tests/unit/infer/fabrics.h"
#include "topo/base/error.h"
#include "topo/config/config.h"
#include "topo/infer/infer.h"
#include "topo/model/map_queries.h"
#include "topo/sim/stand_in.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using ::testing::ThrowsMessage;

std::vector<std::string> hcas_of(const RailMap& map, const std::string& node) {
  std::vector<std::string> names;
  for (const RailPort& port : node_named(map, node).ports) names.push_back(port.hca);
  return names;
}

InferInput configured(const std::string& text) {
  return {.settings = parse_config(text, "railyard.conf").infer};
}

TEST(Descriptions, NameAHostOnlyWhenTheyAreNotDefaults) {
  const std::vector<std::array<std::string_view, 3>> cases{
      {"gpu01 mlx5_0", "gpu01", "mlx5_0"},
      {"gpu01.example.org HCA-2 (port 1)", "gpu01.example.org", "HCA-2"},
      {"mt01  ibp75s0f0", "mt01", "ibp75s0f0"},
      {"gpu01", "gpu01", ""},
      {"MT4129 ConnectX7   Mellanox Technologies", "", ""},
      {"MT41692 BlueField-3 Mellanox Technologies", "", ""},
      {"QLogic Infiniband HCA", "", ""},
      {"localhost.localdomain mlx5_1", "", "mlx5_1"},
      {"(none) HCA-1", "", "HCA-1"},
      {"mlx5_0", "", "mlx5_0"},
      {"$(reboot) a;b", "", ""},
      {"", "", ""}};
  for (const auto& [text, host, hca] : cases) {
    EXPECT_EQ(inference::read_description(text).host, host) << text;
    EXPECT_EQ(inference::read_description(text).hca, hca) << text;
  }
}

TEST(Identity, InventoriesNameNodesWhoseDescriptionsDoNot) {
  const GeneratedFabric truth =
      generate({.shuffle_names = true, .descriptions = Descriptions::Vendor});
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
  EXPECT_EQ(node_named(map, "n7").identity, Identity::Inventory);
  EXPECT_THAT(map.findings, IsEmpty());
}

TEST(Identity, AnInventoryOverrulesADescription) {
  GeneratedFabric truth = generate({.rails = 2});
  device_called(truth.fabric, "n1 mlx5_0").description = "n32 mlx5_1";
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_THAT(hcas_of(map, "n1"), ElementsAre("mlx5_0", "mlx5_1"));
  EXPECT_THAT(map.findings, IsEmpty());
}

TEST(Identity, NodesWithNoInventoryFallBackToDescriptionsAndAreMarked) {
  const GeneratedFabric truth =
      generate({.storage_hcas = 2, .descriptions = Descriptions::Numbered});
  const RailMap map =
      checked_map(truth.fabric, {.inventories = std::span(truth.inventories).first(3)});
  EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
  EXPECT_EQ(node_named(map, "n3").gpu_ports.size(), 8U);
  EXPECT_EQ(node_named(map, "n4").identity, Identity::Description);
  EXPECT_THAT(node_named(map, "n4").gpu_ports, IsEmpty());
  EXPECT_THAT(map.findings, IsEmpty());
}

TEST(Identity, AnHcaThatWasReplacedAfterTheInventoryKeepsItsRailAndGpu) {
  GeneratedFabric truth = generate({});
  truth.inventories[0].hcas[3].ports[0].guid = Guid{7};
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_EQ(node_named(map, "n1").gpu_ports[3], RailId{3});
  EXPECT_THAT(map.findings, IsEmpty());
}

TEST(Identity, ANameFileWithHostsAloneGivesGroupsAndRails) {
  for (const Layout layout : {Layout::FatTree, Layout::RailOnly, Layout::SharedLeaf}) {
    const GeneratedFabric truth =
        generate({.layout = layout, .pods = 2, .descriptions = Descriptions::Vendor});
    InferInput input;
    for (const Inventory& node : truth.inventories) {
      for (const Hca& hca : node.hcas) input.names[hca.guid] = node.node;
    }
    const RailMap map = checked_map(truth.fabric, input);
    EXPECT_EQ(node_sets(map, Level::Pod), node_sets(truth, Level::Pod));
    EXPECT_EQ(map.rails.size(), 8U);
    EXPECT_EQ(map.nodes[0].identity, Identity::NameFile);
    EXPECT_TRUE(overall_fabric(map).hierarchical);
    EXPECT_THAT(map.findings, IsEmpty());
  }
}

TEST(Identity, SlurmSpellsTheNamesAndChoosesTheNodes) {
  Cabling fabric = generate({.groups = 1, .nodes_per_group = 5, .rails = 1}).fabric;
  device_called(fabric, "n1 mlx5_0").description = "N1.example.org mlx5_0";
  const RailMap map = checked_map(fabric, {.nodes = {"n1", "N2", "n3.example.org", "alias", "n9"},
                                           .hostnames = {{"n4.example.org", "alias"}}});
  EXPECT_EQ(node_sets(map, Level::Group), (NodeSets{{"n1", "N2", "n3.example.org", "alias"}}));
  EXPECT_THAT(brief_findings(map), ElementsAre("absent_node n9"));
}

TEST(Identity, HostsThatShareOneNameAreUnnamed) {
  Cabling fabric = generate({.rails = 2}).fabric;
  for (Device& device : fabric.devices) {
    if (device.description.starts_with("n1 ") || device.description.starts_with("n9 ")) {
      device.description.replace(0, 2, "golden-image");
    }
  }
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(map.nodes.size(), 30U);
  EXPECT_THAT(brief_findings(map), ElementsAre("unnamed_adapter mlx5_0", "unnamed_adapter mlx5_0"));
}

TEST(Identity, WithNoNameAtAllNodesGoByGuidAndStandInsFitThem) {
  const Cabling fabric = generate({.rails = 1, .descriptions = Descriptions::Vendor}).fabric;
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(node_named(map, "H-0002c90300000100").identity, Identity::Guid);
  EXPECT_THAT(brief_findings(map), ElementsAre("unnamed_adapter"));
  const auto inventories = stand_in_inventories(map, 8);
  const RailMap named = checked_map(fabric, {.inventories = inventories});
  EXPECT_EQ(node_sets(named, Level::Group), node_sets(map, Level::Group));
  EXPECT_THAT(named.findings, IsEmpty());
}

TEST(Identity, AFabricWithNoUsableNodeIsAnErrorThatSaysWhy) {
  const auto refusal = [](const char* words) {
    return ThrowsMessage<InputError>(HasSubstr(words));
  };
  const Cabling named = generate({}).fabric;
  const Cabling unnamed = generate({.descriptions = Descriptions::Vendor}).fabric;
  EXPECT_THAT([] { infer_map({}); }, refusal("no host is cabled"));
  EXPECT_THAT([&] { infer_map(unnamed, {.nodes = {"n1"}}); }, refusal("--inventory"));
  EXPECT_THAT([&] { infer_map(named, {.nodes = {"gpu1"}}); }, refusal("none of the 1 given"));
  EXPECT_THAT([&] { infer_map(named, configured("ComputeHcas=ib0")); }, refusal("ComputeHcas"));
}

TEST(ComputePorts, OverridesChooseHcasAndNodes) {
  const Cabling fabric = generate({.rails = 4, .storage_hcas = 1}).fabric;
  EXPECT_THAT(hcas_of(infer_map(fabric, configured("IgnoreHcas=mlx5_[1-2]")), "n1"),
              ElementsAre("mlx5_0", "mlx5_3"));
  EXPECT_THAT(hcas_of(infer_map(fabric, configured("ComputeHcas=HCA-5:1")), "n1"),
              ElementsAre("mlx5_4"));
  EXPECT_EQ(infer_map(fabric, configured("IgnoreNodes=N[1-3]")).nodes.size(), 29U);
  EXPECT_THROW(configured("IgnoreHcas=mlx5_0:x"), InputError);
}

TEST(ComputePorts, StorageOnTheSameSubnetIsToldByItsLeavesOrByTheInventories) {
  GeneratedFabric truth = generate({.storage_hcas = 2});
  connect(truth.fabric, "storage-spine", "spine-1");
  for (const InferInput& input : {InferInput{}, InferInput{.inventories = truth.inventories}}) {
    const RailMap map = checked_map(truth.fabric, input);
    EXPECT_EQ(map.rails.size(), 8U);
    EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
    EXPECT_THAT(brief_findings(map), IsEmpty());
  }
}

TEST(ComputePorts, InventoriesTellOneComputeHcaFromTwoForStorage) {
  EXPECT_THAT(hcas_of(generated_map({.rails = 1, .storage_hcas = 2}), "n1"), ElementsAre("mlx5_0"));
}

TEST(ComputePorts, StorageServersAreNotAnIslandOfNodes) {
  GeneratedFabric truth = generate({.rails = 1, .storage_hcas = 1});
  add_adapter(truth.fabric, "oss1 mlx5_0", "storage-1");
  EXPECT_EQ(checked_map(truth.fabric, {.inventories = truth.inventories}).nodes.size(), 32U);
}

TEST(ComputePorts, TheOnlyNodeWithAnInventoryMayLackARail) {
  const GeneratedFabric truth = generate({.faults = {{FaultKind::Dead, "n1", 2}}});
  const RailMap map =
      checked_map(truth.fabric, {.inventories = std::span(truth.inventories).first(1)});
  EXPECT_THAT(brief_findings(map), ElementsAre("missing_rail n1 mlx5_2"));
}

TEST(ComputePorts, AnHcaForEachGpuIsARailEvenIfAllGpusSeemNearestToOne) {
  GeneratedFabric truth = generate({.rails = 2, .gpus = 2});
  for (Inventory& node : truth.inventories) {
    for (Gpu& gpu : node.gpus) gpu.distances = {PciDistance::PIX, PciDistance::PHB};
  }
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_THAT(node_named(map, "n1").gpu_ports, ElementsAre(RailId{0}, RailId{1}));
}

TEST(ComputePorts, AnHcaThatTheAdminPairsWithAGpuIsARail) {
  const GeneratedFabric truth = generate({.rails = 1, .gpus = 2, .storage_hcas = 1});
  InferInput input = configured("GpuHcas=mlx5_0,mlx5_1");
  input.inventories = truth.inventories;
  EXPECT_THAT(hcas_of(checked_map(truth.fabric, input), "n1"), ElementsAre("mlx5_0", "mlx5_1"));
}

TEST(ComputePorts, ManyNodesWithOneHcaDoNotHideTheRails) {
  Cabling fabric = generate({.groups = 2}).fabric;
  for (int i = 0; i < 100; ++i) {
    add_adapter(fabric, "n" + std::to_string(100 + i) + " mlx5_0", "leaf-g1-r0");
  }
  const RailMap map = checked_map(fabric);
  EXPECT_EQ(map.nodes.size(), 116U);
  EXPECT_EQ(map.rails.size(), 8U);
  EXPECT_THAT(map.findings, IsEmpty());
}

TEST(ComputePorts, GpusPairByDistanceAndNotByIndex) {
  GeneratedFabric truth = generate({.rails = 4, .gpus = 4});
  std::ranges::reverse(truth.inventories[0].gpus);
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_THAT(node_named(map, "n1").gpu_ports,
              ElementsAre(RailId{3}, RailId{2}, RailId{1}, RailId{0}));
}

TEST(ComputePorts, ANodeWithOtherDeviceNamesOrBusOrderIsNotCrossed) {
  GeneratedFabric truth = generate({.rails = 2});
  std::swap(truth.inventories[0].hcas[0].name, truth.inventories[0].hcas[1].name);
  std::swap(truth.inventories[1].hcas[0].bus_id, truth.inventories[1].hcas[1].bus_id);
  const RailMap map = checked_map(truth.fabric, {.inventories = truth.inventories});
  EXPECT_THAT(hcas_of(map, "n1"), ElementsAre("mlx5_1", "mlx5_0"));
  EXPECT_THAT(hcas_of(map, "n2"), ElementsAre("mlx5_0", "mlx5_1"));
  EXPECT_THAT(map.findings, IsEmpty());
}

}  // namespace
}  // namespace railyard::testing
