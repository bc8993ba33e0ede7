// Ethernet fabrics, from generated tables and inventories to the map.
#include <fmt/core.h>

#include "tests/unit/infer/fabrics.h"
#include "topo/infer/lldp.h"
#include "topo/model/map_queries.h"
#include "topo/sim/generate.h"
#include "topo/store/inventory_json.h"
#include "topo/store/map_json.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Tables = std::vector<LldpTable>;

Tables all_tables(const GeneratedEthernet& made) {
  Tables tables = made.host_tables;
  tables.insert(tables.end(), made.switch_tables.begin(), made.switch_tables.end());
  return tables;
}

RailMap roce_map(const Tables& tables, const InferInput& input = {}, Cabling infiniband = {}) {
  RailMap map = checked_map(
      merge_cablings({std::move(infiniband), scan_ethernet(tables, input).fabric}), input);
  EXPECT_EQ(parse_map_json(to_map_json(map), "written"), map);
  return map;
}

LldpTable& table_called(Tables& tables, const std::string& owner) {
  const auto found = std::ranges::find(tables, owner, &LldpTable::owner);
  return found != tables.end() ? *found : tables.emplace_back(LldpTable{.owner = owner});
}

void add_cable(Tables& tables, const std::string& a, const std::string& a_port,
               const std::string& b, const std::string& b_port) {
  table_called(tables, a).entries.push_back({a_port, {"", b, b_port}});
  table_called(tables, b).entries.push_back({b_port, {"", a, a_port}});
}

/// Takes every hint out of names and claims: boxes become such as k7, and ports such as eth3.
Tables made_opaque(Tables tables) {
  std::map<std::string, std::string> boxes;
  const auto box = [&](std::string& name) {
    if (name[0] == 'n') return;
    name = boxes.try_emplace(name, "k" + std::to_string(boxes.size())).first->second;
  };
  const auto port = [](std::string& name) {
    name = "eth" + std::to_string(std::stoi(name.substr(3)));
  };
  for (LldpTable& table : tables) {
    box(table.owner);
    for (LldpEntry& entry : table.entries) {
      box(entry.neighbor.name);
      port(entry.local_port);
      port(entry.neighbor.port);
      entry.claim = LldpClaim::Station;
      entry.gbps = 0;
    }
  }
  return tables;
}

EthernetLink& link_of(GeneratedEthernet& made, std::size_t node, std::size_t hca,
                      std::size_t plane = 0) {
  return made.inventories[node - 1].hcas[hca].ports[0].links[plane];
}

FabricSpec random_roce_spec(std::mt19937& random) {
  const Layout layout =
      std::array{Layout::FatTree, Layout::RailOnly, Layout::SharedLeaf}[random() % 3];
  FabricSpec spec = random_spec(layout, random);
  spec.sharp = false;
  spec.descriptions = Descriptions::Device;
  return spec;
}

TEST(Ethernet, AllTablesGiveTheMapThatInfiniBandDoes) {
  std::mt19937 random(1);
  for (int round = 0; round < 40; ++round) {
    const FabricSpec spec = random_roce_spec(random);
    SCOPED_TRACE(describe(spec));
    const GeneratedFabric generated = generate(spec);
    const GeneratedEthernet made = to_ethernet(generated);
    const RailMap expected = infer_map(generated.fabric, {.inventories = generated.inventories});
    for (const RailMap& map : {roce_map(all_tables(made)), roce_map(made.switch_tables),
                               roce_map(made.switch_tables, {.inventories = made.inventories})}) {
      for (const Level level : {Level::Group, Level::Pod, Level::Island}) {
        EXPECT_EQ(node_sets(map, level), node_sets(generated, level));
      }
      EXPECT_EQ(map.rails.size(), spec.rails);
      EXPECT_THAT(brief_findings(map), IsEmpty());
      Fabric fabric = expected.fabrics[0];
      fabric.ethernet = true;
      EXPECT_EQ(map.fabrics[0], fabric);
    }
  }
}

TEST(Ethernet, HostsAloneGiveGroupsAndRailsInOnePodWithUnknownSpines) {
  std::mt19937 random(2);
  for (int round = 0; round < 40; ++round) {
    FabricSpec spec = random_roce_spec(random);
    // With one rail and no spine in sight, nothing tells a server from a node.
    if (spec.rails == 1) spec.management_hosts = 0;
    SCOPED_TRACE(describe(spec));
    const GeneratedFabric generated = generate(spec);
    const GeneratedEthernet made = to_ethernet(generated);
    for (const RailMap& map :
         {roce_map(made.host_tables), roce_map({}, {.inventories = made.inventories})}) {
      EXPECT_EQ(node_sets(map, Level::Group), node_sets(generated, Level::Group));
      EXPECT_EQ(map.rails.size(), spec.rails);
      EXPECT_THAT(brief_findings(map), IsEmpty());
      EXPECT_EQ(map.pods, 1U);
      ASSERT_EQ(map.fabrics.size(), 1U);
      EXPECT_TRUE(map.fabrics[0].hierarchical);
      EXPECT_THAT(summary_of(map), HasSubstr("spines unknown"));
    }
  }
}

