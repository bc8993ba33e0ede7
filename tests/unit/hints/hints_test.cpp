#include <gmock/gmock.h>

#include <random>

#include "tests/unit/hints/site.h"
#include "topo/base/error.h"
#include "topo/config/config.h"
#include "topo/hints/environment.h"

namespace railyard::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

const Job kWholeJob = {{"n1", 0xf}, {"n2", 0xf}};

Site four_rails(std::vector<Fault> faults = {}, Layout layout = Layout::FatTree) {
  return Site({.layout = layout,
               .groups = 2,
               .nodes_per_group = 4,
               .rails = 4,
               .gpus = 4,
               .faults = std::move(faults)});
}

TEST(Hints, EveryNodeListsTheRailsOfAllTheJobsGpus) {
  Site site = four_rails();
  EXPECT_EQ(site.ports({{"n1", 0b0110}, {"n2", 0b0110}}, "n2"), "mlx5_1:1,mlx5_2:1");
  EXPECT_EQ(site.ports({{"n1", 0b0001}, {"n2", 0b1000}}, "n2"), "mlx5_0:1,mlx5_3:1");
  Variables cpu_only = site.variables({{"n1", 0}, {"n2", 0}}, "n2");
  EXPECT_EQ(cpu_only["RAILYARD_HCAS"], "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1");
  EXPECT_FALSE(cpu_only.contains("CUDA_DEVICE_ORDER"));
}

TEST(Hints, AWholeNodeGetsTheRailsThatNoGpuIsPairedWith) {
  Site site({.groups = 2, .nodes_per_group = 4, .rails = 4, .gpus = 4});
  for (Node& node : site.map.nodes) node.gpu_ports = {RailId{0}, RailId{2}};
  EXPECT_EQ(site.ports({{"n1", 3}}, "n1"), "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1");
}

TEST(Hints, ACrossedNodeUsesThePortThatIsCabledToTheJobsRail) {
  Site site = four_rails({{FaultKind::Swap, "n2", 1}});
  const Job job = {{"n1", 0b0010}, {"n2", 0b0100}};
  EXPECT_EQ(site.ports(job, "n1"), "mlx5_1:1");
  EXPECT_EQ(site.ports(job, "n2"), "mlx5_2:1");
}

TEST(Hints, AGpuOnADeadRailBorrowsItsNeighbors) {
  Site site = four_rails({{FaultKind::Dead, "n2", 2}, {FaultKind::Slow, "n1", 0}});
  EXPECT_EQ(site.nccl(kWholeJob, "n1"), "=mlx5_0:1,mlx5_1:1,mlx5_3:1");
  EXPECT_EQ(site.variables(kWholeJob, "n1", {.gpus = 0b0100})["UCX_NET_DEVICES"], "mlx5_3:1,lo");
  EXPECT_EQ(site.ports({{"n1", 0b0100}, {"n2", 0b0100}}, "n1"), "mlx5_3:1");
  EXPECT_FALSE(site.variables({{"n1", 1}, {"n2", 1}}, "n1").contains("RAILYARD_DROPPED_RAILS"));
  for (RailPort& port : site.map.nodes[1].ports) port.health = Health::Dead;
  EXPECT_EQ(site.ports(kWholeJob, "n1"), "none: no rail works on all of the job's nodes");
}

TEST(Hints, ANodeThatIsStillBootingCostsTheJobNoRail) {
  Site site = four_rails({{FaultKind::Dead, "n1", 2}});
  for (RailPort& port : site.map.nodes[1].ports) port.health = Health::Down;
  for (const char* node : {"n1", "n2"}) {
    EXPECT_EQ(site.ports(kWholeJob, node), "mlx5_0:1,mlx5_1:1,mlx5_3:1");
  }
  for (Hca& hca : site.hcas("n2")) hca.ports[0].state = PortState::Init;
  EXPECT_EQ(site.ports(kWholeJob, "n2"), "none: mlx5_3:1 is not active");
}

TEST(Hints, ATaskWhoseGpusAreUncertainGetsAllOfTheJobsPorts) {
  Site site = four_rails();
  const Job job = {{"n1", 0b0110}};
  EXPECT_EQ(site.variables(job, "n1", {0b0010, 1, 2, false})["UCX_NET_DEVICES"],
            "mlx5_1:1,mlx5_2:1,lo");
  EXPECT_EQ(site.variables(job, "n1", {0b0110, 1, 2, false})["UCX_NET_DEVICES"], "mlx5_2:1,lo");
}

