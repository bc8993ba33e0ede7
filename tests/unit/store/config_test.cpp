#include "topo/config/config.h"

#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "tests/support/text.h"
#include "topo/base/error.h"

namespace railyard {
namespace {

using testing::is_refused;

TEST(Config, EveryWayOfWritingAKeyGivesItsValue) {
  using namespace std::string_literals;
  const testing::ScratchDir folder;
  for (const std::string& bytes : {
           "StateDir=/s\nMode=shadow\n"s,
           "# comment\n\n  statedir = /s  # why\n\tMODE\t=\tShadow"s,
           "\xef\xbb\xbfStateDir=\"/s\"\r\nMode='shadow' # why\r\n"s,
           "StateDir=/s\rMode=shadow\xc2\xa0\r"s,
           "\xff\xfeS\0t\0a\0t\0e\0D\0i\0r\0=\0/\0s\0\n\0M\0o\0d\0e\0=\0s\0h\0a\0d\0o\0w\0"s,
       }) {
    const Config config = load_config(folder.write("railyard.conf", bytes));
    EXPECT_EQ(config.map_path(), "/s/map.json") << bytes;
    EXPECT_EQ(config.mode, Mode::Shadow) << bytes;
  }
  EXPECT_EQ(parse_config("StateDir=\"/a # b\"", "f").state_dir, "/a # b");
}

TEST(Config, NoFileAndAnEmptyFileGiveTheDefaults) {
  const testing::ScratchDir folder;
  for (const std::string& path : {folder.path() + "/absent", folder.write("empty", "")}) {
    EXPECT_EQ(load_config(path).map_path(), "/var/lib/railyard/map.json");
    EXPECT_EQ(load_config(path).mode, Mode::On);
  }
  EXPECT_THAT([&] { load_config(folder.path()); }, is_refused("Is a directory"));
}

TEST(Config, AValueThatCanNeverMatchIsAnErrorThatLeavesTheRestInForce) {
  for (const std::string line :
       {"IgnoreHcas=n2/mlx5_1", "ComputeHcas=mlx5_0,mlx5_*", "ComputeHcas==mlx5_0:1",
        "IgnoreHcas=^mlx5_1", "IgnoreHcas=mlx5_0;mlx5_1", "IgnoreNodes=login*",
        "GpuHcas=gpu*/mlx5_0", "LocalRails=n1;n2/mlx5_0"}) {
    const Config config = parse_config("IgnoreHcas=mlx5_7\n" + line + "\nMode=shadow", "f");
    EXPECT_THAT(config.errors, ::testing::ElementsAre(::testing::StartsWith("f:2: '" + line)));
    EXPECT_EQ(config.mode, Mode::Shadow);
    EXPECT_EQ(config.infer.ignore_hcas.front(), "mlx5_7");
  }
  const char* sound = "IgnoreHcas=HCA-1,mlx5_[0-3],ibp9s0:2\nIgnoreNodes=a-1.example,b_[1-2]";
  EXPECT_THAT(parse_config(sound, "f").errors, ::testing::IsEmpty());
}

TEST(Config, ErrorsNameTheLineAndTheCause) {
  const std::pair<std::string, std::string> cases[] = {
      {"\nMode\n", "f:2: 'Mode': expected Key=Value"},
      {"Mood=on", "f:1: 'Mood=on': unknown key"},
      {"Mode=maybe", "expected one of on, shadow, off"},
      {"Mode=", "expected one of on, shadow, off"},
      {"Mode=on\nmode=off", "f:2: 'mode=off': the key is set twice"},
      {"StateDir=state", "expected an absolute path"},
      {"StateDir=\"/s", "the quote is not closed"},
      {"StateDir=\"/s\" x", "text follows the closing quote"},
      {"Mode=\x07on", "'Mode=?on'"},
  };
  for (const auto& [text, cause] : cases) {
    EXPECT_THAT([text = text] { parse_config(text, "f"); }, is_refused(cause));
  }
}

TEST(Config, AQosOverridesAPartitionAndThatTheSite) {
  const Config config = parse_config(
      "qos=Rush maxwait=1m\nPartitionName=a,b  MaxWait=2h\tMode=on # why\nMode=off\nWaitFactor=2",
      "f");
  const auto seen = [&](const char* partition, const char* qos) {
    const JobPolicy policy = config.policy_for(partition, qos);
    return std::tuple(policy.mode, policy.place.max_wait, policy.place.wait_factor);
  };
  EXPECT_EQ(seen("c", ""), std::tuple(Mode::Off, 48 * 3600, 2));
  EXPECT_EQ(seen("b", "normal"), std::tuple(Mode::On, 7200, 2));
  EXPECT_EQ(seen("a", "rush"), std::tuple(Mode::On, 60, 2));
  EXPECT_FALSE(config.off_for_all());
  EXPECT_TRUE(parse_config("Mode=off\nQOS=x MaxWait=1", "f").off_for_all());
}

TEST(Config, ABadPolicyLineNamesTheWord) {
  for (const auto& [line, cause] : {
           std::pair("PartitionName=a", "expected names and then settings"),
           std::pair("PartitionName= MaxWait=1 Mode=on", "expected names and then settings"),
           std::pair("QOS=a StateDir=/s", "StateDir=/s: expected Mode, "),
           std::pair("QOS=a, b MaxWait=1", "b: expected Mode, "),
           std::pair("QOS=a MaxWait=1 MaxWait=2", "at most once"),
           std::pair("QOS=a MaxIdlePercent=101", "MaxIdlePercent: expected a number from 0 to 100"),
       }) {
    EXPECT_THAT([text = line] { parse_config(text, "f"); }, is_refused(cause)) << line;
  }
}

TEST(Config, LiesBesideSlurmConf) {
  EXPECT_EQ(config_path_beside("/etc/slurm/slurm.conf"), "/etc/slurm/railyard.conf");
  EXPECT_EQ(config_path_beside("slurm.conf"), "railyard.conf");
}

TEST(ConfigKeys, TimesTakeUnits) {
  const auto interval = [](const std::string& text) {
    return parse_config("InventoryInterval=" + text, "f").daemon.inventory_interval_seconds;
  };
  const std::pair<const char*, std::int64_t> cases[] = {
      {"90", 90},   {"90s", 90},     {"10 m", 600},
      {"2h", 7200}, {"2w", 1209600}, {"4000000000d", 345600000000000}};
  for (const auto& [text, value] : cases) EXPECT_EQ(interval(text), value);
  for (const char* text : {"", "m", "-5", "1.5h", "10:00", "59"}) {
    EXPECT_THROW(interval(text), InputError) << text;
  }
}

TEST(Config, OnlyAConfiglessCacheFallsBackToTheMachinesFile) {
  const testing::ScratchDir spool;
  const std::string cached = spool.write("conf-cache/slurm.conf", "");
  for (const char* path :
       {cached.c_str(), "/run/slurm/conf/slurm.conf", "/run/slurm-a/conf/slurm.conf"}) {
    EXPECT_EQ(config_path_beside(path), "/etc/slurm/railyard.conf") << path;
  }
  EXPECT_EQ(config_path_beside(spool.path() + "/conf/slurm.conf"),
            spool.path() + "/conf/railyard.conf");
  const std::string own = spool.write("conf-cache/railyard.conf", "");
  EXPECT_EQ(config_path_beside(cached), own);
}

TEST(Config, TheLimitOnNamesHoldsForAllItsListsTogether) {
  for (const char* more :
       {"IgnoreNodes=b[1-60000]", "GpuHcas=b[1-60000]/mlx5_0", "IgnoreHcas=h[1-60000]"}) {
    EXPECT_THAT([more] { parse_config(std::string("IgnoreNodes=a[1-1000000]\n") + more, "f"); },
                is_refused("together have more than the limit of 1048576 names"));
  }
}

TEST(ConfigKeys, NumbersKeepToTheirRange) {
  EXPECT_EQ(parse_config("ScanPackets=010", "f").daemon.scan_packets, 10);
  EXPECT_EQ(parse_config("ProbePeerShare=0.25", "f").probe.slow.peer_share, 0.25);
  for (const std::string text : {"", "65", "-1", "0,5", "nan", "inf", "1x"}) {
    EXPECT_THROW(parse_config("ScanPackets=" + text, "f"), InputError) << text;
    EXPECT_THROW(parse_config("ProbePeerShare=" + text, "f"), InputError) << text;
  }
}

TEST(ConfigKeys, FlagsTakeTheUsualWords) {
  const auto flag = [](const std::string& text) {
    return parse_config("Hints=" + text, "f").hints.enabled;
  };
  for (const auto& [yes, no] :
       {std::pair("Yes", "NO"), {"on", "off"}, {"true", "false"}, {"1", "0"}}) {
    EXPECT_TRUE(flag(yes));
    EXPECT_FALSE(flag(no));
  }
  EXPECT_THROW(flag("2"), InputError);
}

}  // namespace
}  // namespace railyard