TEST(Ethernet, AnySetOfSwitchesTablesGivesNoFindingAndOneFabric) {
  const GeneratedFabric generated =
      generate({.pods = 2, .groups = 2, .nodes_per_group = 3, .rails = 4});
  const GeneratedEthernet made = to_ethernet(generated);
  std::mt19937 random(3);
  for (int round = 0; round < 60; ++round) {
    Tables tables = made.switch_tables;
    std::erase_if(tables, [&](const LldpTable&) { return random() % 6 <= round % 6U; });
    SCOPED_TRACE(round);
    const RailMap map = roce_map(tables, {.inventories = made.inventories});
    EXPECT_EQ(node_sets(map, Level::Group), node_sets(generated, Level::Group));
    EXPECT_EQ(map.fabrics.size(), 1U);
    EXPECT_EQ(map.rails.size(), 4U);
    EXPECT_TRUE(map.fabrics[0].rails_joined);
    for (const Finding& finding : map.findings) ADD_FAILURE() << finding.message;
  }
}

TEST(Ethernet, TheLeavesTablesShowThePods) {
  const GeneratedFabric generated = generate({.pods = 2, .groups = 2});
  Tables tables = to_ethernet(generated).switch_tables;
  std::erase_if(tables, [](const LldpTable& table) { return !table.owner.starts_with("leaf"); });
  const RailMap map = roce_map(tables);
  EXPECT_EQ(node_sets(map, Level::Pod), node_sets(generated, Level::Pod));
  EXPECT_THAT(summary_of(map), ::testing::EndsWith("2 pods, 2 tiers; RoCE; spines partly unknown"));
}

TEST(Ethernet, StructureAloneTellsHostsFromSwitches) {
  for (const std::uint32_t pods : {1, 2}) {
    const GeneratedFabric generated = generate({.pods = pods, .groups = 2, .rails = 4});
    const GeneratedEthernet made = to_ethernet(generated);
    const RailMap map = roce_map(made_opaque(all_tables(made)));
    EXPECT_EQ(node_sets(map, Level::Pod), node_sets(generated, Level::Pod));
    EXPECT_EQ(map.fabrics[0].tiers, pods + 1);
    EXPECT_THAT(brief_findings(map), IsEmpty());
    EXPECT_EQ(node_sets(roce_map(made_opaque(made.host_tables)), Level::Group),
              node_sets(generated, Level::Group));
  }
}

TEST(Ethernet, FaultsAreNamedWithTheSwitchesPortNames) {
  const GeneratedEthernet made =
      to_ethernet(generate({.faults = {{FaultKind::Swap, "n2", 0},
                                       {FaultKind::Dead, "n11", 3},
                                       {FaultKind::Slow, "n20", 1},
                                       {FaultKind::LostUplink, "n30", 7}}}));
  const RailMap map = roce_map(made.switch_tables, {.inventories = made.inventories});
  std::vector<std::string> messages;
  messages.reserve(map.findings.size());
  for (const Finding& finding : map.findings) messages.push_back(finding.message);
  EXPECT_THAT(
      messages,
      ElementsAre(
          HasSubstr("n11 mlx5_3 has no link to leaf-g2-r3 port swp3"),
          HasSubstr("n20 mlx5_1 to leaf-g3-r1 port swp4 runs at 50GbE, and its peers at 200GbE"),
          HasSubstr("mlx5_0 from leaf-g1-r1 port swp2 to leaf-g1-r0 port swp2"),
          HasSubstr("leaf-g4-r7 has 7 of 8 uplinks; reseat or replace the cables on port swp9")));
  EXPECT_THAT(brief_findings(roce_map(made.host_tables)),
              ElementsAre("missing_rail n11 ens4f0np0", "slow_link n20 ens2f0np0",
                          "crossed_rails n2 ens1f0np0"));
}

TEST(Ethernet, ALeafWhoseLinksAreAllDownIsMissingAndNotUnseen) {
  const GeneratedEthernet sound = to_ethernet(generate({}));
  const RailMap before = roce_map({}, {.inventories = sound.inventories});
  const GeneratedEthernet made =
      to_ethernet(generate({.faults = {{FaultKind::MissingLeaf, "n1", 2}}}));
  const RailMap map = roce_map({}, {.inventories = made.inventories, .previous = &before});
  EXPECT_THAT(brief_findings(map), ElementsAre("missing_leaf mlx5_2"));
  EXPECT_EQ(health_of(node_named(map, "n8"), RailId{2}), Health::Down);
}

TEST(Ethernet, WithNoRatesOversubscriptionCountsCables) {
  Tables tables;
  for (int node = 0; node < 12; ++node) {
    add_cable(tables, fmt::format("n{}", node), "eth0", fmt::format("leaf{}", node / 6),
              fmt::format("swp{}", node));
  }
  for (int i = 0; i < 4; ++i) {
    add_cable(tables, fmt::format("leaf{}", i / 2), fmt::format("swp5{}", i),
              fmt::format("spine{}", i % 2), fmt::format("swp{}", i));
  }
  EXPECT_EQ(roce_map(tables).fabrics[0].oversubscription, 3);
}

TEST(Ethernet, ACableCountsOnceWhateverItsEndsCallThePortsAndTheFiles) {
  const GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap expected = roce_map(all_tables(made));
  Tables aliased = all_tables(made);
  for (LldpTable& table : aliased) {
    for (LldpEntry& entry : table.entries) {
      if (entry.local_port.starts_with("swp")) entry.local_port.replace(0, 3, "Ethernet1");
      if (entry.neighbor.port.starts_with("ens")) entry.neighbor.port = entry.port_mac;
      if (entry.neighbor.name[0] == 'n')
        entry.neighbor.name = "N" + entry.neighbor.name.substr(1) + ".example.org";
    }
  }
  Tables renamed = all_tables(made);
  for (LldpTable& table : renamed) {
    if (table.owner.starts_with("leaf")) table.owner = "saved-" + table.owner;
  }
  for (const RailMap& map : {roce_map(aliased), roce_map(renamed)}) {
    EXPECT_EQ(map.trunks, expected.trunks);
    EXPECT_EQ(map.nodes, expected.nodes);
    EXPECT_THAT(brief_findings(map), IsEmpty());
  }
}

