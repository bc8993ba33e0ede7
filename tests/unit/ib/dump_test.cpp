#include "topo/source/ib/dump.h"

#include <gmock/gmock.h>

#include <map>

#include "tests/support/files.h"
#include "tests/support/text.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using testing::is_refused;
using ::testing::IsEmpty;
using testing::replaced;

// A split-port switch with a cable to itself, a two-port adapter and a router.
const std::string kFullDump =
    "#\n# Topology file: generated on Mon Jan  5 10:00:00 2026\n#\n\n"
    "vendid=0x2c9\ndevid=0xd2f2\nsysimgguid=0xa0\nswitchguid=0xa1(a1)\n"
    "Switch\t81 \"S-00000000000000a1\"\t\t# \"leaf # \"one\" \" enhanced port 0 lid 7 lmc 0\n"
    "[1]\t\"H-00000000000000b0\"[1](b1) \t\t# \"gpu1 lid 4xSDR\" lid 65535 1xXDR\n"
    "[80]\t\"H-00000000000000b0\"[2](b2) \t\t# \"gpu1 lid 4xSDR\" lid 3 2xNDR\n"
    "[5]\t\"S-00000000000000a1\"[6]\t\t# \"leaf # \"one\" \" lid 7 4xFDR10\n"
    "[6]\t\"S-00000000000000a1\"[5]\t\t# \"leaf # \"one\" \" lid 7 4xFDR10\n"
    "[9]\t\"R-00000000000000c0\"[1](c1) \t\t# \"gateway\" lid 9 12xQDR\n\n"
    "vendid=0x2c9\ndevid=0x1021\nsysimgguid=0xb9\ncaguid=0xb0\n"
    "Ca\t2 \"H-00000000000000b0\"\t\t# \"gpu1 lid 4xSDR\"\n"
    "[1](b1) \t\"S-00000000000000a1\"[1]\t\t# lid 65535 lmc 0 \"leaf\" lid 7 1xXDR\n"
    "[2](b2) \t\"S-00000000000000a1\"[80]\t\t# lid 3 lmc 0 \"leaf\" lid 7 2xNDR\n\n"
    "vendid=0x8f1\ndevid=0x1\nrtguid=0xc0\n"
    "Rt\t1 \"R-00000000000000c0\"\t\t# \"gateway\"\n"
    "[1](c1) \t\"S-00000000000000a1\"[9]\t\t# lid 9 lmc 0 \"leaf\" lid 7 12xQDR\n";

const std::string kPortsDump =
    "DR path slid 0; dlid 0; 0,1 -> new Switch {00000000000000a1} portnum 0 lid 0-0 \"\"\n"
    "CA     3  2 0x00000000000000b2 2x NDR - SW     7 80 0x00000000000000a1 ( 'gpu1 HCA-1' - ' "
    "bob's leaf' )\n"
    "SW     7 81 0x00000000000000a1 4x ???                                    ' bob's leaf'\n"
    "SW     7 80 0x00000000000000a1 2x NDR - CA     3  2 0x00000000000000b2 ( ' bob's leaf' - "
    "'gpu1 HCA-1' )\n";

Cabling full_dump_fabric() {
  const auto port = [](int number, int guid, int lid, const char* rate, int peer, int peer_port) {
    return Port{std::uint16_t(number),   Guid(guid),
                std::uint16_t(lid),      parse_link_rate(rate).value_or(LinkRate{}),
                PortState::Unknown,      std::uint32_t(peer),
                std::uint16_t(peer_port)};
  };
  return {{
      {DeviceKind::Switch,
       Guid{0xa1},
       Guid{0xa0},
       0x2c9,
       0xd2f2,
       "leaf # \"one\"",
       81,
       {port(1, 0, 7, "1xXDR", 1, 1), port(5, 0, 7, "4xFDR10", 0, 6),
        port(6, 0, 7, "4xFDR10", 0, 5), port(9, 0, 7, "12xQDR", 2, 1),
        port(80, 0, 7, "2xNDR", 1, 2)}},
      {DeviceKind::Adapter,
       Guid{0xb0},
       Guid{0xb9},
       0x2c9,
       0x1021,
       "gpu1 lid 4xSDR",
       2,
       {port(1, 0xb1, 65535, "1xXDR", 0, 1), port(2, 0xb2, 3, "2xNDR", 0, 80)}},
      {DeviceKind::Router,
       Guid{0xc0},
       Guid{},
       0x8f1,
       1,
       "gateway",
       1,
       {port(1, 0xc1, 9, "12xQDR", 0, 9)}},
  }};
}

