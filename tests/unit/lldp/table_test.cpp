#include "topo/source/lldp/table.h"

#include <fmt/core.h>
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "topo/base/error.h"
#include "topo/base/file.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// One neighbor in the form `json`, where `chassis` has its name as the key.
std::string heard_on(const std::string& port, const std::string& name, const std::string& mac,
                     const std::string& via = "LLDP") {
  const std::string body = R"({"id":{"type":"mac","value":")" + mac + "\"}}";
  const std::string chassis = name.empty() ? body : "{\"" + name + "\":" + body + "}";
  return "{\"" + port + R"(":{"via":")" + via + R"(","chassis":)" + chassis +
         R"(,"port":{"id":{"type":"ifname","value":"swp1"}}}})";
}

LldpTable table_of(const std::string& interfaces) {
  return parse_lldp_table(R"({"lldp":{"interface":)" + interfaces + "}}", "t.json");
}

TEST(LldpTable, ReadsOneNeighborAndSeveralInThePlainForm) {
  const std::string first = heard_on("eth10", "leaf1", "AA:00:00:00:00:01");
  const LldpEntry expected{.local_port = "eth10",
                           .neighbor = {"aa:00:00:00:00:01", "leaf1", "swp1"}};
  EXPECT_THAT(table_of(first).entries, ElementsAre(expected));
  const LldpTable two =
      table_of("[" + first + "," + heard_on("eth2", "", "aa:00:00:00:00:02") + "]");
  ASSERT_EQ(two.entries.size(), 2U);
  EXPECT_EQ(two.entries[0].neighbor, (LldpNeighbor{"aa:00:00:00:00:02", "", "swp1"}));
  EXPECT_EQ(two.entries[1], expected);
}

TEST(LldpTable, ANameMayBeThatOfAMember) {
  for (const std::string name : {"id", "name", "chassis", "value"}) {
    const LldpTable table = table_of(heard_on(name, name, "aa:00:00:00:00:01"));
    ASSERT_EQ(table.entries.size(), 1U) << name;
    EXPECT_EQ(table.entries[0].local_port, name);
    EXPECT_EQ(table.entries[0].neighbor.name, name);
  }
}

TEST(LldpTable, APortBelievesTheOneNeighborThatStandsOut) {
  const std::string leaf = heard_on("eth0", "leaf1", "aa:00:00:00:00:01");
  const LldpTable table =
      table_of("[" + heard_on("eth0", "", "aa:00:00:00:00:09") + "," + leaf + "," +
               heard_on("eth0", "other", "aa:00:00:00:00:08", "CDPv2") + "]");
  ASSERT_EQ(table.entries.size(), 1U);
  EXPECT_EQ(table.entries[0].neighbor.name, "leaf1");
  const LldpTable crowded =
      table_of("[" + leaf + "," + heard_on("eth0", "leaf2", "aa:00:00:00:00:02") + "]");
  EXPECT_TRUE(crowded.entries.empty());
  EXPECT_THAT(crowded.crowded_ports, ElementsAre("eth0"));
}

/// One neighbor in the form `json0`, as lldpd on a host describes itself.
std::string host_on(const std::string& port, const std::string& name, const std::string& chassis,
                    const std::string& port_id, const std::string& port_description = "ens1") {
  return R"({"name":")" + port + R"(","chassis":[{"id":[{"value":")" + chassis +
         R"("}],"name":[{"value":")" + name +
         R"("}],"capability":[{"type":"Bridge","enabled":true}]}],"port":[{"id":[{"value":")" +
         port_id + R"("}],"descr":[{"value":")" + port_description + R"("}]}]})";
}

TEST(LldpTable, AHostComesBeforeItsNicsFirmware) {
  const std::string mac = "aa:00:00:00:00:05";
  const std::string host = host_on("swp1", "gpu1", "aa:00:00:00:00:01", mac);
  for (const char* product : {"Broadcom P1400GD fw_version:1", "BCM57608"}) {
    const std::string firmware = host_on("swp1", product, mac, mac);
    for (const std::string& both :
         {fmt::format("[{},{}]", host, firmware), fmt::format("[{},{}]", firmware, host)}) {
      EXPECT_EQ(table_of(both).entries.at(0).neighbor.name, "gpu1") << product;
    }
  }
}

TEST(LldpTable, AHostsOwnEchoIsNoNeighbor) {
  const std::string echo =
      host_on("eth0", "GPU1.example.org", "aa:00:00:00:00:01", "aa:00:00:00:00:05");
  const auto heard = [&](const std::string& leaf, const std::string& owner) {
    const std::string text = R"({"lldp":{"interface":[)" + echo + "," + leaf + "]}}";
    return parse_lldp_table(text, "t.json", owner).entries.at(0).neighbor.name;
  };
  EXPECT_EQ(heard(heard_on("eth0", "leaf1", "aa:00:00:00:00:02"), "gpu1"), "leaf1");
  EXPECT_EQ(heard(host_on("eth0", "leaf1", "aa:00:00:00:00:02", "swp1"), "another-name"), "leaf1");
}