TEST(Ethernet, AHostsWordComesBeforeAnOldTableOfItsLeaf) {
  const Tables old = to_ethernet(generate({})).switch_tables;
  const GeneratedEthernet now =
      to_ethernet(generate({.faults = {{FaultKind::Dead, "n3", 1}, {FaultKind::Swap, "n9", 4}}}));
  EXPECT_THAT(brief_findings(roce_map(old, {.inventories = now.inventories})),
              ElementsAre("missing_rail n3 mlx5_1", "crossed_rails n9 mlx5_4"));
}

TEST(Ethernet, ASwitchMaySendAnotherChassisIdOnEachPort) {
  std::mt19937 random(5);
  for (int round = 0; round < 15; ++round) {
    const FabricSpec spec = random_roce_spec(random);
    SCOPED_TRACE(describe(spec));
    const GeneratedEthernet made = to_ethernet(generate(spec));
    const GeneratedEthernet nexus = to_ethernet(generate(spec), {.chassis_per_port = true});
    ASSERT_NE(nexus.host_tables[0].entries, made.host_tables[0].entries);
    EXPECT_EQ(roce_map(nexus.host_tables), roce_map(made.host_tables));
    EXPECT_EQ(roce_map(nexus.switch_tables), roce_map(made.switch_tables));
    EXPECT_EQ(roce_map(all_tables(nexus)), roce_map(all_tables(made)));
  }
}

/// The switches for which `is_renamed` is true send `name`. Their tables' files keep their names.
Tables with_namesakes(Tables tables, const std::string& name,
                      const std::function<bool(const std::string&)>& is_renamed) {
  for (LldpTable& table : tables) {
    for (LldpEntry& entry : table.entries) {
      if (is_renamed(entry.neighbor.name)) entry.neighbor.name = name;
    }
  }
  return tables;
}

void expect_sound(const RailMap& map, const GeneratedFabric& truth, std::uint32_t rails) {
  EXPECT_EQ(node_sets(map, Level::Group), node_sets(truth, Level::Group));
  EXPECT_EQ(map.rails.size(), rails);
  for (const Finding& finding : map.findings) ADD_FAILURE() << finding.message;
}

TEST(Ethernet, TwoLeavesWithOneNameStayApart) {
  std::mt19937 random(6);
  for (int round = 0; round < 24; ++round) {
    const FabricSpec spec{.pods = between(random, 1, 2),
                          .groups = between(random, 2, 3),
                          .nodes_per_group = between(random, 2, 4),
                          .rails = between(random, 2, 4),
                          .shuffle_names = true};
    const std::string name = fmt::format("leaf-g1-r{}", random() % spec.rails);
    const std::string other = fmt::format("leaf-g2-r{}", random() % spec.rails);
    SCOPED_TRACE(fmt::format("round {}: {}, {} as {}", round, describe(spec), other, name));
    const GeneratedFabric truth = generate(spec);
    const GeneratedEthernet made = to_ethernet(truth, {.chassis_per_port = round % 2 == 1});
    for (const Tables& plain : {made.host_tables, made.switch_tables, all_tables(made)}) {
      const Tables tables =
          with_namesakes(plain, name, [&](const std::string& own) { return own == other; });
      expect_sound(roce_map(tables), truth, spec.rails);
    }
  }
}

TEST(Ethernet, SwitchesThatAllKeepTheirDefaultNameStillGiveTheMap) {
  const GeneratedFabric truth =
      generate({.pods = 2, .groups = 2, .nodes_per_group = 3, .rails = 4});
  const GeneratedEthernet made = to_ethernet(truth);
  for (const Tables& plain : {made.host_tables, all_tables(made)}) {
    const Tables tables =
        with_namesakes(plain, "sonic", [](const std::string& own) { return own[0] != 'n'; });
    expect_sound(roce_map(tables), truth, 4);
    EXPECT_THAT(scan_ethernet(tables, {}).warnings,
                ElementsAre(HasSubstr("have the same name, sonic")));
  }
}

TEST(Ethernet, ALeafThatSomeNodesHeardBeforeItWasReplacedIsOneLeaf) {
  GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap expected = roce_map({}, {.inventories = made.inventories});
  for (const std::size_t node : {2, 3, 5}) {
    std::optional<LldpNeighbor>& heard = link_of(made, node, 4).neighbor;
    if (heard) heard->chassis = "the old one";
  }
  EXPECT_EQ(roce_map({}, {.inventories = made.inventories}), expected);
}

TEST(Ethernet, MixedUpNamesAndTablesStillGiveAValidMap) {
  std::mt19937 random(8);
  for (int round = 0; round < 200; ++round) {
    const FabricSpec spec{.groups = between(random, 2, 3),
                          .nodes_per_group = between(random, 2, 3),
                          .rails = between(random, 1, 3)};
    SCOPED_TRACE(fmt::format("round {}: {}", round, describe(spec)));
    const GeneratedEthernet made =
        to_ethernet(generate(spec), {.chassis_per_port = round % 3 == 0});
    Tables tables = all_tables(made);
    const auto any = [&] { return tables[random() % tables.size()]; };
    for (std::uint32_t i = between(random, 1, 3); i > 0; --i) {
      const std::string renamed = any().owner;
      tables = with_namesakes(tables, any().owner,
                              [&](const std::string& own) { return own == renamed; });
      LldpTable copy = any();
      copy.owner = random() % 2 == 0 ? any().owner : fmt::format("copy{}", i);
      tables[random() % tables.size()] = copy;
    }
    InferInput input;
    if (round % 2 == 0) input.inventories = made.inventories;
    const RailMap map = roce_map(tables, input);
    input.previous = &map;
    EXPECT_FALSE(roce_map(tables, input).nodes.empty());
  }
}