TEST(Hints, IndicesMeanNothingWhereSlurmCountsOtherGpusThanTheMap) {
  const Site site = four_rails();
  Allocation allocation = site.allocate({{"n1", 0b0010}});
  allocation.nodes[0].gpu_count = 5;
  const JobPlan plan = plan_job(site.map, allocation);
  EXPECT_EQ(plan.rails.size(), 4U);
  EXPECT_THAT(plan.nodes[0].gpu_ports, IsEmpty());
  EXPECT_TRUE(plan.has_gpus);
}

TEST(Hints, ListedRocePortsWinOverAMapOfTheStorageNetwork) {
  Site site({.groups = 1, .nodes_per_group = 2, .rails = 1, .gpus = 4});
  site.hcas("n1").push_back({.name = "roce0", .ports = {{.link_layer = LinkLayer::Ethernet}}});
  site.settings = parse_config("LocalRails=roce0", "f").hints;
  EXPECT_EQ(site.ports(kWholeJob, "n1"), "roce0:1");
  site.settings = parse_config("LocalRails=n1/roce0", "f").hints;
  EXPECT_EQ(site.ports(kWholeJob, "n1"), "mlx5_0:1") << "n2 has only that network";
  site.settings = {};
  for (Node& node : site.map.nodes) node.gpu_ports.assign(4, std::nullopt);
  EXPECT_EQ(site.ports(kWholeJob, "n1"), "none: the node is not in the map");
}

TEST(Hints, AJobThatGoesByItsListedPortsKeepsItsSpares) {
  Site site({.groups = 1, .nodes_per_group = 2, .rails = 1, .gpus = 4});
  site.hcas("n1").push_back({.name = "roce0", .ports = {{.link_layer = LinkLayer::Ethernet}}});
  Allocation allocation = site.allocate(kWholeJob);
  allocation.spares = 1;
  const std::string plan = encode_plan(plan_job(site.map, allocation));
  EXPECT_THAT(task_hints({"n1", site.hcas("n1"), plan}, parse_config("LocalRails=roce0", "f").hints)
                  .variables,
              ::testing::IsSupersetOf(
                  {Variable{"RAILYARD_HCAS", "roce0:1"}, Variable{"RAILYARD_SPARE_NODES", "n2"}}));
}

TEST(Hints, ANodeOutsideTheJobMayAloneHaveLocalRails) {
  Site site = four_rails();
  site.settings = parse_config("LocalRails=n3/mlx5_1", "f").hints;
  EXPECT_EQ(site.ports(kWholeJob, "n3"), "mlx5_1:1");
}

TEST(Hints, RailsThatAreNotJoinedAreNeverCrossed) {
  Site site = four_rails({}, Layout::RailOnly);
  Variables variables = site.variables(kWholeJob, "n1", {.gpus = 0b0100});
  EXPECT_EQ(variables["NCCL_CROSS_NIC"], "0");
  EXPECT_EQ(variables["UCX_NET_DEVICES"], "mlx5_2:1,mlx5_0:1,mlx5_1:1,mlx5_3:1,lo");
  EXPECT_EQ(site.variables({{"n1", 6}, {"n2", 6}}, "n1", {.gpus = 4})["UCX_NET_DEVICES"],
            "mlx5_2:1,mlx5_1:1,lo");
  EXPECT_EQ(site.nccl({{"n1", 6}, {"n2", 6}}, "n1"), "unset") << "both nodes choose alike";
  EXPECT_EQ(site.nccl({{"n1", 0b0011}, {"n2", 0b0110}}, "n1"), "=mlx5_1:1");
  EXPECT_EQ(site.nccl({{"n1", 0b0010}, {"n2", 0b1000}}, "n2"), "=mlx5_1:1");
}

TEST(Hints, NcclDecidesAboutCrossingWhereRailsAreJoined) {
  EXPECT_FALSE(
      four_rails({}, Layout::SharedLeaf).variables(kWholeJob, "n1").contains("NCCL_CROSS_NIC"));
  EXPECT_FALSE(four_rails().variables(kWholeJob, "n1").contains("NCCL_CROSS_NIC"));
}

TEST(Hints, OnlyUnboundTasksThatMatchTheGpusTakeOneEach) {
  Site site = four_rails();
  const auto ucx = [&](Task task) {
    return site.variables(kWholeJob, "n1", task)["UCX_NET_DEVICES"];
  };
  EXPECT_EQ(ucx({0xf, 3, 4}), "mlx5_3:1,lo");
  EXPECT_EQ(ucx({0b1100, 1, 2}), "mlx5_2:1,mlx5_3:1,lo");
  EXPECT_EQ(ucx({0xf, 0, 1}), "") << "it may use every port";
}

