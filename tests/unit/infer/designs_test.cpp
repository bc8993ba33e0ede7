// Sound designs that look like faults or like other shapes, and the reasons that a map records.

#include <fmt/core.h>

#include "tests/unit/infer/fabrics.h"
#include "topo/model/map_queries.h"

namespace railyard::testing {
namespace {

using ::testing::HasSubstr;
using ::testing::IsEmpty;

TEST(Designs, ManagementLinksAmongASwitchsChipsChangeNothing) {
  std::mt19937 random(11);
  for (int round = 0; round < 20; ++round) {
    FabricSpec spec = random_spec(round % 2 == 0 ? Layout::FatTree : Layout::RailOnly, random);
    spec.management_hosts = spec.storage_hcas = 0;
    spec.sharp = false;
    spec.planes = between(random, 2, 4);
    SCOPED_TRACE(describe(spec));
    const Cabling apart = generate(spec).fabric;
    spec.chip_links = true;
    const Cabling linked = generate(spec).fabric;
    ASSERT_NE(linked, apart);
    EXPECT_EQ(checked_map(linked), checked_map(apart));
  }
}

TEST(Designs, EdgesOnDirectorsThatDivideThemDifferentlyAreThreeTiers) {
  std::mt19937 random(12);
  for (int round = 0; round < 40; ++round) {
    const std::uint32_t directors = between(random, 2, 6);
    const std::uint32_t edges = between(random, 9, 20);
    SCOPED_TRACE(fmt::format("{} directors, {} edges", directors, edges));
    Cabling fabric;
    for (std::uint32_t edge = 0; edge < edges; ++edge) {
      add_switch(fabric, fmt::format("edge{}", edge));
      for (std::uint32_t i = 0; i < 3; ++i) {
        add_adapter(fabric, fmt::format("n{} mlx5_0", 3 * edge + i), fmt::format("edge{}", edge));
      }
    }
    std::size_t switches = edges;
    for (std::uint32_t director = 0; director < directors; ++director) {
      const auto chip = [&](char kind, std::uint32_t i) {
        return fmt::format("big{}/{}{}", director, kind, i);
      };
      const auto add_chip = [&](const std::string& name) {
        add_switch(fabric, name);
        fabric.devices.back().system_guid = Guid{director + 1};
        ++switches;
      };
      const std::uint32_t on_a_chip = between(random, 3, 5);
      const std::uint32_t offset = between(random, 0, edges - 1);
      for (std::uint32_t i = 0; i < 2; ++i) add_chip(chip('S', i));
      for (std::uint32_t i = 0; i < edges; ++i) {
        const std::string line = chip('L', i / on_a_chip);
        if (i % on_a_chip == 0) {
          add_chip(line);
          for (std::uint32_t spine = 0; spine < 2; ++spine) connect(fabric, line, chip('S', spine));
        }
        connect(fabric, fmt::format("edge{}", (i + offset) % edges), line);
      }
    }
    const RailMap map = checked_map(fabric);
    EXPECT_EQ(map.fabrics[0].shape, Shape::FatTree);
    EXPECT_EQ(map.fabrics[0].tiers, 3U);
    EXPECT_EQ(map.switches.size(), switches);
    EXPECT_THAT(brief_findings(map), IsEmpty());
  }
}

TEST(Designs, AHostOnASpineOfAYoungFabricMakesNoLeaf) {
  std::mt19937 random(13);
  for (int round = 0; round < 200; ++round) {
    const std::uint32_t leaves = between(random, 3, 6);
    const std::uint32_t spines = between(random, 2, 4);
    const std::uint32_t used = between(random, 2, leaves);
    const std::uint32_t each = between(random, 1, 2);
    const std::string server = std::array{"head", "ufm1", "sm", "master"}[round % 4];
    SCOPED_TRACE(
        fmt::format("{} of {} leaves x {}, {} spines, {}", used, leaves, each, spines, server));
    Cabling fabric;
    for (std::uint32_t i = 0; i < leaves + spines; ++i) add_switch(fabric, fmt::format("sw{}", i));
    for (std::uint32_t i = 0; i < leaves * spines; ++i) {
      connect(fabric, fmt::format("sw{}", i / spines), fmt::format("sw{}", leaves + i % spines));
    }
    for (std::uint32_t i = 0; i < used * each; ++i) {
      add_adapter(fabric, fmt::format("gpu{} mlx5_0", i), fmt::format("sw{}", i / each));
    }
    add_adapter(fabric, server + " mlx5_0", fmt::format("sw{}", leaves));
    const RailMap map = checked_map(fabric);
    EXPECT_EQ(map.fabrics[0].shape, Shape::FatTree);
    EXPECT_EQ(map.fabrics[0].tiers, 2U);
    EXPECT_EQ(map.pods, 1U);
    EXPECT_EQ(map.nodes.size(), used * each);
  }
}

std::size_t crossed_of(std::uint32_t nodes, std::uint32_t swapped, std::uint32_t rails) {
  FabricSpec spec{.groups = 2, .nodes_per_group = nodes, .rails = rails};
  for (std::uint32_t i = 0; i < swapped; ++i) {
    spec.faults.push_back({FaultKind::Swap, fmt::format("n{}", nodes - i), 0});
  }
  const RailMap map = checked_map(generate(spec).fabric);
  return std::ranges::count(map.findings, FindingKind::CrossedRails, &Finding::kind);
}

TEST(Designs, NoCableIsCrossedWhereNoOrderPrevails) {
  EXPECT_EQ(crossed_of(8, 4, 2), 0U);
  EXPECT_EQ(crossed_of(16, 7, 2), 0U);
  EXPECT_EQ(crossed_of(8, 2, 2), 2U);
  EXPECT_EQ(crossed_of(2, 1, 2), 1U);
  // The other rails show that these nodes are meant to be cabled alike.
  EXPECT_EQ(crossed_of(8, 4, 8), 4U);
}

TEST(Designs, GpuNodesMustAgreeOnAnOrder) {
  const GeneratedFabric made =
      generate({.nodes_per_group = 4,
                .rails = 2,
                .faults = {{FaultKind::Swap, "n3", 0}, {FaultKind::Swap, "n4", 0}}});
  EXPECT_THAT(brief_findings(checked_map(made.fabric, {.inventories = made.inventories})),
              ::testing::ElementsAre("crossed_rails n3 mlx5_0", "crossed_rails n4 mlx5_0"));
}

TEST(Designs, NamesThatShiftAfterARenamedHcaCrossNoCable) {
  for (int renamed = 0; renamed < 8; ++renamed) {
    Cabling fabric = generate({}).fabric;
    for (int rail = renamed; rail < 8; ++rail) {
      device_called(fabric, fmt::format("n2 mlx5_{}", rail)).description =
          rail == renamed ? "n2 ibp9s0" : fmt::format("n2 mlx5_{}", rail - 1);
    }
    EXPECT_THAT(brief_findings(checked_map(fabric)), IsEmpty()) << renamed;
  }
}

TEST(Reasons, SayWhyAHostIsANodeAndWhyAPortIsNoRail) {
  const GeneratedFabric made =
      generate({.storage_hcas = 1, .faults = {{FaultKind::ExtraPort, "n2", 0}}});
  const RailMap alone = checked_map(made.fabric);
  EXPECT_EQ(reason_for(alone, "n1"), "it is cabled like other nodes");
  EXPECT_THAT(reason_for(alone, "n1", "mlx5_8"), HasSubstr("more bandwidth"));
  EXPECT_THAT(reason_for(alone, "n2", "mlx5_9"), HasSubstr("second port"));
  EXPECT_EQ(reason_for(alone, "n1", "mlx5_0"), "");
  EXPECT_EQ(checked_map(made.fabric, {.previous = &alone}), alone);

  const RailMap known = checked_map(
      made.fabric, {.inventories = made.inventories, .settings = {.ignore_hcas = {"mlx5_7"}}});
  EXPECT_EQ(reason_for(known, "n1"), "it has an inventory");
  EXPECT_THAT(reason_for(known, "n1", "mlx5_8"), HasSubstr("nearest to any GPU"));
  EXPECT_THAT(reason_for(known, "n1", "mlx5_7"), HasSubstr("IgnoreHcas"));
}

}  // namespace
}  // namespace railyard::testing