TEST(Ethernet, ASecondTableOfASwitchIsNotUsed) {
  const Tables plain = all_tables(to_ethernet(generate({.groups = 2, .rails = 2})));
  for (const auto& [owner, copy] : {std::pair("leaf-g1-r0", "LEAF-G1-R0"),
                                    {"leaf-g1-r0", "leaf-g1-r0-old"},
                                    {"spine-1", "backup"}}) {
    Tables tables = plain;
    tables.push_back(LldpTable(table_called(tables, owner)));
    tables.back().owner = tables.back().origin = copy;
    EXPECT_EQ(roce_map(tables), roce_map(plain)) << copy;
    EXPECT_THAT(scan_ethernet(tables, {}).warnings,
                ElementsAre(::testing::StartsWith(copy + std::string(" is not used"))));
  }
}

TEST(Ethernet, NamesakesAreAlsoToldByAnIdOnSeveralPorts) {
  const GeneratedFabric truth = generate({});
  Tables tables = to_ethernet(truth).host_tables;
  for (LldpTable& table : tables) {
    for (LldpEntry& entry : table.entries) {
      if (entry.neighbor.name != "leaf-g2-r0") continue;
      entry.neighbor.name = "leaf-g1-r0";
      entry.neighbor.port += "00";
    }
  }
  expect_sound(roce_map(tables), truth, 8);
}

TEST(Ethernet, PlanesUnequalNodesAndInfiniBandStorageGiveTheTrueRails) {
  std::mt19937 random(7);
  for (int round = 0; round < 40; ++round) {
    FabricSpec spec{.layout = round % 2 == 0 ? Layout::FatTree : Layout::RailOnly,
                    .pods = between(random, 1, 2),
                    .groups = between(random, 1, 3),
                    .nodes_per_group = between(random, 2, 4),
                    .rails = 2U << between(random, 0, 2),
                    .storage_hcas = between(random, 0, 2),
                    .shuffle_names = true,
                    .seed = between(random, 1, 1000),
                    .planes = between(random, 1, 2)};
    spec.gpus = spec.rails;
    // InfiniBand that carries as much as the RoCE ports is taken to be for computing.
    spec.storage_hcas = std::min(spec.storage_hcas, spec.rails - 1);
    if (round % 3 == 0)
      spec.types = {{"a", between(random, 2, 5), spec.rails / 2, spec.rails / 2, round % 4 < 2}};
    SCOPED_TRACE(fmt::format("round {}: {}, {} planes", round, describe(spec), spec.planes));
    const GeneratedFabric truth = generate(spec);
    GeneratedEthernet made =
        to_ethernet(truth, {.chassis_per_port = round % 5 == 0, .infiniband_storage = true});
    std::shuffle(made.inventories.begin(), made.inventories.end(), random);
    for (const Tables& tables : {Tables{}, made.switch_tables}) {
      const RailMap map = roce_map(tables, {.inventories = made.inventories}, made.storage);
      expect_sound(map, truth, spec.rails);
      EXPECT_TRUE(overall_fabric(map).ethernet);
      for (const Node& node : map.nodes) {
        EXPECT_EQ(node.ports.size(), spec.planes * spec.rails / (node.name[0] == 'a' ? 2 : 1));
      }
    }
  }
}

TEST(Ethernet, OneNodesPortToNowhereGivesNoOtherNodeARail) {
  const FabricSpec spec{.groups = 2,
                        .nodes_per_group = 2,
                        .rails = 4,
                        .storage_hcas = 1,
                        .faults = {{FaultKind::DeadEnd, "n4", 2}}};
  const RailMap map = roce_map({}, {.inventories = to_ethernet(generate(spec)).inventories});
  EXPECT_EQ(map.rails.size(), 4U);
  EXPECT_THAT(brief_findings(map), ::testing::Not(::testing::Contains(HasSubstr("missing_"))));
}

TEST(Ethernet, ATableFromBeforeASwitchWasReplacedHidesNoFault) {
  const GeneratedEthernet now = to_ethernet(generate({.faults = {{FaultKind::Dead, "n3", 1}}}));
  for (const std::string replaced : {"leaf-g1-r0", "spine"}) {
    Tables tables = now.switch_tables;
    int changed = 0;
    for (LldpTable& table : tables) {
      for (LldpEntry& entry : table.entries) {
        if (!entry.neighbor.name.starts_with(replaced) || changed++ > 0) continue;
        entry.neighbor.chassis = "the old one";
      }
    }
    ASSERT_GT(changed, 1);
    EXPECT_THAT(brief_findings(roce_map(tables, {.inventories = now.inventories})),
                ElementsAre("missing_rail n3 mlx5_1"));
  }
}

