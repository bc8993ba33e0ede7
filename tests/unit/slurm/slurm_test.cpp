#include "topo/slurm/client.h"

#include <gmock/gmock.h>
#include <sys/stat.h>

#include "tests/support/files.h"
#include "topo/base/error.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::IsEmpty;

TEST(SlurmNodes, CountsGpusInEachFormOfGres) {
  struct Case {
    std::string gres, used;
    std::uint32_t gpus, free;
    GpuMask indices;
  };
  const Case cases[] = {
      {"(null)", "", 0, 0, 0},
      {"gpu:8", "gpu:3", 8, 5, 0},
      {"gpu:8(S:0-1)", "gpu:(null):3(IDX:0-1,7)", 8, 5, 0x83},
      {"gpu:a100:4(S:0,2),gpu:v100:2(S:1)", "gpu:a100:0(IDX:N/A),gpu:v100:1(IDX:5)", 6, 5, 0x20},
      {"gpumem:80,gpu:2,shard:16", "gpumem:9,gpu:0,shard:(null):4(4/8,0/8)", 2, 2, 0},
  };
  for (const Case& each : cases) {
    const auto nodes = parse_slurm_nodes("NodeName=n1 \n   Gres=" + each.gres +
                                         "\n   GresUsed=" + each.used + "\n   State=MIXED\n");
    ASSERT_EQ(nodes.size(), 1U);
    EXPECT_EQ(nodes[0].gpus, each.gpus) << each.gres;
    EXPECT_EQ(nodes[0].free_gpus, each.free) << each.gres;
    EXPECT_EQ(nodes[0].used_gpus, each.indices) << each.gres;
  }
}

TEST(SlurmNodes, ReadsStatesWithFlags) {
  const std::pair<std::string, std::string> cases[] = {
      {"IDLE", "rsi"},
      {"IDLE+COMPLETING", "rs"},
      {"ALLOCATED", "rs"},
      {"MIXED+DRAIN", "r"},
      {"IDLE+MAINTENANCE", "r"},
      {"IDLE+NOT_RESPONDING", ""},
      {"DOWN", ""},
      {"IDLE+CLOUD+POWERED_DOWN", ""},
      {"FUTURE", ""},
      {"IDLE+DYNAMIC_NORM+PLANNED", "rsi"},
  };
  for (const auto& [state, expected] : cases) {
    const SlurmNode node =
        parse_slurm_nodes("NodeName=n1\n   State=" + state + " Weight=1\n").at(0);
    EXPECT_EQ(std::string(node.responding, 'r') + std::string(node.schedulable, 's') +
                  std::string(node.idle, 'i'),
              expected)
        << state;
  }
}

TEST(SlurmNodes, KeepsAReasonWhole) {
  const auto nodes = parse_slurm_nodes(
      "NodeName=n1\n   NodeAddr=a NodeHostName=host1\n   Reason=bad fan Owner=x [root@now]\n\n"
      "NodeName=n2\n\n");
  ASSERT_EQ(nodes.size(), 2U);
  EXPECT_EQ(nodes[0].hostname, "host1");
  EXPECT_EQ(nodes[0].fields.get("reason"), "bad fan Owner=x [root@now]");
}

TEST(SlurmJobs, GivesEachNodeItsGpusAndTakesFreeTextAsText) {
  const auto jobs = parse_slurm_jobs(R"(JobId=7 JobName=a JobState=FAILED
   UserId=ann(1000) GroupId=ann(1000) MCS_label=N/A
   JobState=RUNNING Reason=None Dependency=(null)
   ReqNodeList=(null) ExcNodeList=n9
   NodeList=n[1-3]
   JOB_GRES=gpu:7
     Nodes=n[1,3] CPU_IDs=0 Mem=100 GRES=gpu:3(IDX:0-2)
     Nodes=n2 CPU_IDs=0-1,4 Mem=100 GRES=nic:1(IDX:0),gpu:a100:1(IDX:6)
   SystemComment=groups=1 pair hops=0 
   

JobId=8 ArrayJobId=8 ArrayTaskId=1-4 JobName=b
   Nodes=[[ GRES=gpu:1(IDX:0-99999999999)
   JobState=PENDING Reason=Resources Dependency=(null)
   NodeList= SchedNodeList=n1
)");
  ASSERT_EQ(jobs.size(), 2U);
  EXPECT_EQ(jobs[0].id, 7U);
  EXPECT_EQ(jobs[0].fields.get("JobName"), "a JobState=FAILED");
  EXPECT_EQ(jobs[0].name, "7");
  EXPECT_EQ(jobs[0].user, "ann");
  EXPECT_EQ(jobs[0].uid, 1000U);
  EXPECT_EQ(jobs[0].state, "RUNNING");
  EXPECT_EQ(jobs[0].system_comment, "groups=1 pair hops=0");
  EXPECT_THAT(jobs[0].nodes,
              ElementsAre(SlurmJobNode{"n1", 7}, SlurmJobNode{"n2", 0x40}, SlurmJobNode{"n3", 7}));
  EXPECT_EQ(jobs[1].name, "8_1-4");
  EXPECT_EQ(jobs[1].fields.get("Reason"), "Resources");
  EXPECT_THAT(jobs[1].nodes, IsEmpty());
  EXPECT_THAT(parse_slurm_jobs("No jobs in the system\n"), IsEmpty());
}

TEST(SlurmJobs, RefusesWhatIsNotAJobId) {
  for (const char* id : {"", "0", "-a", "12_", "12.0", "12 13"}) {
    EXPECT_THROW(slurm_job(id), InputError) << id;
  }
}

TEST(SlurmConfig, ReadsValuesThatHoldEqualSigns) {
  const SlurmFields config = parse_slurm_config(
      "Configuration data as of now\nSchedulerParameters     = bf_interval=5\nProlog = (null)\n");
  EXPECT_EQ(config.get("schedulerparameters"), "bf_interval=5");
  EXPECT_EQ(config.get("Prolog"), "");
}

TEST(SlurmIsUp, NeedsAConfigurationAndOneControllerButNoBackup) {
  const testing::ScratchDir folder;
  const auto is_up_with = [&](const std::string& script) {
    chmod(folder.write("scontrol", "#!/bin/sh\n" + script).c_str(), 0755);
    return slurm_is_up();
  };
  const char* found_path = std::getenv("PATH");
  const std::string path = found_path != nullptr ? found_path : "/bin";
  setenv("PATH", (folder.path() + ":" + path).c_str(), 1);
  setenv("SLURM_CONF", (folder.path() + "/slurm.conf").c_str(), 1);
  EXPECT_FALSE(is_up_with("exit 0"));
  folder.write("slurm.conf", "");
  EXPECT_TRUE(is_up_with("exit 0"));
  EXPECT_FALSE(is_up_with("exit 1"));
  EXPECT_TRUE(is_up_with("[ $1 != ping ] || exec sleep 60"));
  unsetenv("SLURM_CONF");
  setenv("PATH", path.c_str(), 1);
}

TEST(SlurmCommands, DoNotSeeWhatTheUserLikesThemToPrint) {
  for (const char* name :
       {"SLURM_TIME_FORMAT", "SQUEUE_USERS", "SACCT_FORMAT", "SLURM_CLUSTERS", "SLURM_JWT"}) {
    setenv(name, "own", 1);
    EXPECT_EQ(slurm_prints({"printenv", name}, "own"), name == std::string_view("SLURM_JWT"))
        << name;
    unsetenv(name);
  }
}

}  // namespace
}  // namespace railyard