Dump read_saved(const std::string& bytes) {
  return parse_dump(plain_punctuation(plain_lines(decode_text(bytes))), "f");
}

TEST(Dump, ReadsEveryFieldOfTheFullForm) {
  const Dump dump = parse_dump(kFullDump, "f");
  EXPECT_EQ(dump.fabric, full_dump_fabric());
  EXPECT_THAT(dump.warnings, IsEmpty());
}

TEST(Dump, ReadsBackWhatItWrites) {
  Cabling fabric = full_dump_fabric();
  fabric.devices[0].ports[0].state = fabric.devices[1].ports[0].state = PortState::Init;
  EXPECT_EQ(parse_dump(to_dump_text(fabric), "f").fabric, fabric);
}

TEST(Dump, ADescriptionCannotAddLinesToAWrittenDump) {
  Cabling fabric = full_dump_fabric();
  fabric.devices[1].description = "x\"\nCa 1 \"H-00000000000000ee\" # \"y";
  const Cabling read = parse_dump(to_dump_text(fabric), "f").fabric;
  fabric.devices[1].description = "x\"?Ca 1 \"H-00000000000000ee\" # \"y";
  EXPECT_EQ(read, fabric);
}

TEST(Dump, DialectsAndSavedFormsGiveTheCleanResult) {
  const std::string& clean = kFullDump;
  const std::size_t first_record = clean.find("vendid");
  const std::string chip = clean.substr(first_record, clean.find("\n\nvendid", 80) - first_record);
  const std::map<std::string, std::string> forms{
      {"bom", "\xef\xbb\xbf" + clean},
      {"crlf", replaced(clean, "\n", "\r\n")},
      {"cr cr lf", replaced(clean, "\n", "\r\r\n")},
      {"cr", replaced(clean, "\n", "\r")},
      {"spaces", replaced(clean, "\t", "    ")},
      {"no-break spaces", replaced(clean, "\t", "\xc2\xa0")},
      {"lost tabs", replaced(clean, "\t", "")},
      {"indented", replaced(clean, "\n", "  \n    ")},
      {"double spaced", replaced(clean, "\n", "\n\n")},
      {"no blank lines", replaced(clean, "\n\n", "\n")},
      {"no header", clean.substr(first_record)},
      {"no last newline", clean.substr(0, clean.size() - 1)},
      {"session",
       "[root@sm ~]# ibnetdiscover\n\x1b[?2004l\ribwarn: [41] mad_rpc: _do_madrpc failed\n"
       "Switch not found\n[1] 4242\n" +
           clean + "\x1b]0;root@sm\a[root@sm ~]# "},
      {"-f", replaced(clean, "DR\n", "DR s=4 w=2 v=4\n")},
      {"-g", replaced(replaced(replaced(clean, "[80]\t", "[80][ext 4]\t"), "sysimgguid=0xa0",
                               "sysimgguid=0xa0\t\t# Chassis 1"),
                      "#\n\n",
                      "#\n\nChassis 1 (guid 0xa0)\n\n# Spine Nodes\n" + chip +
                          "\n\n# Chassis Switches\nNon-Chassis Nodes\n")},
      {"ibdiagnet",
       replaced(replaced(clean, "\n[1]\t", "\n[1](1)\t"), "\n[80]\t", "\n[1/40/2](80)\t")},
      {"twice", clean + clean},
  };
  for (const auto& [name, bytes] : forms) {
    const Dump dump = read_saved(bytes);
    EXPECT_EQ(dump.fabric, full_dump_fabric()) << name;
    EXPECT_THAT(dump.warnings, IsEmpty()) << name;
  }
}

