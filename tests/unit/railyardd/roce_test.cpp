#include <gmock/gmock.h>

#include <filesystem>

#include "daemon/railyardd/sources.h"
#include "tests/support/files.h"
#include "topo/health/cable_history.h"
#include "topo/infer/lldp.h"
#include "topo/model/map_queries.h"
#include "topo/sim/generate.h"
#include "topo/store/inventory_json.h"

namespace railyard {
namespace {

std::vector<Inventory> roce_inventories() {
  return to_ethernet(generate({.groups = 1, .nodes_per_group = 3, .rails = 2, .planes = 2}))
      .inventories;
}

TEST(RoceCounters, OnlyErrorsThatRiseMarkTheCable) {
  std::vector<Inventory> inventories = roce_inventories();
  const InferInput input{.inventories = inventories};
  Cabling fabric = scan_ethernet({}, input).fabric;
  CableHistories histories;
  MeteredPorts metered;
  const auto sweep = [&](std::int64_t now, std::uint64_t errors) {
    inventories[1].hcas[1].ports[0].links[1].crc_errors = errors;
    record_scan(histories, fabric, now, {}, {});
    RailMap map = infer_map(fabric, input);
    record_inventory_counters(watched_ports(fabric, map, histories), inventories, now, {}, metered);
    report_cables(map, histories, now, {});
    return map;
  };
  EXPECT_TRUE(sweep(0, 70'000).findings.empty());
  EXPECT_TRUE(sweep(60, 70'099).findings.empty());
  EXPECT_TRUE(sweep(120, 70'099).findings.empty());
  const RailMap map = sweep(180, 70'100);
  ASSERT_EQ(map.findings.size(), 1U);
  EXPECT_THAT(map.findings[0].message,
              ::testing::HasSubstr("between n2 mlx5_1 and switch leaf-g1-r1-plane1 port swp2"));
  EXPECT_EQ(health_of(map.nodes[1], RailId{1}), Health::Errors);
}

TEST(RoceCounters, ASilentCableIsNoLossAndItsErrorsStillCount) {
  std::vector<Inventory> inventories = roce_inventories();
  EthernetLink& link = inventories[1].hcas[1].ports[0].links[1];
  CableHistories histories;
  MeteredPorts metered;
  RailMap map;
  for (const std::int64_t now : {0, 60}) {
    const InferInput input{.inventories = inventories, .previous = now == 0 ? nullptr : &map};
    Cabling fabric = scan_ethernet({}, input).fabric;
    recall_cables(fabric, input);
    EXPECT_EQ(lost_percent(map, fabric), 0);
    record_scan(histories, fabric, now, {.limit = 1}, {});
    map = infer_map(fabric, input);
    record_inventory_counters(watched_ports(fabric, map, histories), inventories, now, {}, metered);
    report_cables(map, histories, now, {});
    link.neighbor.reset();
    link.crc_errors = 100;
  }
  ASSERT_EQ(map.findings.size(), 2U);
  EXPECT_EQ(map.findings[0].kind, FindingKind::SilentNeighbor);
  EXPECT_EQ(map.findings[1].kind, FindingKind::LinkErrors);
}

TEST(RoceInventories, ASiteOnInfiniBandIsNotAskedAgainForAnLldpdThatItLacks) {
  std::vector<Inventory> inventories = roce_inventories();
  inventories[0].lldp_problem = "no lldpd";
  const RailMap infiniband = infer_map(generate({}).fabric);
  EXPECT_THAT(nodes_on_roce(inventories, &infiniband, {}),
              ::testing::UnorderedElementsAre("n2", "n3"));
  EXPECT_EQ(nodes_on_roce(inventories, nullptr, {}).size(), 3U);
  EXPECT_TRUE(nodes_on_roce(generate({}).inventories, nullptr, {}).empty());
}

TEST(RoceTables, ABadFileKeepsItsLastGoodTableAndHoldsUpNoOther) {
  const testing::ScratchDir folder;
  std::vector<LldpTable> tables = to_ethernet(generate({.groups = 2, .rails = 1})).switch_tables;
  tables.resize(2);
  save_lldp_tables(folder.path(), tables);
  folder.write("new.json", R"({"lldp":{}})");
  LldpTableStore store;
  EXPECT_EQ(store.refresh(folder.path()).size(), 2U);

  tables[1].entries.pop_back();
  save_lldp_tables(folder.path(), tables);
  folder.write(tables[0].owner + ".json", R"({"lldp":{}})");
  const std::vector<LldpTable> read = store.refresh(folder.path());
  ASSERT_EQ(read.size(), 2U);
  for (const LldpTable& table : tables) {
    const auto found = std::ranges::find(read, table.owner, &LldpTable::owner);
    ASSERT_NE(found, read.end());
    EXPECT_EQ(found->entries, table.entries);
  }
  EXPECT_EQ(store.refresh(folder.path() + "/none").size(), 2U);
  EXPECT_TRUE(store.refresh("").empty());
}

TEST(RoceInventories, TheStoreFollowsOneChangedFile) {
  const testing::ScratchDir folder;
  std::vector<Inventory> inventories = roce_inventories();
  for (const Inventory& inventory : inventories) save_inventory(folder.path(), inventory);
  InventoryStore store;
  EXPECT_EQ(store.refresh(folder.path()), inventories);
  inventories[1].hcas[0].ports[0].links[0].up = false;
  save_inventory(folder.path(), inventories[1]);
  EXPECT_EQ(store.refresh(folder.path()), inventories);
}

TEST(StoredInventories, ASecondFileForANodeCountsOnlyOnceTheFirstIsGone) {
  const testing::ScratchDir folder;
  const Inventory first{.node = "n1", .lldp_problem = "first"};
  const Inventory second{.node = "n1", .lldp_problem = "second"};
  const std::string copy = folder.write("copy.json", inventory_to_json(first));
  save_inventory(folder.path(), second);
  folder.write("odd.json", inventory_to_json({.node = "../n2"}));
  InventoryStore store;
  EXPECT_EQ(store.refresh(folder.path()), std::vector{first});
  std::filesystem::remove(copy);
  EXPECT_EQ(store.refresh(folder.path()), std::vector{second});
  folder.write("n1.json", "{");
  EXPECT_EQ(store.refresh(folder.path()), std::vector{second});
}

}  // namespace
}  // namespace railyard
