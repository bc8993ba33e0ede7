// The parts of railyard-probe that need no device.
#include <arpa/inet.h>
#include <gmock/gmock.h>
#include <sys/stat.h>

#include <csignal>

#include "daemon/probe/endpoint.h"
#include "daemon/probe/probe.h"
#include "tests/support/files.h"
#include "topo/base/error.h"
#include "topo/base/file.h"
#include "topo/store/probe_records.h"

namespace railyard {
namespace {

using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using Names = std::vector<std::string>;

VerbsPort port_on(const std::string& hca, const std::string& network = "fe80::/64",
                  ibv_port_state state = IBV_PORT_ACTIVE) {
  VerbsPort port{.hca = hca, .context = std::make_shared<ibv_context>(), .network = network};
  port.attributes.state = state;
  port.attributes.link_layer =
      network.starts_with("fe80") ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET;
  return port;
}

Names names_of(const std::vector<VerbsPort>& chosen) {
  Names names;
  for (const VerbsPort& one : chosen) names.push_back(one.hca);
  return names;
}

std::vector<ProbePort> roster_of(const std::vector<std::vector<VerbsPort>>& nodes,
                                 bool local = false) {
  std::vector<std::vector<ProbePort>> introductions;
  introductions.reserve(nodes.size());
  for (const auto& ports : nodes) {
    const std::string name = "n" + std::to_string(introductions.size() + 1);
    introductions.push_back(introduction(name, "", choose_ports(ports, {}, "")));
  }
  return make_roster(introductions, local);
}

Names rails_of(const std::vector<ProbePort>& roster) {
  Names rails;
  for (const ProbePort& entry : roster) rails.push_back(entry.report.rail);
  return rails;
}

TEST(Addressing, UsesTheLidInsideASubnetAndTheGidElsewhere) {
  EndpointAddress sent{.lid = 77, .mtu = IBV_MTU_4096, .landing = 1ULL << 46};
  sent.gid.raw[15] = 9;
  EndpointAddress partner;
  read_stored_json({}, to_stored_json({}, sent), "x", partner);
  EXPECT_EQ(partner.landing, 1ULL << 46);

  VerbsPort port = port_on("mlx5_0");
  EXPECT_EQ(path_to(port, partner).dlid, 77);
  EXPECT_FALSE(path_to(port, partner).is_global);
  port.attributes.flags = IBV_QPF_GRH_REQUIRED;
  EXPECT_TRUE(path_to(port, partner).is_global);

  port = port_on("mlx5_0", "10.0.0.0/24");
  port.gid_index = 3;
  const ibv_ah_attr roce = path_to(port, partner);
  EXPECT_EQ(std::tuple(roce.is_global, roce.dlid, roce.grh.sgid_index, roce.grh.dgid.raw[15]),
            std::tuple(1, 0, 3, 9));
}

PathSettings settings_of(const std::map<std::string, std::string>& variables) {
  LibrarySettings nccl;
  for (const auto& [name, value] : variables) nccl["NCCL_" + name] = {value};
  return path_settings(nccl);
}

TEST(Addressing, TakesNcclsServiceLevelEverywhereAndItsTrafficClassOnRoce) {
  VerbsPort port = port_on("mlx5_0");
  port.attributes.flags = IBV_QPF_GRH_REQUIRED;
  port.path = settings_of({{"IB_SL", "3"}, {"IB_TC", "106 # lossless"}, {"IB_PKEY", "0x2"}});
  EXPECT_EQ(port.path.pkey_index, 2);
  EXPECT_EQ(std::pair(+path_to(port, {}).sl, +path_to(port, {}).grh.traffic_class),
            std::pair(3, 0));
  port.attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
  EXPECT_EQ(path_to(port, {}).grh.traffic_class, 106);
  EXPECT_EQ(settings_of({{"IB_TC", "-1"}}).traffic_class, 0);
  EXPECT_THROW(settings_of({{"IB_TC", "lossless"}}), InputError);
}

// The fifth and sixth bytes are the floating LID, and the next two are the subnet.
ibv_gid gid_of(const char* address) {
  ibv_gid gid{};
  inet_pton(AF_INET6, address, gid.raw);
  return gid;
}

TEST(Addressing, CrossesARouterByThePartnersFloatingLid) {
  VerbsPort port = port_on("mlx5_0");
  port.gid = gid_of("fec0:0:1234:1::5");
  port.gid_index = 1;
  const auto path = [&port](const char* partner) {
    const ibv_ah_attr to = path_to(port, {.lid = 77, .gid = gid_of(partner)});
    char gid[INET6_ADDRSTRLEN] = {};
    inet_ntop(AF_INET6, to.grh.dgid.raw, gid, sizeof gid);
    return std::tuple(+to.dlid, +to.is_global, std::string(gid), +to.grh.sgid_index,
                      +to.grh.hop_limit);
  };
  EXPECT_EQ(path("fec0:0:4567:2::9"), std::tuple(0x4567, 1, "fec0:0:4567:2::9", 1, 255));
  EXPECT_EQ(path("fec0:0:0:2::9"), std::tuple(77, 1, "fec0:0:0:2::9", 1, 255));
  // Another leaf of the same subnet has another floating LID.
  EXPECT_EQ(path("fec0:0:1235:1::9"), std::tuple(77, 0, "::", 0, 0));
}

TEST(Addressing, MissesAFloatingLidOnlyBeyondAnInfinibandRouter) {
  VerbsPort port = port_on("mlx5_0");
  port.gid = gid_of("fec0:0:1234:1::5");
  EXPECT_FALSE(lacks_floating_lid(port, {.gid = gid_of("fec0:0:0:2::9")}));
  port.gid = gid_of("fec0:0:0:1::5");
  EXPECT_TRUE(lacks_floating_lid(port, {.gid = gid_of("fec0:0:4567:2::9")}));
  EXPECT_FALSE(lacks_floating_lid(port, {.gid = gid_of("fec0:0:4567:1::9")}));
  port.attributes.link_layer = IBV_LINK_LAYER_ETHERNET;
  EXPECT_FALSE(lacks_floating_lid(port, {.gid = gid_of("fd00:0:0:2::9")}));
}

TEST(Addressing, TakesAnInfinibandPortsSecondGidOnlyIfItHasAFloatingLid) {
  std::vector<ibv_gid_entry> table{{.gid = gid_of("fec0:0:0:1::5"), .gid_index = 0},
                                   {.gid = gid_of("fec0:0:1234:1::5"), .gid_index = 1},
                                   {.gid = gid_of("fec0:0:77:1::5"), .gid_index = 3}};
  const auto index = [&table](const std::map<std::string, std::string>& variables) {
    const auto chosen = routable_gid(table, settings_of(variables));
    return chosen ? static_cast<int>(chosen->gid_index) : -1;
  };
  EXPECT_EQ(index({}), 1);
  EXPECT_EQ(index({{"IB_GID_INDEX", "3"}}), 1);
  EXPECT_EQ(index({{"IB_ROUTABLE_FLID_GID_INDEX", "3"}}), 3);
  EXPECT_EQ(index({{"IB_ROUTABLE_FLID_GID_INDEX", "2"}}), -1);
  table[1].gid = gid_of("fec0:0:0:1::6");
  EXPECT_EQ(index({}), -1);
}

TEST(Addressing, ChoosesTheGidThatNcclsSettingsName) {
  // As mlx5 lists them: each address for version 1, then for version 2.
  std::vector<ibv_gid_entry> table;
  for (const char* address : {"fe80::1", "fd00::1", "::ffff:10.0.0.1", "::ffff:10.9.0.1"}) {
    for (const auto type : {IBV_GID_TYPE_ROCE_V1, IBV_GID_TYPE_ROCE_V2}) {
      table.push_back({.gid_index = static_cast<std::uint32_t>(table.size()), .gid_type = type});
      inet_pton(AF_INET6, address, table.back().gid.raw);
    }
  }
  const auto index = [&table](const std::map<std::string, std::string>& variables) {
    const auto chosen = choose_gid(table, settings_of(variables));
    return chosen ? static_cast<int>(chosen->gid_index) : -1;
  };
  EXPECT_EQ(index({}), 5);
  EXPECT_EQ(index({{"IB_GID_INDEX", "-1"}}), 5);
  EXPECT_EQ(index({{"IB_GID_INDEX", "1"}, {"IB_ADDR_FAMILY", "AF_INET"}}), 1);
  EXPECT_EQ(index({{"IB_ROCE_VERSION_NUM", "1"}}), 4);
  EXPECT_EQ(index({{"IB_ADDR_FAMILY", "AF_INET6"}}), 3);
  EXPECT_EQ(index({{"IB_ADDR_RANGE", "10.8.0.0/15"}}), 7);
  EXPECT_EQ(index({{"IB_ADDR_RANGE", "10.8.0.0/16"}}), -1);
  EXPECT_EQ(index({{"IB_ADDR_RANGE", "fd00::/8"}}), 5);
  EXPECT_EQ(index({{"IB_ADDR_RANGE", "fd00::/8"}, {"IB_ADDR_FAMILY", "AF_INET6"}}), 3);
}

TEST(Traffic, ASoundBondKeepsItsRateHoweverItIsSharedAndASickMemberSetsIt) {
  const auto bond = [](std::size_t on_first, std::size_t first_writes, std::size_t second_writes) {
    WriteCounts writes{};
    for (std::size_t pair = 0; pair < kQueuePairs; ++pair) {
      writes[pair] =
          pair < on_first ? first_writes / on_first : second_writes / (kQueuePairs - on_first);
    }
    return rate_of(writes, 1);
  };
  // Each member carries 360,360 writes of 64 KiB in the second.
  for (std::size_t on_first = 1; on_first < kQueuePairs; ++on_first) {
    EXPECT_NEAR(bond(on_first, 360'360, 360'360).gbps, 377.9, 0.1) << on_first;
  }
  const Measurement sick = bond(8, 360'360, 36'036);
  EXPECT_NEAR(sick.gbps, 4 * 18.9, 0.1);
  EXPECT_TRUE(sick.uneven);
}

TEST(PortChoice, APortGetsItsNearestGpuWhereNcclWouldUseGpuDirect) {
  using enum PciDistance;
  const Inventory inventory{
      .gpus = {{"g0", {PXB, PXB, NODE}}, {"g1", {PXB, PXB, NODE}}, {"g2", {SYS, SYS, PIX}}},
      .hcas = {{"a", "0a"}, {"b", "0b"}, {"c", "0c"}}};
  const auto gpus_of = [&](const char* level, const char* pairs, bool coherent = false) {
    std::vector chosen =
        choose_ports(std::vector{port_on("a"), port_on("b"), port_on("c")}, {}, "");
    for (VerbsPort& one : chosen) one.path = settings_of({{"NET_GDR_LEVEL", level}});
    const std::vector<CudaDevice> gpus = {{0, "g0", coherent}, {1, "g1", coherent}};
    choose_gpus(chosen, gpus, inventory, pairs);
    std::string names;
    for (const VerbsPort& one : chosen) names += one.gpu ? one.gpu->bus_id : "-";
    return names;
  };
  EXPECT_EQ(gpus_of("", ""), "g0g1-");
  EXPECT_EQ(gpus_of("", "0=b:1,1=a:1"), "g1g0-");
  EXPECT_EQ(gpus_of("PHB", ""), "g0g1g0");
  EXPECT_EQ(gpus_of("", "", true), "g0g1g0");
  EXPECT_EQ(gpus_of("2", "", true), "g0g1-");
  EXPECT_EQ(gpus_of("PIX", ""), "---");
}

TEST(ProbeRoster, ASecondRunWithHostMemoryClearsThePartnerOfABadGpuPath) {
  VerbsPort direct = port_on("a");
  direct.gpu = CudaDevice{0, "0000:1a:00.0"};
  direct.memory = Memory::DmaBuf;
  VerbsPort plain = port_on("a");
  plain.memory = Memory::Host;
  plain.why_no_gpu = "libcuda.so.1 cannot be loaded";
  const Measurement silent{.port = 0, .partner = 1, .delivery = Delivery::Dead};
  const Measurement carried{.port = 0, .partner = 1, .delivery = Delivery::Carried, .gbps = 390};
  const ProbeReport report =
      judge_ports(roster_of({{direct}, {plain}}), {}, {&silent, 1}, {&carried, 1});
  EXPECT_TRUE(report.ports.at(0).gpu_path);
  EXPECT_EQ(parse_probe_report(probe_report_json(report), "x"), report);
  EXPECT_EQ(probe_summary(report),
            "n1 a is inconclusive: nothing arrives with GPU memory only, so the cable is sound; "
            "check ACS, the IOMMU and the PCIe links between it and GPU 0000:1a:00.0, and the same "
            "at its partners\n"
            "n2 a: tested with host memory, since libcuda.so.1 cannot be loaded\n"
            "n1 a: tested with GPU memory, by dma-buf\n"
            "ports: 1 ok, 1 inconclusive\n");
}

TEST(PortChoice, WithoutAPlanFollowsNccl) {
  const std::vector present = {port_on("mlx5_1"), port_on("mlx5_2", "10.0.0.0/24"),
                               port_on("mlx5_10")};
  const std::pair<const char*, Names> cases[] = {
      {"", {"mlx5_1", "mlx5_10"}}, {"mlx5_1", {"mlx5_1", "mlx5_10"}}, {"=mlx5_1:1", {"mlx5_1"}},
      {"^=mlx5_1", {"mlx5_10"}},   {"^mlx5_1", {"mlx5_2"}},           {"=mlx5_1:2", {}}};
  for (const auto& [filter, names] : cases) {
    EXPECT_EQ(names_of(choose_ports(present, {}, filter)), names) << filter;
  }
}

TEST(PortChoice, AGuidOutranksANameAndAMissingDeviceIsKept) {
  std::vector present = {port_on("mlx5_0"), port_on("mlx5_1")};
  present[1].guid = Guid{0xab};
  const ProbeOptions options{.ports = {"n1,rail0,mlx5_0:1,0xab", "n1,rail1,gone", "n2,rail0,x"}};
  const auto chosen = choose_ports(present, port_wishes(options, "n1"), "");
  ASSERT_THAT(names_of(chosen), ElementsAre("mlx5_1", "gone"));
  EXPECT_THAT(chosen[1].obstacle, HasSubstr("no such verbs device"));
}

TEST(ProbeRoster, MatchesRailsByNetworkElseByPosition) {
  const auto a = port_on("a", "10.0.0.0/24");
  const auto b = port_on("b", "10.1.0.0/24");
  EXPECT_THAT(rails_of(roster_of({{a, b}, {b, a}})),
              ElementsAre("10.0.0.0/24", "10.1.0.0/24", "10.1.0.0/24", "10.0.0.0/24"));
  EXPECT_THAT(rails_of(roster_of({{a}, {b}})), Each("port0"));
  const std::vector one_subnet = {port_on("a"), port_on("b")};
  EXPECT_THAT(rails_of(roster_of({one_subnet, one_subnet})),
              ElementsAre("port0", "port1", "port0", "port1"));
}

TEST(ProbeRoster, AnUnnamedPortThatIsDownOnEveryNodeIsNotInUse) {
  const auto up = port_on("a");
  const auto down = port_on("b", "fe80::/64", IBV_PORT_DOWN);
  EXPECT_THAT(rails_of(roster_of({{up, down}, {up, down}})), ElementsAre("port0", "port0"));
  EXPECT_THAT(bad_nodes(judge_ports(roster_of({{up, up}, {up, down}}), {}, {})), ElementsAre("n2"));
}

TEST(ProbeRoster, ANodeThatDoesNotKnowTheJobsRailsIsNotTested) {
  const std::vector ports = {port_on("a")};
  const auto planned = choose_ports(ports, port_wishes({.ports = {"n1,rail0,a"}}, "n1"), "");
  const std::vector nodes = {introduction("n1", "g1", planned),
                             introduction("n2", "g1", choose_ports(ports, {}, ""))};
  const ProbeReport report = judge_ports(make_roster(nodes, false), {}, {});
  EXPECT_EQ(report.ports.at(1).doubt, Doubt::NotTested);
  EXPECT_THAT(report.ports.at(1).note, HasSubstr("does not know which rail"));
  EXPECT_FALSE(passed(report));
  EXPECT_THAT(suspect_nodes(report), ElementsAre());
}

TEST(ProbeRoster, OnlyTheFirstTaskOfANodeTakesPart) {
  const std::vector ports = {port_on("a")};
  const std::vector node = introduction("n1", "g1", choose_ports(ports, {}, ""));
  EXPECT_EQ(make_roster({node, node}, false).size(), 1U);
}

TEST(ProbeRoster, SilenceBetweenALocalNodesSeparateNetworksIsNoFault) {
  const auto roster = roster_of({{port_on("a", "10.0.0.0/24"), port_on("b", "10.1.0.0/24")}}, true);
  const Measurement silent{.port = 0, .partner = 1, .delivery = Delivery::Dead};
  EXPECT_TRUE(passed(judge_ports(roster, {}, {&silent, 1})));
}

ProbeReport sample_report() {
  return {
      .ports = {{"n1", "mlx5_0", 1, "rail0", "g1", Verdict::Ok, Doubt::None, 391.2, 1.5, 400},
                {"n1", "mlx5_1", 1, "rail1", "g1", Verdict::Ok, Doubt::None, 388, 1.5, 400},
                {"n2", "ib\033", 2, "rail1", "g2", Verdict::Slow, Doubt::None, 97.5, 2, 400, "low"},
                {.node = "n3", .doubt = Doubt::NotTested, .note = "no device"}},
      .uplinks = {{"rail0", {"g1", "g2"}, Verdict::Dead}},
      .rounds = 4};
}

TEST(ProbeTable, ShowsNodesByRailsThenWhatIsWrong) {
  EXPECT_EQ(probe_table(sample_report()),
            "NODE  rail0        rail1\n"
            "n1    ok 391 Gb/s  ok 388 Gb/s\n"
            "n2    -            slow 97.5 Gb/s\n"
            "n3    -            -\n"
            "\n"
            "n2 ib?:2 is slow: low (97.5 Gb/s)\n"
            "n3 is inconclusive: no device\n"
            "rail0: the uplinks between g1 and g2 are dead; the ports at both ends are sound\n"
            "ports: 2 ok, 1 slow, 1 inconclusive\n");
}

TEST(ProbeJson, ReadsWhatItWritesAndRefusesTheRest) {
  EXPECT_EQ(parse_probe_report(probe_report_json(sample_report()), "x"), sample_report());
  for (const char* text : {"", "[]", R"({"version": 2, "ports": []})", R"({"version": 1})",
                           R"({"version": 1, "ports": [7]})"}) {
    EXPECT_THROW(parse_probe_report(text, "x"), InputError) << text;
  }
}

TEST(Requeue, NamesThisJobAloneAndOutlivesTheSignalThatEndsIt) {
  const testing::ScratchDir folder;
  const std::string calls = folder.path() + "/calls";
  const std::string script = "#!/bin/sh\nkill -TERM $$\necho \"$*\" >>" + calls + "\n";
  chmod(folder.write("scontrol", script).c_str(), 0755);
  const std::string path = variable("PATH");
  setenv("PATH", (folder.path() + ":" + path).c_str(), 1);
  setenv("SLURM_ARRAY_JOB_ID", "12", 1);
  setenv("SLURM_ARRAY_TASK_ID", "3", 1);
  // The element that has the array's own id, then a job that it submitted.
  for (const char* id : {"12", "20"}) {
    setenv("SLURM_JOB_ID", id, 1);
    requeue_away({}, Names{"n2"});
  }
  for (const char* name : {"SLURM_JOB_ID", "SLURM_ARRAY_JOB_ID", "SLURM_ARRAY_TASK_ID"}) {
    unsetenv(name);
  }
  setenv("PATH", path.c_str(), 1);
  std::signal(SIGTERM, SIG_DFL);
  EXPECT_EQ(read_text_file(calls),
            "requeue 12_3\nupdate JobId=12_3 ExcNodeList=n2\n"
            "requeue 20\nupdate JobId=20 ExcNodeList=n2\n");
}

TEST(Requeue, NeverLeavesAJobWithNowhereToRun) {
  const auto obstacle = [](const char* field, const char* value, const SlurmNode& spare) {
    SlurmJob job{.nodes = {{"n1"}, {"n2"}}};
    job.fields.add(field, value);
    const std::vector<SlurmNode> nodes = {{.name = "n1", .schedulable = true, .gpus = 8},
                                          {.name = "n2", .schedulable = true, .gpus = 8},
                                          spare};
    return requeue_obstacle(job, Names{"n2"}, nodes);
  };
  const SlurmNode spare{.name = "n3", .schedulable = true, .gpus = 8};
  SlurmNode other_kind = spare;
  other_kind.fields.add("AvailableFeatures", "a100");
  EXPECT_EQ(obstacle("ReqNodeList", "n1", spare), "");
  EXPECT_EQ(obstacle("Requeue", "1", other_kind), "");
  EXPECT_THAT(obstacle("Requeue", "0", spare), HasSubstr("may not be requeued"));
  EXPECT_THAT(obstacle("ReqNodeList", "n[1-2]", spare), HasSubstr("asked for n2"));
  EXPECT_THAT((Names{obstacle("ExcNodeList", "n3", spare), obstacle("Features", "h100", other_kind),
                     obstacle("Requeue", "1", {.name = "n3", .gpus = 8}),
                     obstacle("Requeue", "1", {.name = "n3", .schedulable = true, .gpus = 4})}),
              Each(HasSubstr("no other node could take the place of n2")));
}

}  // namespace
}  // namespace railyard