TEST(Dump, EveryTruncationIsCalledIncomplete) {
  for (std::size_t size = kFullDump.find(": generated"); size + 1 < kFullDump.size(); ++size) {
    EXPECT_THAT([&] { parse_dump(kFullDump.substr(0, size), "f"); }, is_refused("incomplete"))
        << size;
  }
  EXPECT_THAT([] { parse_dump(kFullDump.substr(kFullDump.find("[80]")), "f"); },
              is_refused("f:1: incomplete"));
}

TEST(Dump, ACableListedAtOneEndIsKeptWithAWarning) {
  const Dump dump = parse_dump(
      replaced(kFullDump, "[9]\t\"R-00000000000000c0\"[1](c1) \t\t# \"gateway\" lid 9 12xQDR\n",
               ""),
      "f");
  EXPECT_EQ(dump.fabric, full_dump_fabric());
  EXPECT_THAT(dump.warnings, ElementsAre(HasSubstr("f: incomplete")));
}

TEST(Dump, ContradictionsAreRefused) {
  EXPECT_THAT([] { parse_dump(replaced(kFullDump, "\n[6]\t", "\n[5]\t"), "f"); },
              is_refused("f:13: port 5 of 'leaf # \"one\"' (0x00000000000000a1) has two cables"));
  EXPECT_THAT([] { parse_dump(replaced(kFullDump, "\"[80]", "\"[9]"), "f"); },
              is_refused("which leads elsewhere"));
}

TEST(Dump, EmptyAndForeignFilesAreRefusedWithTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {" \n", "f: the file is empty"},
      {"hello\n", "f: not output of ibnetdiscover"},
      {"SwitchName=s1 Nodes=n[1-4]\n", "topology.conf"},
      {"{\"format\":\"railyard-map\"}", "a Railyard map"},
      {"  7  1[  ] ==( 4X 25.78125 Gbps Active/ LinkUp)==> 3 1[  ] \"a\"\n", "iblinkinfo"},
      {"ibnetdiscover: iberror: failed: discover failed\n", "needs root"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT([text = text] { parse_dump(text, "f"); }, is_refused(cause));
  }
}

TEST(Dump, ASpeedFromTheFutureKeepsItsWidth) {
  const Dump dump = parse_dump(replaced(kFullDump, "2xNDR", "2xGDR"), "f");
  EXPECT_EQ(dump.fabric.devices[1].ports[1].rate, (LinkRate{2, Speed::Unknown}));
}

TEST(Dump, EndsThatDisagreeGetTheSlowerRate) {
  const Dump dump = parse_dump(replaced(kFullDump, "lid 3 2xNDR", "lid 3 4xNDR"), "f");
  EXPECT_EQ(dump.fabric, full_dump_fabric());
}

TEST(Dump, SimulatorFilesNeedNoGuids) {
  const Cabling fabric =
      parse_dump("Hca 1 \"n1\"\n[1] \"sw\"[3]\n\nSwitch 8 \"sw\"\n[3] \"n1\"[1]", "f").fabric;
  ASSERT_EQ(fabric.devices.size(), 2);
  EXPECT_EQ(fabric.devices[0].description, "n1");
  EXPECT_NE(fabric.devices[0].guid, fabric.devices[1].guid);
  EXPECT_EQ(fabric.devices[1].ports.at(0).number, 3);
}

TEST(Dump, ReadsThePortsReport) {
  const Dump dump = parse_dump(kPortsDump, "f");
  const LinkRate rate{2, Speed::NDR};
  const Cabling expected{{
      {DeviceKind::Adapter,
       Guid{0xb2},
       {},
       0,
       0,
       "gpu1 HCA-1",
       2,
       {{2, Guid{0xb2}, 3, rate, {}, 1, 80}}},
      {DeviceKind::Switch,
       Guid{0xa1},
       {},
       0,
       0,
       "bob's leaf",
       81,
       {{80, Guid{}, 7, rate, {}, 0, 2}}},
  }};
  EXPECT_EQ(dump.fabric, expected);
  EXPECT_THAT(dump.warnings, IsEmpty());
}

