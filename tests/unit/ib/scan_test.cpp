#include <gmock/gmock.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <map>
#include <utility>

#include "topo/base/file.h"
#include "topo/base/process.h"
#include "topo/source/ib/dump.h"
#include "topo/source/ib/scan.h"

namespace railyard {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

constexpr std::chrono::seconds kAmpleTime{60};

TEST(Child, ReturnsMoreThanAPipeHolds) {
  std::string large(3'000'000, '\0');
  large.back() = 'x';
  EXPECT_TRUE(run_in_child([&] { return large; }, kAmpleTime) == large);
  EXPECT_EQ(run_in_child([] { return std::string(); }, kAmpleTime), "");
}

TEST(Child, TurnsEachWayToFailIntoAnErrorAndLeavesNoProcess) {
  const auto fails = [](void (*work)(), std::chrono::milliseconds deadline, const char* message) {
    const auto run = [&] { run_in_child([&] { return work(), std::string(); }, deadline); };
    EXPECT_THAT(run, ThrowsMessage<std::runtime_error>(HasSubstr(message)));
    EXPECT_EQ(waitpid(-1, nullptr, WNOHANG), -1);
  };
  fails([] { throw std::logic_error("no luck"); }, kAmpleTime, "no luck");
  fails([] { raise(SIGKILL); }, kAmpleTime, "died of signal 9");
  fails([] { _exit(0); }, kAmpleTime, "without an answer");
  fails([] { pause(); }, std::chrono::milliseconds(20), "no answer within 0.02 s");
}

// ibsim goes no further than HDR, so these attributes are laid out by hand, after the
// specification.
TEST(LinkRateOfPortInfo, CoversSdrToXdr) {
  struct Case {
    std::uint8_t width, speed, extended, extended2;
    bool capable, fdr10;
    const char* rate;
  };
  const Case cases[] = {
      {1, 1, 0, 0, false, false, "1xSDR"}, {4, 2, 0, 0, false, false, "8xDDR"},
      {8, 4, 0, 0, true, false, "12xQDR"}, {2, 4, 0, 0, true, true, "4xFDR10"},
      {2, 4, 1, 0, true, false, "4xFDR"},  {2, 4, 2, 0, true, false, "4xEDR"},
      {16, 4, 4, 0, true, false, "2xHDR"}, {2, 4, 8, 0, true, false, "4xNDR"},
      {1, 4, 8, 1, true, false, "1xXDR"},  {2, 4, 8, 1, false, false, "4xQDR"},
  };
  for (const Case& each : cases) {
    std::array<std::uint8_t, 64> port{};
    std::array<std::uint8_t, 64> capabilities{};
    std::array<std::uint8_t, 64> mellanox{};
    port[31] = each.width;
    port[35] = each.speed << 4;
    port[56] = each.extended2 << 5;
    port[62] = each.extended << 4;
    capabilities[22] = each.capable ? 0xc0 : 0;
    capabilities[60] = each.capable ? 0x08 : 0;
    mellanox[15] = each.fdr10;
    EXPECT_EQ(to_string(active_link_rate(port, capabilities, mellanox)), each.rate);
  }
}

// Free of the order of devices, and of the states, which a dump does not have.
std::map<Guid, std::pair<Device, std::vector<Guid>>> by_guid(const Cabling& fabric) {
  std::map<Guid, std::pair<Device, std::vector<Guid>>> devices;
  for (const Device& device : fabric.devices) {
    auto& [copy, peers] = devices[device.guid] = {device, {}};
    for (Port& port : copy.ports) {
      peers.push_back(fabric.devices[std::exchange(port.peer, 0)].guid);
      port.state = PortState::Unknown;
    }
  }
  return devices;
}

// tests/fabric runs this on a simulated subnet, with ibnetdiscover's output as standard input.
TEST(LiveScan, DISABLED_EqualsTheParsedDump) {
  const auto dumped = by_guid(parse_dump(read_text_file("-"), "ibnetdiscover").fabric);
  const auto scanned = by_guid(scan_fabric().fabric);
  ASSERT_EQ(scanned.size(), dumped.size());
  for (const auto& [guid, device] : dumped) {
    ASSERT_TRUE(scanned.at(guid) == device) << device.first.description;
  }
}

}  // namespace
}  // namespace railyard