TEST(Ethernet, ARateMayBeInThePortsNameAlone) {
  const std::map<std::string, double> rates{{"FourHundredGigE1/0/", 400},
                                            {"400GE1/0/", 400},
                                            {"HundredGigE0/0/0/", 100},
                                            {"Hu0/0/", 100},
                                            {"fortyGigE0/", 40},
                                            {"Twenty-FiveGigE1/0/", 25},
                                            {"TenGigabitEthernet1/", 10},
                                            {"xe-0/0/", 10},
                                            {"GigabitEthernet1/0/", 1},
                                            {"Ethernet1/", 0},
                                            {"et-0/0/", 0},
                                            {"400GE1/0/1:", 0},
                                            {"1/1/", 0}};
  for (const auto& [prefix, rate] : rates) {
    Tables tables = to_ethernet(generate({.rails = 2})).host_tables;
    for (LldpTable& table : tables) {
      for (LldpEntry& entry : table.entries) {
        entry.gbps = 0;
        entry.neighbor.port.replace(0, 3, prefix);
      }
    }
    EXPECT_EQ(gbps(roce_map(tables).nodes[0].ports[0].rate), rate) << prefix;
  }
}

TEST(Ethernet, ANameThatSeveralHostsShareNamesNone) {
  Tables tables = to_ethernet(generate({})).switch_tables;
  for (LldpTable& table : tables) {
    for (LldpEntry& entry : table.entries) {
      if (entry.neighbor.name == "n3" || entry.neighbor.name == "n20")
        entry.neighbor.name = "localhost";
    }
  }
  const RailMap map = roce_map(tables);
  EXPECT_EQ(map.nodes.size(), 30U);
  EXPECT_THAT(brief_findings(map),
              ElementsAre(HasSubstr("unnamed_adapter"), HasSubstr("unnamed_adapter")));
}

// Management networks

/// Cables every switch too, through a port like its others.
Tables with_management(Tables tables, std::uint32_t nodes_per_switch) {
  int port = 0;
  for (const LldpTable& table : Tables(tables)) {
    const bool is_host = table.owner[0] == 'n';
    const int rack = is_host ? (std::stoi(table.owner.substr(1)) - 1) / nodes_per_switch : 0;
    add_cable(tables, table.owner, is_host ? "eth0" : "eth999", fmt::format("k90{}", rack),
              fmt::format("eth{}", ++port));
  }
  return tables;
}

TEST(EthernetManagement, IsToldByStructureWhereNamesAndRatesSayNothing) {
  const GeneratedFabric generated = generate({.pods = 2, .groups = 2, .rails = 4});
  const Tables plain = made_opaque(all_tables(to_ethernet(generated)));
  const RailMap expected = roce_map(plain);
  for (const std::uint32_t nodes_per_switch : {32, 16, 13, 4}) {
    SCOPED_TRACE(nodes_per_switch);
    const RailMap map = roce_map(with_management(plain, nodes_per_switch));
    EXPECT_EQ(without_reasons(map), without_reasons(expected));
    EXPECT_THAT(reason_for(map, "n1", "eth0"), HasSubstr("its switch serves other hosts"));
  }
}

TEST(EthernetManagement, ASwitchThatOnlyJoinsSwitchesIsNoSpine) {
  const GeneratedEthernet made = to_ethernet(generate({.pods = 2, .groups = 2, .rails = 2}));
  for (const char* port : {"eth0", "swp99"}) {
    Tables tables = all_tables(made);
    for (const LldpTable& table : made.switch_tables)
      add_cable(tables, table.owner, port, "x1", "swp-" + table.owner);
    EXPECT_EQ(roce_map(tables), roce_map(all_tables(made))) << port;
  }
}

TEST(EthernetManagement, OneSwitchForEachGroupNeedsANameARateOrAnOverride) {
  const Tables plain = to_ethernet(generate({.rails = 4})).host_tables;
  const auto rails_with = [&](const std::string& port, const std::string& name, double gbps,
                              const InferSettings& settings = {}) {
    Tables tables = plain;
    for (LldpTable& table : tables) {
      const std::string leaf = name + table.entries[0].neighbor.name.substr(6);
      table.entries.push_back(
          {port, {"", leaf, table.entries[0].neighbor.port}, "", LldpClaim::Forwarder, gbps});
    }
    return roce_map(tables, {.settings = settings}).rails.size();
  };
  EXPECT_EQ(rails_with("ens9f0np0", "leaf-g9", 0), 5U);
  EXPECT_EQ(rails_with("ens9f0np0", "leaf-g9", 1), 4U);
  EXPECT_EQ(rails_with("ens9f0np0", "oob", 0), 4U);
  EXPECT_EQ(rails_with("eth0", "tor", 0), 4U);
  EXPECT_EQ(rails_with("ens9f0np0", "leaf-g9", 0, {.ignore_hcas = {"ens9f0np0"}}), 4U);
  EXPECT_EQ(
      rails_with("ens9f0np0", "leaf-g9", 0,
                 {.ignore_switches = {"leaf-g91-r0", "leaf-g92-r0", "leaf-g93-r0", "leaf-g94-r0"}}),
      4U);
  EXPECT_EQ(rails_with("eth0", "oob", 1, {.compute_hcas = {"eth0", "ens1f0np0"}}), 2U);
}

TEST(EthernetManagement, AsManySlowPortsAsRailsAreStillAFrontEnd) {
  for (const double front_end : {25, 100}) {
    Tables tables = to_ethernet(generate({.rails = 2})).host_tables;
    for (LldpTable& table : tables) {
      for (const LldpEntry& rail : std::vector(table.entries)) {
        table.entries.push_back({"eth" + rail.local_port.substr(3, 1),
                                 {"", rail.neighbor.name + "0", rail.neighbor.port},
                                 "",
                                 LldpClaim::Forwarder,
                                 front_end});
      }
    }
    const RailMap map = roce_map(tables);
    EXPECT_EQ(map.rails.size(), 2U);
    EXPECT_EQ(map.nodes[0].ports[0].hca, "ens1f0np0");
  }
}