TEST(Dump, ATruncatedPortsReportIsCalledIncomplete) {
  const std::size_t last_line = kPortsDump.rfind("\nSW") + 1;
  for (std::size_t size = last_line; size + 1 < kPortsDump.size(); ++size) {
    std::string said;
    try {
      said = parse_dump(kPortsDump.substr(0, size), "f").warnings.at(0);
    } catch (const InputError& error) {
      said = error.what();
    }
    EXPECT_THAT(said, HasSubstr("incomplete")) << size;
  }
}

TEST(Dump, SubnetsMergeOnTheAdaptersThatTheyShare) {
  const auto subnet = [](const std::string& leaf, const std::string& port) {
    return "# Topology file\nSwitch 8 \"S-00000000000000" + leaf +
           "\"\n[4] \"H-00000000000000b0\"[" + port + "]\nCa 2 \"H-00000000000000b0\"\n[" + port +
           "](b" + port + ") \"S-00000000000000" + leaf + "\"[4]\n";
  };
  const testing::ScratchDir folder;
  const std::string paths[] = {folder.write("a", subnet("a1", "2")),
                               folder.write("b", subnet("a2", "1"))};
  const Cabling fabric = load_dumps(paths).fabric;
  ASSERT_EQ(fabric.devices.size(), 3);
  EXPECT_THAT(fabric.devices[1].ports, ElementsAre(Port{1, Guid{0xb1}, 0, {}, {}, 2, 4},
                                                   Port{2, Guid{0xb2}, 0, {}, {}, 0, 4}));
  EXPECT_THAT(fabric.devices[2].ports, ElementsAre(Port{4, Guid{}, 0, {}, {}, 1, 1}));
  EXPECT_EQ(parse_dump(subnet("a1", "2") + subnet("a2", "1"), "f").fabric, fabric);
}

TEST(Dump, BothFormsOfOneSubnetAreOneFabric) {
  EXPECT_EQ(parse_dump(kFullDump + kPortsDump, "f").fabric, full_dump_fabric());
}

TEST(Dump, PublicDumpsHaveTheirExpectedDevicesAndLinks) {
  PUBLIC_DATA_OR_SKIP(table, "fabrics/EXPECTED.tsv");
  const std::string rows = read_text_file(table);
  for (const std::string_view row : split(rows, "\n")) {
    if (row.starts_with("file\t")) continue;
    SCOPED_TRACE(row);
    const std::vector<std::string_view> cells = split(row, "\t");
    const std::string path = testing::public_data("fabrics/" + std::string(cells.at(0)));
    const Dump dump = load_dumps({&path, 1});
    std::map<DeviceKind, int> devices;
    std::map<std::string, int> ends;
    for (const Device& device : dump.fabric.devices) {
      ++devices[device.kind];
      for (const Port& port : device.ports) ++ends[to_string(port.rate)];
    }
    EXPECT_EQ(devices[DeviceKind::Switch], parse_number<int>(cells.at(1)));
    EXPECT_EQ(devices[DeviceKind::Adapter], parse_number<int>(cells.at(2)));
    EXPECT_EQ(dump.warnings.empty(), cells.at(10) != "fragment");
    // The table counts a line that gives a port a second cable.
    if (row.find("inconsistent") != std::string_view::npos) continue;
    std::map<std::string, int> expected_ends;
    for (const std::string_view entry : split(cells.at(9), ",")) {
      const std::vector<std::string_view> parts = split(entry, ":");
      expected_ends[std::string(parts.at(0))] = 2 * parse_number<int>(parts.at(1)).value_or(0);
    }
    EXPECT_EQ(ends, expected_ends);
  }
}

}  // namespace
}  // namespace railyard
