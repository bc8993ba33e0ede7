// When a library gets a list. tests/nccl checks these rules against real NCCL.
#include <gmock/gmock.h>

#include "tests/unit/hints/site.h"

namespace railyard::testing {
namespace {

using ::testing::Contains;
using ::testing::Each;
using ::testing::Key;
using ::testing::Not;
using ::testing::StartsWith;

const Job kPair = {{"n1", 0xf}, {"n2", 0xf}};
const std::string kFourRails = "=mlx5_0:1,mlx5_1:1,mlx5_2:1,mlx5_3:1";

/// Each rail shares a switch with its GPU. A storage HCA is mlx5_4, and shares none.
Site paired_site(std::uint32_t storage, std::vector<Fault> faults = {},
                 Layout layout = Layout::FatTree) {
  Site site({.layout = layout,
             .groups = 2,
             .nodes_per_group = 8,
             .rails = 4,
             .gpus = 4,
             .storage_hcas = storage,
             .faults = std::move(faults)});
  site.pcie.hca_switches = {{"mlx5_0", "a"}, {"mlx5_1", "b"}, {"mlx5_2", "c"}, {"mlx5_3", "d"}};
  site.pcie.gpu_switches = {{"gpu0", "a"}, {"gpu1", "b"}, {"gpu2", "c"}, {"gpu3", "d"}};
  site.pcie.gpu_gbps = 384;
  return site;
}

TEST(DeviceLists, AnOrdinaryNodeNeedsNone) {
  Site site = paired_site(0);
  Variables variables = site.variables(kPair, "n1");
  EXPECT_EQ(variables["RAILYARD_GPU_HCAS"], "0=mlx5_0:1,1=mlx5_1:1,2=mlx5_2:1,3=mlx5_3:1");
  variables.erase("CUDA_DEVICE_ORDER");
  EXPECT_THAT(variables, Each(Key(StartsWith("RAILYARD_"))));
  EXPECT_EQ(site.nccl({{"n1", 0b0101}, {"n2", 0b0101}}, "n1"), "unset");
}

TEST(DeviceLists, NcclIsKeptOffStorageOnlyIfItMayGoThere) {
  Site site = paired_site(1);
  EXPECT_EQ(site.nccl(kPair, "n1"), kFourRails) << "it is as fast as the rails";
  site.hcas("n1")[4].ports[0].gbps = 25;
  EXPECT_EQ(site.nccl(kPair, "n1"), "unset");
  EXPECT_EQ(site.variables(kPair, "n1")["UCX_NET_DEVICES"], kFourRails.substr(1) + ",lo");
  site.pcie.hca_switches["mlx5_4"] = "a";
  EXPECT_EQ(site.nccl(kPair, "n1"), kFourRails) << "it is beside a GPU";
  EXPECT_EQ(site.variables(kPair, "n1")["NVSHMEM_HCA_LIST"], kFourRails.substr(1));
  EXPECT_EQ(site.nccl({{"n1", 1}, {"n2", 1}}, "n1"), kFourRails) << "the far rails stay";
  site.pcie = {};
  EXPECT_EQ(site.nccl(kPair, "n1"), kFourRails) << "nothing says where it is";
  site.hcas("n1")[4].ports[0].state = PortState::Down;
  EXPECT_EQ(site.nccl(kPair, "n1"), "unset");
}

TEST(DeviceLists, OlderGpusKeepOneFarPortForNcclsTreeSearch) {
  Site site = paired_site(1, {{FaultKind::Dead, "n2", 2}});
  EXPECT_EQ(site.nccl(kPair, "n1"), "=mlx5_0:1,mlx5_1:1,mlx5_3:1");
  site.pcie.gpu_gbps = 192;
  EXPECT_EQ(site.nccl(kPair, "n1"), "=mlx5_0:1,mlx5_1:1,mlx5_3:1,mlx5_4:1");
  site.pcie.hca_switches["mlx5_4"] = "a";
  EXPECT_EQ(site.nccl(kPair, "n1"), "=mlx5_0:1,mlx5_1:1,mlx5_3:1") << "it is as good as a rail";
}

TEST(DeviceLists, ANeighborsPortIsLeftToItWhereTheGpuCannotFillBoth) {
  Site site = paired_site(0);
  site.pcie.hca_switches["mlx5_1"] = site.pcie.gpu_switches["gpu1"] = "a";
  const Job job = {{"n1", 1}, {"n2", 1}};
  site.pcie.gpu_gbps = site.hcas("n1")[0].ports[0].gbps;
  EXPECT_EQ(site.nccl(job, "n1"), "=mlx5_0:1,mlx5_2:1,mlx5_3:1");
  site.pcie.gpu_gbps *= 2;
  EXPECT_EQ(site.nccl(job, "n1"), "unset");
}

TEST(DeviceLists, ALauncherGetsOnlyListsThatHoldOnEveryNode) {
  Site site = paired_site(1);
  site.rename("n3", {"mlx5_4", "mlx5_1", "mlx5_2", "mlx5_3", "mlx5_0"});
  site.discover();
  const Job unlike = {{"n1", 0xf}, {"n3", 0xf}};
  EXPECT_EQ(site.nccl(unlike, "n1"), kFourRails);
  for (const TaskRole role : {TaskRole::Launcher, TaskRole::Lone}) {
    site.role = role;
    EXPECT_EQ(site.nccl(kPair, "n1"), kFourRails);
    for (const char* name : {"NCCL_IB_HCA", "UCX_NET_DEVICES", "NVSHMEM_HCA_LIST", "EP_NIC_NAME"}) {
      EXPECT_THAT(site.variables(unlike, "n3"), Not(Contains(Key(name))));
    }
    EXPECT_EQ(site.ports(unlike, "n3"), "mlx5_4:1,mlx5_1:1,mlx5_2:1,mlx5_3:1");
  }
  EXPECT_EQ(site.variables(unlike, "n3", {.gpus = 1})["UCX_NET_DEVICES"], "mlx5_4:1,lo");
}

TEST(DeviceLists, AChoiceInAFileWinsAndTheNoticeNamesWhatItKeeps) {
  Site site = paired_site(0, {{FaultKind::Dead, "n2", 2}});
  site.chosen["NCCL_IB_HCA"] = {"^mlx5_0", "/etc/nccl.conf"};
  for (const char* node : {"n1", "n2"}) {
    EXPECT_EQ(site.nccl(kPair, node), "unset");
    EXPECT_EQ(site.variables(kPair, node)["notice"],
              "NCCL_IB_HCA, as set in /etc/nccl.conf, keeps mlx5_2:1 (rail2 is not working on n2)");
  }
  site.chosen["NCCL_IB_HCA"].value = "^mlx5_2";
  EXPECT_EQ(site.variables(kPair, "n1")["notice"],
            "dropped on all of the job's nodes: rail2 (not working on n2)");
}

TEST(DeadRails, OnlyAStepThatHasTheNodeLosesTheRail) {
  Site site = paired_site(0, {{FaultKind::Dead, "n3", 1}});
  const Job job = {{"n1", 0xf}, {"n2", 0xf}, {"n3", 0xf}};
  site.step = "n[1-2]";
  EXPECT_EQ(site.nccl(job, "n1"), "unset");
  EXPECT_EQ(site.ports(job, "n1"), kFourRails.substr(1));
  EXPECT_THAT(site.variables(job, "n1"), Not(Contains(Key("notice"))));
  site.step = "n[1,3]";
  for (const char* node : {"n1", "n3"}) {
    EXPECT_EQ(site.nccl(job, node), "=mlx5_0:1,mlx5_2:1,mlx5_3:1");
    EXPECT_EQ(site.variables(job, node)["RAILYARD_DROPPED_RAILS"], "rail1");
  }
}

TEST(DeadRails, SeveralAreKeptUnlessNoPathJoinsTheRails) {
  const std::vector<Fault> faults = {{FaultKind::Dead, "n1", 1}, {FaultKind::Dead, "n2", 2}};
  Site site = paired_site(1, faults);
  EXPECT_EQ(site.ports(kPair, "n1"), "mlx5_0:1,mlx5_2:1,mlx5_3:1");
  EXPECT_EQ(site.ports(kPair, "n2"), "mlx5_0:1,mlx5_1:1,mlx5_3:1");
  EXPECT_THAT(site.variables(kPair, "n1"), Not(Contains(Key("RAILYARD_DROPPED_RAILS"))));
  EXPECT_THAT(site.nccl(kPair, "n1"), ::testing::HasSubstr("mlx5_1:1")) << "n2 may get a copy";
  EXPECT_EQ(paired_site(0, faults, Layout::RailOnly).nccl(kPair, "n1"), "=mlx5_0:1,mlx5_3:1");
}

TEST(DeadRails, NoneIsDroppedWhereAllRailsShareALeaf) {
  Site site = paired_site(0, {{FaultKind::Dead, "n2", 1}}, Layout::SharedLeaf);
  EXPECT_EQ(site.nccl(kPair, "n1"), "unset");
}

}  // namespace
}  // namespace railyard::testing