TEST(Hints, AMapWithoutInventoriesFindsHcasByTheirDescriptions) {
  Site site(
      {.groups = 2, .nodes_per_group = 4, .rails = 2, .descriptions = Descriptions::Numbered});
  site.map = infer_map(site.generated.fabric);
  site.rename("n1", {"ibp9s0", "ibp7s0"});
  site.hcas("n1")[0].description = "n1 HCA-1";
  site.hcas("n1")[1].description = "n1 HCA-2";
  EXPECT_EQ(site.ports(kWholeJob, "n1"), "ibp9s0:1,ibp7s0:1");
}

TEST(Hints, AStaleMapGivesNoList) {
  Site site = four_rails();
  for (const char* node : {"n1", "n2"}) {
    for (Hca& hca : site.hcas(node)) hca.description.clear();
  }
  site.rename("n1", {"mlx5_1", "mlx5_0"});
  EXPECT_THAT(site.ports(kWholeJob, "n1"), HasSubstr("none: the node's HCAs are not"));
  site.hcas("n2").pop_back();
  EXPECT_THAT(site.ports(kWholeJob, "n2"), HasSubstr("none: the node's HCAs are not"));
  EXPECT_EQ(site.ports(kWholeJob, "n3"), "none: the node is not one of the job's");
}

TEST(Hints, ANodeOutsideTheMapLeavesEveryNodeWithoutLists) {
  Site site = four_rails();
  site.map.nodes[1].name = "other";
  EXPECT_EQ(site.ports(kWholeJob, "n2"), "none: the node is not in the map");
  EXPECT_EQ(site.variables(kWholeJob, "n2")["RAILYARD_NODE_RANK"], "1");
  site.settings = parse_config("LocalRails=mlx5_3,mlx5_3,mlx5_0,mlx5_0", "f").hints;
  for (const char* node : {"n1", "n2"}) {
    EXPECT_EQ(site.ports(kWholeJob, node), "none: the job's node n2 is not in the map");
    EXPECT_FALSE(site.variables(kWholeJob, node).contains("UCX_NET_DEVICES"));
  }
}

TEST(Hints, LocalRailsServeAJobWhoseNodesAllHaveThem) {
  Site site = four_rails();
  site.map.nodes[0].name = "one";
  site.map.nodes[1].name = "other";
  site.settings = parse_config("LocalRails=mlx5_3,mlx5_3,mlx5_0,mlx5_0", "f").hints;
  Variables variables = site.variables(kWholeJob, "n2", {.gpus = 0b0100});
  EXPECT_EQ(variables["RAILYARD_NODE_RANK"], "1");
  EXPECT_EQ(variables["NCCL_IB_HCA"], "=mlx5_3:1,mlx5_0:1");
  EXPECT_EQ(variables["UCX_NET_DEVICES"], "mlx5_0:1,lo");
  EXPECT_FALSE(variables.contains("RAILYARD_RAILS"));
  EXPECT_EQ(site.ports({{"n3", 0xf}}, "n3"), "mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1");
  site.settings = parse_config("LocalRails=n2/mlx5_3,mlx5_3,mlx5_0,mlx5_0", "f").hints;
  EXPECT_EQ(site.ports(kWholeJob, "n2"), "none: the job's node n1 is not in the map");
}

TEST(Hints, ASiteAddsReplacesAndWithholdsVariables) {
  Site site = four_rails();
  site.settings = parse_config(
                      "HintVariable=A=b=c\nHintVariable=UCX_NET_DEVICES=\n"
                      "HintVariable=CUDA_DEVICE_ORDER=FASTEST_FIRST",
                      "f")
                      .hints;
  Variables variables = site.variables(kWholeJob, "n1", {.gpus = 1});
  EXPECT_EQ(variables["A"], "b=c");
  EXPECT_EQ(variables["CUDA_DEVICE_ORDER"], "FASTEST_FIRST");
  EXPECT_FALSE(variables.contains("UCX_NET_DEVICES"));
  for (const char* line : {"HintVariable=A", "HintVariable=1A=b", "HintVariable=SLURM_X=1",
                           "NodeRoot=x", "LocalRails=auto"}) {
    EXPECT_THROW(parse_config(line, "f"), InputError) << line;
  }
}

TEST(JobPlan, SurvivesItsTextAndStaysSmall) {
  Site site(
      {.pods = 2, .groups = 4, .nodes_per_group = 32, .faults = {{FaultKind::Dead, "n9", 3}}});
  Job job = {{"elsewhere", 1}};
  for (const Node& node : site.map.nodes)
    job.emplace_back(node.name, job.size() == 5 ? 0x30 : 0xff);
  site.map.nodes[7].ports[0].hca_port = 2;
  const JobPlan plan = plan_job(site.map, site.allocate(job));
  const std::string text = encode_plan(plan);
  EXPECT_EQ(decode_plan(text), plan);
  EXPECT_EQ(decode_plan("later=field;" + text), plan);
  EXPECT_LT(text.size(), 500 + 4 * job.size());
  EXPECT_THAT(job_environment(site.map, site.allocate(job)),
              ElementsAre("SLURM_RAILYARD_PLAN_7=" + text));
  EXPECT_THAT([] { decode_plan("version=2"); },
              ::testing::ThrowsMessage<InputError>(HasSubstr("newer")));
}