TEST(EthernetManagement, OneGroupsSwitchIsToldByItsNameAndItsLackOfUplinks) {
  const GeneratedEthernet made = to_ethernet(generate({.groups = 1, .rails = 4}));
  Tables tables = all_tables(made);
  for (const LldpTable& host : made.host_tables)
    add_cable(tables, host.owner, "ens9f0np0", "sw1", "swp" + host.owner.substr(1));
  std::erase_if(tables, [](const LldpTable& table) { return table.owner[0] == 's'; });
  std::vector<std::string> left_out;
  infer_map(scan_ethernet(tables, {}).fabric, {}, &left_out);
  EXPECT_THAT(left_out, ElementsAre(::testing::EndsWith("storage: sw1")));
}

TEST(EthernetManagement, NoFaultMakesARailLookLikeManagement) {
  std::mt19937 random(4);
  for (int round = 0; round < 60; ++round) {
    FabricSpec spec{.groups = between(random, 1, 3),
                    .nodes_per_group = between(random, 4, 6),
                    .rails = between(random, 2, 4)};
    const auto kind =
        std::array{FaultKind::Swap, FaultKind::Dead, FaultKind::Stray, FaultKind::Slow}[round % 4];
    spec.faults = {
        {kind, fmt::format("n{}", between(random, 1, 4)), between(random, 0, spec.rails - 1)}};
    SCOPED_TRACE(describe(spec));
    const GeneratedFabric generated = generate(spec);
    const RailMap expected = infer_map(generated.fabric);
    const RailMap map = roce_map(all_tables(to_ethernet(generated)));
    EXPECT_EQ(map.rails.size(), spec.rails);
    EXPECT_EQ(node_sets(map, Level::Group), node_sets(expected, Level::Group));
    EXPECT_EQ(map.findings.size(), expected.findings.size());
  }
}

// Planes

void expect_half_up(const RailMap& map) {
  EXPECT_EQ(map.rails.size(), 4U);
  EXPECT_EQ(map.groups.size(), 2U);
  EXPECT_EQ(planes_of(map, map.groups[0]), 2U);
  ASSERT_EQ(map.findings.size(), 1U);
  EXPECT_EQ(map.findings[0].kind, FindingKind::MissingRail);
  EXPECT_EQ(health_of(node_named(map, "n3"), RailId{1}), Health::Slow);
  EXPECT_EQ(health_of(node_named(map, "n3"), RailId{2}), Health::Ok);
}

const FabricSpec kTwoPlanes{.groups = 2, .nodes_per_group = 4, .rails = 4, .gpus = 4, .planes = 2};

GeneratedEthernet with_a_plane_down() {
  FabricSpec spec = kTwoPlanes;
  spec.faults = {{FaultKind::Dead, "n3", 1}};
  return to_ethernet(generate(spec));
}

TEST(EthernetPlanes, ABondToTwoLeavesIsOneRailThatCanBeHalfUp) {
  const GeneratedEthernet made = with_a_plane_down();
  const GeneratedEthernet sound = to_ethernet(generate(kTwoPlanes));
  const RailMap before = roce_map({}, {.inventories = sound.inventories});
  expect_half_up(roce_map({}, {.inventories = made.inventories}));
  expect_half_up(roce_map(made.switch_tables, {.inventories = made.inventories}));
  expect_half_up(roce_map({}, {.inventories = made.inventories, .previous = &before}));
}

TEST(EthernetPlanes, SoAreTwoFunctionsOfOneCard) {
  GeneratedEthernet made = with_a_plane_down();
  for (Inventory& inventory : made.inventories) {
    for (std::size_t i = 0; i < 4; ++i) {
      Hca second = inventory.hcas[i];
      second.name = fmt::format("mlx5_{}", i + 4);
      second.bus_id.back() = '1';
      second.ports[0].guid = Guid{index_of(second.ports[0].guid) + 1};
      second.ports[0].links.erase(second.ports[0].links.begin());
      inventory.hcas[i].ports[0].links.pop_back();
      inventory.hcas.push_back(second);
      for (Gpu& gpu : inventory.gpus) gpu.distances.push_back(gpu.distances[i]);
    }
  }
  const RailMap map = roce_map({}, {.inventories = made.inventories});
  expect_half_up(map);
  EXPECT_THAT(node_named(map, "n3").gpu_ports,
              ElementsAre(RailId{0}, RailId{1}, RailId{2}, RailId{3}));
  EXPECT_EQ(ports_on(node_named(map, "n3"), RailId{1})[1].hca, "mlx5_5");
}

TEST(EthernetPlanes, TablesAloneTellThemByNamesByBondsOrByNetworks) {
  using Rename = std::string (*)(int rail, int plane);
  const auto renamed = [](Tables tables, Rename rename, bool bonded = false) {
    for (LldpTable& table : tables) {
      for (LldpEntry& entry : table.entries) {
        for (std::string* port : {&entry.local_port, &entry.neighbor.port}) {
          if (!port->starts_with("ens")) continue;
          if (bonded && port != &entry.local_port) {
            entry.bond = static_cast<unsigned char>((*port)[3]);
          }
          *port = rename((*port)[3] - '1', port->back() - '0');
        }
      }
    }
    return tables;
  };
  const GeneratedEthernet made = with_a_plane_down();
  expect_half_up(roce_map(made.host_tables));
  expect_half_up(roce_map(
      renamed(made.host_tables, [](int r, int p) { return fmt::format("eth_r{}_p{}", r, p); })));
  expect_half_up(roce_map(
      renamed(made.host_tables, [](int r, int p) { return fmt::format("rail{}{}", r, "ab"[p]); })));
  expect_half_up(roce_map(
      renamed(all_tables(made), [](int r, int p) { return fmt::format("eth{}", 2 * r + p); })));
  expect_half_up(roce_map(renamed(
      all_tables(made), [](int r, int p) { return fmt::format("eth{}", r + 4 * p); }, true)));
}

