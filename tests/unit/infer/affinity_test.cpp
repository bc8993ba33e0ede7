#include "topo/infer/affinity.h"

#include <gmock/gmock.h>

#include <algorithm>
#include <random>

#include "topo/base/error.h"

namespace railyard {
namespace {

using enum PciDistance;
using ::testing::ElementsAre;

/// HCA i is mlx5_i, with one active InfiniBand port, and devices are in bus order.
Inventory machine_with(const std::vector<std::vector<PciDistance>>& distances) {
  Inventory inventory{.node = "gpu1"};
  for (const auto& row : distances) {
    inventory.gpus.push_back({"0000:1" + std::to_string(inventory.gpus.size()) + ":00.0", row});
  }
  for (std::size_t i = 0; i < distances.front().size(); ++i) {
    const HcaPort port{
        .link_layer = LinkLayer::InfiniBand, .state = PortState::Active, .gbps = 200};
    inventory.hcas.push_back(
        {"mlx5_" + std::to_string(i), "0000:2" + std::to_string(i) + ":00.0", {}, {port}});
  }
  return inventory;
}

std::vector<PortRef> every_port_of(const Inventory& inventory) {
  std::vector<PortRef> ports;
  for (std::size_t i = 0; i < inventory.hcas.size(); ++i) ports.push_back({i, 0});
  return ports;
}

std::vector<std::size_t> paired_hcas(const Inventory& inventory,
                                     const std::vector<PortRef>& compute,
                                     const std::vector<PairingOverride>& overrides = {}) {
  std::vector<std::size_t> hcas;
  for (const auto& port : pair_gpus(inventory, compute, overrides).ports) {
    hcas.push_back(port ? compute[*port].hca : compute.size());
  }
  return hcas;
}

std::vector<std::size_t> likely_pairing(const Inventory& inventory) {
  return paired_hcas(inventory, likely_compute_ports(inventory));
}

/// What the header promises to minimize, in its order.
std::array<std::size_t, 3> pairing_score(const Inventory& inventory,
                                         const std::vector<std::size_t>& hcas) {
  std::array<std::size_t, 3> score{};
  for (std::size_t gpu = 0; gpu < hcas.size(); ++gpu) {
    const PciDistance distance = inventory.gpus[gpu].distances[hcas[gpu]];
    score[0] += hcas.size() > inventory.hcas.size() && distance == SYS ? 1 : 0;
    score[1] += std::count(hcas.begin(), hcas.end(), hcas[gpu]);
    score[2] += index_of(distance);
  }
  return score;
}

std::array<std::size_t, 3> best_pairing_score(const Inventory& inventory) {
  std::vector<std::size_t> hcas(inventory.gpus.size());
  auto best = pairing_score(inventory, hcas);
  for (std::size_t gpu = 0; gpu < hcas.size();) {
    for (gpu = 0; gpu < hcas.size() && ++hcas[gpu] == inventory.hcas.size(); ++gpu) hcas[gpu] = 0;
    best = std::min(best, pairing_score(inventory, hcas));
  }
  return best;
}

TEST(Affinity, NvswitchManagementPortsOfASavedNodeServeNoGpu) {
  for (const LinkLayer layer : {LinkLayer::Ethernet, LinkLayer::InfiniBand}) {
    Inventory inventory = machine_with({{PXB, NODE, SYS, SYS, SYS, SYS, SYS, SYS},
                                        {NODE, PXB, SYS, SYS, SYS, SYS, SYS, SYS},
                                        {SYS, SYS, PXB, NODE, PXB, PXB, PXB, PXB},
                                        {SYS, SYS, NODE, PXB, NODE, NODE, NODE, NODE}});
    for (std::size_t i = 0; i < 8; ++i) {
      inventory.hcas[i].ports[0] = {.link_layer = i < 4 ? layer : LinkLayer::InfiniBand};
      if (i >= 4) inventory.hcas[i].bus_id = "0000:05:00." + std::to_string(i - 4);
    }
    EXPECT_THAT(likely_pairing(inventory), ElementsAre(0, 1, 2, 3));
  }
}

TEST(Affinity, EqualsBruteForceWhateverTheOrderOfThePorts) {
  std::mt19937 random(5);
  for (int round = 0; round < 300; ++round) {
    const std::size_t ports = 1 + random() % 4;
    std::vector<std::vector<PciDistance>> distances(1 + random() % 5,
                                                    std::vector<PciDistance>(ports));
    for (auto& row : distances) {
      for (PciDistance& distance : row) distance = static_cast<PciDistance>(random() % 5);
    }
    const Inventory inventory = machine_with(distances);
    std::vector<PortRef> compute = every_port_of(inventory);
    const std::vector<std::size_t> hcas = paired_hcas(inventory, compute);
    ASSERT_EQ(pairing_score(inventory, hcas), best_pairing_score(inventory)) << "round " << round;
    std::shuffle(compute.begin(), compute.end(), random);
    ASSERT_EQ(paired_hcas(inventory, compute), hcas) << "round " << round;
  }
}

TEST(Affinity, TiesFollowBusOrderAndNotNamesOrGpuIndices) {
  Inventory inventory = machine_with({{NODE, NODE}, {NODE, NODE}, {NODE, NODE}, {NODE, NODE}});
  EXPECT_THAT(likely_pairing(inventory), ElementsAre(0, 0, 1, 1));
  std::swap(inventory.hcas[0].bus_id, inventory.hcas[1].bus_id);
  std::swap(inventory.gpus[0], inventory.gpus[2]);
  EXPECT_THAT(likely_pairing(inventory), ElementsAre(0, 1, 1, 0));
}

TEST(Affinity, AVirtualBridgeStillGivesOneHcaEachAndAnAdminCanOverride) {
  const Inventory inventory = machine_with({{PIX, PHB}, {PIX, PHB}});
  EXPECT_THAT(likely_pairing(inventory), ElementsAre(0, 1));
  const auto with = [&](std::initializer_list<const char*> lines) {
    std::vector<PairingOverride> overrides;
    for (const char* line : lines) overrides.push_back(parse_pairing_override(line));
    return paired_hcas(inventory, every_port_of(inventory), overrides);
  };
  EXPECT_THAT(with({"mlx5_1,auto"}), ElementsAre(1, 0));
  EXPECT_THAT(with({"mlx5_1,mlx5_1", "GPU[1-2]/mlx5_0:1, 0000:20:00.0"}), ElementsAre(0, 0));
  EXPECT_THAT(with({"gpu2/mlx5_1,mlx5_0"}), ElementsAre(0, 1));
}

TEST(Affinity, AnOverrideThatDoesNotFitIsAFindingAndABadOneIsRefused) {
  const Inventory inventory = machine_with({{PIX, SYS}, {SYS, PIX}});
  const Pairing pairing =
      pair_gpus(inventory, every_port_of(inventory), std::vector{parse_pairing_override("mlx5_9")});
  EXPECT_THAT(pairing.ports, ElementsAre(0, 1));
  ASSERT_EQ(pairing.findings.size(), 1U);
  EXPECT_THAT(pairing.findings[0].message, ::testing::HasSubstr("1 HCAs for 2 GPUs; mlx5_9"));
  for (const char* text : {"", "a,,b", "/a", "n[1/a", "a b", "a:0", "=a"}) {
    EXPECT_THROW(parse_pairing_override(text), InputError) << text;
  }
}

TEST(Affinity, ANearerEthernetSlowOrUnusedPortIsPassedOver) {
  const Inventory inventory = machine_with({{PIX, NODE}, {PIX, NODE}});
  Inventory ethernet = inventory;
  ethernet.hcas[0].ports[0].link_layer = LinkLayer::Ethernet;
  EXPECT_THAT(likely_pairing(ethernet), ElementsAre(1, 1));
  Inventory slow = inventory;
  slow.hcas[0].ports[0].gbps = 25;
  EXPECT_THAT(likely_pairing(slow), ElementsAre(1, 1));
  Inventory unused = inventory;
  unused.hcas[0].ports[0].state = PortState::Down;
  EXPECT_THAT(likely_pairing(unused), ElementsAre(0, 1)) << "a card that is down keeps its GPU";
  unused.hcas[0].bus_id = "0000:21:00.1";
  EXPECT_THAT(likely_pairing(unused), ElementsAre(1, 1));
}

TEST(Affinity, TheSettingsNameAnHcaAsOnTheFabric) {
  const Inventory inventory = machine_with({{PIX, SYS}, {SYS, PIX}});
  for (const char* entry : {"mlx5_0", "mlx5_0:1", "HCA-1", "0000:20:00.0"}) {
    EXPECT_THAT(likely_compute_ports(inventory, {.ignore_hcas = {entry}}),
                ElementsAre(PortRef{1, 0}))
        << entry;
  }
  EXPECT_EQ(likely_compute_ports(inventory, {.ignore_hcas = {"mlx5_0:2"}}).size(), 2U);
}

TEST(Affinity, AStorageHcaTakesNoGpuFromASharedComputeHca) {
  const Inventory inventory =
      machine_with({{PIX, SYS, NODE}, {PIX, SYS, NODE}, {SYS, PIX, SYS}, {SYS, PIX, SYS}});
  EXPECT_THAT(likely_pairing(inventory), ElementsAre(0, 0, 1, 1));
}

TEST(Affinity, AnotherNumaNodeOfTheSameSocketIsNearerThanAnotherSocket) {
  Inventory inventory = machine_with({{SYS, SYS}, {SYS, SYS}, {SYS, SYS}, {SYS, SYS}});
  for (Gpu& gpu : inventory.gpus) gpu.attachment.cores = "2-3";
  inventory.gpus[0].attachment.cores = inventory.hcas[0].attachment.cores = "0-1";
  inventory.hcas[1].attachment.cores = "2-3";
  EXPECT_THAT(likely_pairing(inventory), ElementsAre(0, 1, 1, 1));
  EXPECT_THAT(pair_gpus(inventory, every_port_of(inventory)).findings, ::testing::IsEmpty());
}

TEST(Affinity, OnlyAGpuThatIsFartherThanItsDesignIsAFinding) {
  const auto findings = [](const Inventory& inventory, const std::vector<PortRef>& compute) {
    return pair_gpus(inventory, compute).findings.size();
  };
  EXPECT_EQ(findings(machine_with({{NODE}, {NODE}}), {{0, 0}}), 0U);
  EXPECT_EQ(findings(machine_with({{NODE}, {SYS}, {SYS}}), {{0, 0}}), 1U);
  EXPECT_EQ(findings(machine_with({{PIX}, {PIX}, {NODE}}), {{0, 0}}), 1U);
  EXPECT_EQ(findings(machine_with({{PIX, SYS}, {SYS, PIX}}), {{0, 0}}), 0U) << "only uncabled";
  EXPECT_THAT(pair_gpus(machine_with({{SYS}}), {}).ports, ElementsAre(std::nullopt));
}

}  // namespace
}  // namespace railyard