TEST(LldpTable, APortsIndexGivesWayToItsNameButNotToFreeText) {
  const auto port = [](const std::string& description) {
    return table_of(host_on("eth0", "qfx", "c", "563", description)).entries.at(0).neighbor.port;
  };
  EXPECT_EQ(port("et-0/0/12"), "et-0/0/12");
  EXPECT_EQ(port("et-0/0/12:1 to gpu3"), "et-0/0/12:1");
  for (const char* text : {"", "uplink", "gpu3/eth0", "to gpu3"}) EXPECT_EQ(port(text), "563");
}

TEST(LldpTable, ANeighborsLongNameIsCutAndSpoilsNothing) {
  const LldpTable table = table_of(heard_on("eth0", std::string(600, 'x'), "aa:00:00:00:00:01"));
  EXPECT_EQ(table.entries.at(0).neighbor.name, std::string(255, 'x'));
}

TEST(LldpTable, WhatIsWrittenReadsBack) {
  const LldpTable table{
      .entries = {{"eth0",
                   {"aa:00:00:00:00:01", "a\"b", "ens1"},
                   "aa:00:00:00:00:05",
                   LldpClaim::Station,
                   2.5,
                   7},
                  {"eth1", {"serial 1", "", "Ethernet1/1"}, "", LldpClaim::SwitchSystem}}};
  EXPECT_EQ(parse_lldp_table(to_lldp_json(table), "t").entries, table.entries);
}

TEST(LldpTable, ReadsAristasBriefFormInsideItsApisAnswer) {
  const LldpTable table = parse_lldp_table(
      R"({"result":[{"lldpNeighbors":[{"port":"Ethernet1","neighborDevice":"n1","neighborPort":"eth0"}]}]})",
      "t");
  EXPECT_TRUE(table.of_switch);
  EXPECT_THAT(table.entries, ElementsAre(LldpEntry{"Ethernet1", {"", "n1", "eth0"}}));
}

TEST(LldpTable, RefusesWhatIsCutShortForeignOrTooLong) {
  const auto refusal = [](const std::string& text, const char* words) {
    EXPECT_THAT([&] { parse_lldp_table(text, "t.json"); },
                ThrowsMessage<InputError>(::testing::AllOf(HasSubstr("t.json"), HasSubstr(words))));
  };
  refusal(R"({"lldp":[{"interface":[{"name":)", "not valid JSON");
  refusal("", "empty");
  refusal(R"({"version":1,"hcas":[]})", "expected an LLDP neighbor table");
  refusal("[1]", "expected an LLDP neighbor table");
  refusal(R"({"lldp":{"interface":{"eth0":{"via":"LLDP"}}}})", "one chassis");
  std::string many = "{}";
  for (std::size_t i = 0; i < kMaxLldpNeighbors; ++i) many += ",{}";
  refusal(R"({"lldp":{"interface":[)" + many + "]}}", "up to 4096");
}

TEST(LldpTable, AFolderWithAnEmptyTableIsRefused) {
  for (const char* empty : {R"({"lldp":{}})", R"({"lldp":[{}]})", R"({"lldpNeighbors":{}})"}) {
    const testing::ScratchDir folder;
    folder.write("n1.json", empty);
    EXPECT_THAT([&] { load_lldp_tables(folder.path()); },
                ThrowsMessage<InputError>(HasSubstr("n1.json: the table is empty")));
  }
}

const LldpEntry& entry_on(const LldpTable& table, const std::string& port) {
  return table.entries.at(std::ranges::find(table.entries, port, &LldpEntry::local_port) -
                          table.entries.begin());
}

// The expected values were read from the files with jq.
TEST(PublicLldpTable, Sonic) {
  PUBLIC_DATA_OR_SKIP(path, "lldp/lldpctl-sonic-switch.json");
  const LldpTable table = parse_lldp_table(read_text_file(path), path);
  EXPECT_EQ(table.entries.size(), 33U);
  EXPECT_EQ(entry_on(table, "Ethernet100").neighbor,
            (LldpNeighbor{"00:11:22:33:44:55", "switch13", "Ethernet26"}));
  EXPECT_EQ(entry_on(table, "Ethernet100").claim, LldpClaim::Forwarder);
  EXPECT_EQ(entry_on(table, "Ethernet96").neighbor.name, "");
}

TEST(PublicLldpTable, SonicWithOneNeighbor) {
  PUBLIC_DATA_OR_SKIP(path, "lldp/lldpctl-sonic-one-neighbor.json");
  const LldpTable table = parse_lldp_table(read_text_file(path), path);
  ASSERT_EQ(table.entries.size(), 1U);
  EXPECT_EQ(table.entries[0].neighbor,
            (LldpNeighbor{"00:11:22:33:44:55", "switchad11", "ge-0/0/15.0"}));
}

TEST(PublicLldpTable, Arista) {
  PUBLIC_DATA_OR_SKIP(path, "lldp/lldp-arista-detail.json");
  const LldpTable table = parse_lldp_table(read_text_file(path), path);
  EXPECT_EQ(table.entries.size(), 41U);
  EXPECT_EQ(entry_on(table, "Ethernet8"), (LldpEntry{"Ethernet8",
                                                     {"2c:60:0c:ad:30:de", "78m3", "eth3"},
                                                     "00:0f:53:2e:ce:d1",
                                                     LldpClaim::Station,
                                                     10}));
  EXPECT_EQ(entry_on(table, "Ethernet47").neighbor.port, "597");
}

}  // namespace
}  // namespace railyard