TEST(EthernetPlanes, ThePeerLinkOfTwoLeavesIsNoUplink) {
  Tables tables;
  for (int leaf = 0; leaf < 4; ++leaf) {
    const std::string name = fmt::format("leaf{}", leaf);
    for (int i = 0; i < 4; ++i) {
      add_cable(tables, fmt::format("n{}", leaf / 2 * 4 + i), fmt::format("eth{}", leaf % 2), name,
                fmt::format("swp{}", i));
    }
    for (int i = 0; i < 2; ++i)
      add_cable(tables, name, fmt::format("swp5{}", i), fmt::format("spine{}", i),
                fmt::format("swp{}", leaf));
    if (leaf % 2 == 1) add_cable(tables, name, "swp49", fmt::format("leaf{}", leaf - 1), "swp49");
  }
  const RailMap map = roce_map(tables);
  EXPECT_EQ(summary_of(map), "fat-tree: 8 nodes, 1 rail, 2 groups, 1 pod, 2 tiers; RoCE");
  EXPECT_EQ(map.fabrics[0].oversubscription, 2);
  EXPECT_EQ(planes_of(map, map.groups[0]), 2U);
}

// Silence

void expect_unknown_but_in_use(const RailMap& map, const std::string& node, RailId rail) {
  EXPECT_EQ(map.rails.size(), 8U);
  EXPECT_TRUE(std::ranges::all_of(map.nodes, is_healthy));
  EXPECT_TRUE(ports_on(node_named(map, node), rail).front().stale);
  ASSERT_EQ(map.findings.size(), 1U);
  EXPECT_EQ(map.findings[0].kind, FindingKind::SilentNeighbor);
}

TEST(EthernetSilence, ASilentNeighborOnALinkThatIsUpIsUnknownAndNotDown) {
  GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap before = roce_map({}, {.inventories = made.inventories});
  for (const std::size_t nodes : {1, 8}) {
    for (std::size_t node = 1; node <= nodes; ++node) link_of(made, node, 2).neighbor.reset();
    expect_unknown_but_in_use(roce_map({}, {.inventories = made.inventories}), "n1", RailId{2});
    const RailMap map = roce_map({}, {.inventories = made.inventories, .previous = &before});
    expect_unknown_but_in_use(map, "n1", RailId{2});
    EXPECT_EQ(map.groups, before.groups);
    EXPECT_THAT(map.findings[0].message, HasSubstr("leaf-g1-r2"));
  }
}

TEST(EthernetSilence, ARailThatNoNodeHasEverHeardIsStillARail) {
  GeneratedEthernet made = to_ethernet(generate({.groups = 1}));
  for (std::size_t node = 1; node <= 8; ++node) link_of(made, node, 7).neighbor.reset();
  const RailMap map = roce_map({}, {.inventories = made.inventories});
  expect_unknown_but_in_use(map, "n1", RailId{7});
  EXPECT_EQ(node_named(map, "n1").gpu_ports[7], RailId{7});
}

TEST(EthernetSilence, ANodeWithoutLldpdKeepsItsPlaceOrIsLeftOut) {
  GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap before = roce_map({}, {.inventories = made.inventories});
  for (std::size_t hca = 0; hca < 8; ++hca) link_of(made, 5, hca).neighbor.reset();
  made.inventories[4].lldp_problem = "lldpd does not answer";
  const RailMap map = roce_map({}, {.inventories = made.inventories, .previous = &before});
  expect_unknown_but_in_use(map, "n5", RailId{0});
  EXPECT_EQ(map.groups, before.groups);
  EXPECT_THAT(map.findings[0].message, HasSubstr("lldpd does not answer"));
  const RailMap first = roce_map({}, {.inventories = made.inventories});
  EXPECT_THAT(first.left_out, ElementsAre(LeftOut{"LLDP shows no compute port of theirs", "n5"}));
  EXPECT_THAT(first.findings, IsEmpty());
}

TEST(EthernetSilence, ACableStaysUnlessItsHostOrATableDeniesIt) {
  const GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap before = roce_map(all_tables(made));
  const auto port_with = [&](Tables tables) {
    std::erase_if(tables, [](const LldpTable& table) { return table.owner == "n1"; });
    for (LldpTable& table : tables) {
      std::erase_if(table.entries, [](const LldpEntry& one) { return one.neighbor.name == "n1"; });
    }
    const RailPort port = node_named(roce_map(tables, {.previous = &before}), "n1").ports[0];
    return std::pair(port.health, port.stale);
  };
  EXPECT_EQ(port_with(made.host_tables), std::pair(Health::Ok, true));
  EXPECT_EQ(port_with(all_tables(made)), std::pair(Health::Down, false));

  Tables own = made.host_tables;
  table_called(own, "n1").entries.pop_back();
  EXPECT_THAT(brief_findings(roce_map(own, {.previous = &before})),
              ElementsAre("missing_rail n1 ens8f0np0"));
}