TEST(JobPlan, NoDamageGivesAWrongOrEmptyList) {
  Site site({.groups = 2, .nodes_per_group = 4, .rails = 2, .gpus = 4, .storage_hcas = 2});
  const std::string sound = encode_plan(plan_job(site.map, site.allocate(kWholeJob)));
  constexpr std::string_view kBytes = "0123456789~|@*,;:=[]-$ \n/";
  std::mt19937 random(1);
  for (int round = 0; round < 3000; ++round) {
    std::string text = sound;
    const std::size_t at = random() % text.size();
    const std::size_t removed = random() % 3;
    text.replace(at, removed, random() % 2, kBytes[random() % kBytes.size()]);
    for (const Variable& variable : task_hints({"n1", site.hcas("n1"), text}, {}).variables) {
      ASSERT_EQ(variable.value.find_first_of("$; \n/"), std::string::npos) << text;
      if (variable.name != "NCCL_IB_HCA") continue;
      ASSERT_EQ(variable.value, "=mlx5_0:1,mlx5_1:1") << text;
    }
  }
}

/// The changes that `hints` make to an environment of `variables`.
EnvironmentChanges merged_into(const std::vector<Variable>& variables,
                               const std::vector<Variable>& hints) {
  std::vector<std::string> entries;
  entries.reserve(variables.size());
  std::vector<const char*> pointers(variables.size() + 1);
  for (std::size_t i = 0; i < variables.size(); ++i) {
    pointers[i] = entries.emplace_back(variables[i].name + "=" + variables[i].value).c_str();
  }
  return merge_hints(Environment(pointers.data()), hints);
}

TEST(Environment, OurValuesAreReplacedOrRemovedAndAUsersAreKept) {
  std::vector<Variable> inherited = merged_into({}, {{"A", "1"}, {"B", "1"}, {"C", "1"}}).set;
  inherited[1].value = "the user's";
  const EnvironmentChanges changes = merged_into(inherited, {{"A", "2"}, {"B", "2"}});
  EXPECT_EQ(changes.set.front(), (Variable{"A", "2"}));
  EXPECT_THAT(changes.kept, ElementsAre("B"));
  EXPECT_THAT(changes.unset, ElementsAre("C"));
  EXPECT_THAT(merged_into(inherited, {}).unset, ElementsAre("A", "C", kMarkerVariable));
  EXPECT_THAT(merged_into({{"A", ""}}, {{"A", "1"}}).set, IsEmpty());
}

TEST(Environment, AValueThatExportCutsShortIsStillOurs) {
  const std::string marker = merged_into({}, {{"A", "=a:1,b:1"}, {"B", "a:1,lo"}}).set.back().value;
  const std::string entry = std::string(kMarkerVariable) + "=" + marker;
  const std::array<const char*, 4> script = {"A==a:1,b:1", "B=a:1,lo", entry.c_str(), nullptr};
  for (const char* exports : {"ALL,A==a:1,b:1,B=a:1", "B=a:1,A=\"=a:1,b:1\""}) {
    const Variable passed_on{std::string(kMarkerVariable),
                             marker_for_exports(Environment(script.data()), exports)};
    const EnvironmentChanges changes =
        merged_into({{"A", "=a:1"}, {"B", "a:1"}, passed_on}, {{"B", "c:1"}});
    EXPECT_THAT(changes.unset, ::testing::Contains("A")) << exports;
    EXPECT_THAT(changes.kept, ElementsAre("B")) << "the user named that one port";
  }
}

TEST(Environment, AJobWideValueStaysSinceTheUserMayHaveSetItToo) {
  const std::vector<Variable> hints = {{"CUDA_DEVICE_ORDER", "PCI_BUS_ID"},
                                       {"NCCL_CROSS_NIC", "0"}};
  const std::vector<Variable> inherited = merged_into({}, hints).set;
  EXPECT_EQ(inherited, hints);
  EXPECT_THAT(merged_into(inherited, {}).unset, IsEmpty());
  EXPECT_THAT(merged_into(inherited, {{"NCCL_CROSS_NIC", "1"}}).kept,
              ElementsAre("NCCL_CROSS_NIC"));
}

}  // namespace
}  // namespace railyard::testing
