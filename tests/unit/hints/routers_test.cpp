#include <gmock/gmock.h>

#include "tests/unit/hints/site.h"

namespace railyard::testing {
namespace {

TEST(RoutedSubnets, AJobAcrossThemKeepsEachRailThatRoutersJoin) {
  Site site({.layout = Layout::RailOnly, .islands = 2, .pods = 2, .groups = 1, .rails = 2});
  std::vector<Device>& devices = site.generated.fabric.devices;
  for (const std::string rail : {"0", "1"}) {
    Device router{.kind = DeviceKind::Router, .guid = Guid{devices.size()}};
    for (std::uint32_t i = 0; i < devices.size(); ++i) {
      if (!devices[i].description.ends_with("-core-r" + rail + "-1-1")) continue;
      const auto near = static_cast<std::uint16_t>(router.port_count + 1);
      const auto far = static_cast<std::uint16_t>(devices[i].port_count + 1);
      insert_port(router, {.number = near, .peer = i, .peer_port = far});
      insert_port(
          devices[i],
          {.number = far, .peer = static_cast<std::uint32_t>(devices.size()), .peer_port = near});
    }
    ASSERT_EQ(router.ports.size(), 2U);
    devices.push_back(router);
  }
  site.discover();
  ASSERT_EQ(site.map.fabrics.size(), 1U);
  ASSERT_FALSE(site.map.fabrics[0].hierarchical);
  EXPECT_EQ(site.ports({{"n1", 0}, {"n32", 0}}, "n1"), "mlx5_0:1,mlx5_1:1");
}

}  // namespace
}  // namespace railyard::testing