TEST(EthernetSilence, APortStaysInUseWhenAnotherCableIsHeardInItsPlace) {
  GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap before = roce_map({}, {.inventories = made.inventories});
  link_of(made, 2, 2).neighbor = std::exchange(link_of(made, 1, 2).neighbor, std::nullopt);
  expect_unknown_but_in_use(roce_map({}, {.inventories = made.inventories, .previous = &before}),
                            "n1", RailId{2});
}

TEST(EthernetSilence, TheInventoryOfAnUnreachableNodeIsStaleAndNoFault) {
  const GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap map = roce_map({}, {.inventories = made.inventories, .unreachable = {"n2"}});
  for (const Node& node : map.nodes) {
    for (const RailPort& port : node.ports) EXPECT_EQ(port.stale, node.name == "n2") << node.name;
  }
  EXPECT_THAT(map.findings, IsEmpty());
}

// Both link layers

TEST(EthernetAndInfiniBand, RoceForComputeAndInfiniBandForStorage) {
  GeneratedEthernet made = to_ethernet(generate({.storage_hcas = 1}), {.infiniband_storage = true});
  add_adapter(made.storage, "oss1 mlx5_0", "storage-1");
  const RailMap map = roce_map({}, {.inventories = made.inventories}, made.storage);
  EXPECT_EQ(
      summary_of(map),
      "fat-tree, rail-optimized: 32 nodes, 8 rails, 4 groups, 1 pod, 1 tier; RoCE; spines unknown");
  EXPECT_THAT(brief_findings(map), IsEmpty());
  EXPECT_EQ(node_named(map, "n1").gpu_ports[3], RailId{3});
}

TEST(EthernetAndInfiniBand, InfiniBandForComputeAndRoceForStorage) {
  GeneratedFabric generated = generate({.storage_hcas = 2});
  const GeneratedEthernet made = to_ethernet(generated);
  for (std::size_t i = 0; i < made.inventories.size(); ++i) {
    for (const std::size_t hca : {8, 9})
      generated.inventories[i].hcas[hca] = made.inventories[i].hcas[hca];
  }
  for (const char* leaf : {"storage-1", "storage-2", "storage-3"})
    power_off(generated.fabric, leaf);
  const InferInput input{.inventories = generated.inventories};
  const RailMap map = roce_map({}, input, generated.fabric);
  EXPECT_EQ(without_reasons(map), without_reasons(infer_map(generated.fabric, input)));
  EXPECT_THAT(reason_for(map, "n1", "mlx5_8"), HasSubstr("does not compute on Ethernet"));
  EXPECT_FALSE(has_compute_ports(scan_ethernet({}, input).fabric, input));
}

TEST(EthernetAndInfiniBand, OnlyTheLeavesOfAnEarlierMapVouchForAFabric) {
  const GeneratedEthernet made = to_ethernet(generate({}));
  const RailMap on_roce = roce_map({}, {.inventories = made.inventories});
  const RailMap on_infiniband = infer_map(generate({}).fabric);
  const Cabling fabric = scan_ethernet({}, {.inventories = made.inventories}).fabric;
  EXPECT_TRUE(has_compute_ports(fabric, {.inventories = made.inventories}));
  EXPECT_TRUE(has_compute_ports(fabric, {.inventories = made.inventories, .previous = &on_roce}));
  EXPECT_FALSE(has_compute_ports(fabric, {.inventories = made.inventories,
                                          .previous = &on_infiniband,
                                          .settings = {.compute_hcas = {"mlx5_99"}}}));
}

TEST(EthernetAndInfiniBand, OnePartitionOfEachAndALostScan) {
  const GeneratedFabric infiniband = generate({.groups = 2});
  std::vector<Inventory> inventories =
      to_ethernet(generate({.groups = 3, .rails = 4, .gpus = 4})).inventories;
  for (Inventory& inventory : inventories) {
    inventory.node[0] = 'r';
    for (Hca& hca : inventory.hcas) hca.guid = hca.ports[0].guid = Guid{index_of(hca.guid) << 8};
  }
  inventories.insert(inventories.end(), infiniband.inventories.begin(),
                     infiniband.inventories.end());
  const RailMap map = roce_map({}, {.inventories = inventories}, infiniband.fabric);
  ASSERT_EQ(map.fabrics.size(), 2U);
  EXPECT_FALSE(fabric_of(map, node_named(map, "n1")).ethernet);
  EXPECT_TRUE(fabric_of(map, node_named(map, "r1")).ethernet);
  EXPECT_EQ(node_named(map, "r1").ports.size(), 4U);
  EXPECT_EQ(map.groups.size(), 5U);
  EXPECT_THAT(brief_findings(map), IsEmpty());

  const RailMap blind = roce_map({}, {.inventories = inventories, .previous = &map});
  EXPECT_EQ(blind.groups, map.groups);
  EXPECT_THAT(brief_findings(blind), ElementsAre("missing_subnet mlx5_0"));
  EXPECT_TRUE(std::ranges::all_of(blind.nodes, is_healthy));
}

TEST(Ethernet, AnInventoryKeepsItsLinksWhenItIsStored) {
  Inventory inventory = with_a_plane_down().inventories[2];
  inventory.hcas[0].ports[0].links[0].crc_errors = 1ULL << 40;
  inventory.hcas[0].ports[0].links[0].link_downs = 0;
  inventory.lldp_problem = "none";
  EXPECT_EQ(parse_inventory(inventory_to_json(inventory), "written"), inventory);
}

}  // namespace
}  // namespace railyard::testing
