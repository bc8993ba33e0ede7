// Fabrics that follow no design must still give a map that can be stored, or a clear refusal.

#include <fmt/core.h>

#include <algorithm>

#include "tests/unit/infer/fabrics.h"
#include "topo/base/error.h"
#include "topo/infer/diff.h"

namespace railyard::testing {
namespace {

void disturb_once(Cabling& fabric, std::mt19937& random) {
  const auto any = [&]() -> Device& { return fabric.devices[random() % fabric.devices.size()]; };
  Device& device = any();
  const Device& other = any();
  const std::string name = device.description;
  const bool unique = &device_called(fabric, name) == &device;
  switch (between(random, 0, 6)) {
    case 0:
      if (fabric.devices.size() > 1) power_off(fabric, name);
      break;
    case 1:
      if (unique && !device.ports.empty()) disconnect(fabric, name, device.ports.back().number);
      break;
    case 2:
      if (name != other.description) connect(fabric, name, other.description);
      break;
    case 3:
      device.description = other.description;
      break;
    case 4:
      device.description = fmt::format("n{}", between(random, 1, 4));
      break;
    case 5:
      device.description = "";
      break;
    default:
      add_adapter(fabric, fmt::format("n{} mlx5_{}", random() % 9, random() % 9), name);
  }
}

TEST(RandomCabling, GiveValidMapsScanAfterScan) {
  std::mt19937 random(4);
  int maps = 0;
  for (int round = 0; round < 300 && !HasFailure(); ++round) {
    FabricSpec spec{.layout = static_cast<Layout>(round % 7),
                    .pods = between(random, 1, 2),
                    .groups = between(random, 1, 2),
                    .nodes_per_group = between(random, 1, 3),
                    .rails = between(random, 1, 4),
                    .gpus = between(random, 0, 4),
                    .storage_hcas = between(random, 0, 2)};
    SCOPED_TRACE(describe(spec) + ", round " + std::to_string(round));
    GeneratedFabric truth = generate(spec);
    InferInput input;
    input.inventories = std::span(truth.inventories).first(random() % truth.inventories.size());
    if (round % 5 == 0) input.nodes = {"n1", "n2", "n3", "n4", "n8"};
    RailMap last;
    for (int scan = 0; scan < 5; ++scan) {
      for (std::uint32_t i = between(random, 1, 8); i > 0; --i) disturb_once(truth.fabric, random);
      try {
        RailMap map = checked_map(truth.fabric, input);
        if (input.previous != nullptr) {
          EXPECT_TRUE(map.groups.size() == last.groups.size() ||
                      std::ranges::any_of(diff_maps(last, map), &Change::structural));
        }
        last = std::move(map);
        input.previous = &last;
        ++maps;
      } catch (const InputError& error) {
        EXPECT_THAT(error.what(), ::testing::HasSubstr("no compute"));
      }
    }
  }
  EXPECT_GT(maps, 1000);
}

}  // namespace
}  // namespace railyard::testing
