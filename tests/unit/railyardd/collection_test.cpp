// Which nodes railyardd asks for their inventories.

#include <gtest/gtest.h>

#include <cstdlib>
#include <ctime>

#include "daemon/railyardd/sources.h"
#include "tests/support/files.h"
#include "topo/base/process.h"
#include "topo/store/inventory_json.h"

namespace railyard::testing {
namespace {

TEST(Collection, OnlyATrayWithSickNvlinkIsAskedAgainWithinMinutes) {
  const ScratchDir folder;
  Config config;
  config.state_dir = folder.path();
  const std::vector<Inventory> stored = {
      {.node = "sound", .nvlink = {.state = NvlinkState::Sound}},
      {.node = "silent", .nvlink = {.detail = "nvidia-smi failed"}},
      {.node = "sick", .nvlink = {.state = NvlinkState::Unregistered}}};
  std::vector<SlurmNode> nodes;
  for (const Inventory& inventory : stored) {
    save_inventory(config.inventory_dir(), inventory);
    nodes.push_back({.name = inventory.node, .responding = true});
  }
  // With no srun to be found, each node that is asked fails.
  const std::string path = variable("PATH");
  setenv("PATH", folder.path().c_str(), 1);
  const auto asked_after = [&](std::int64_t seconds) {
    return InventoryCollector().collect(config, nodes, stored, {}, std::time(nullptr) + seconds);
  };
  EXPECT_EQ(asked_after(60), 0);
  EXPECT_EQ(asked_after(600), 1);
  EXPECT_EQ(asked_after(2 * config.daemon.inventory_interval_seconds), 3);
  setenv("PATH", path.c_str(), 1);
}

}  // namespace
}  // namespace railyard::testing
