// What must hold before root runs anything: a guarded prolog, and files that no one else can write.
#include <gmock/gmock.h>
#include <sys/stat.h>
#include <unistd.h>

#include <filesystem>

#include "tests/support/files.h"
#include "topo/base/error.h"
#include "topo/slurm/prolog.h"
#include "topo/slurm/trusted_files.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

class Safety : public ::testing::Test {
 protected:
  Safety() { umask(022); }

  std::string file(const std::string& name, mode_t mode, mode_t folder_mode = 0755) const {
    const std::filesystem::path path = dir_.write(name, "");
    chmod(path.c_str(), mode);
    chmod(path.parent_path().c_str(), folder_mode);
    return path;
  }

  PrologDoubts doubts(const std::string& slurm_conf, const SlurmFields& running = {}) const {
    return doubt_prologs(read_slurm_conf(dir_.write("slurm.conf", slurm_conf)), {}, running);
  }

  const testing::ScratchDir dir_;
};

TEST_F(Safety, AGuardCountsOnlyBeforeThePrologDoesAnything) {
  const std::string guard = std::string(kPrologGuard) + "\n";
  const std::pair<std::string, bool> scripts[] = {
      {"#!/bin/sh\n# resets\n\nset -eu\nPATH=/bin\n" + guard + "reset\n", true},
      {"if [ $SLURM_JOB_ID -ge 4294901760 ]; then\n  exit 0\nfi\nreset\n", true},
      {"import os\nif int(os.environ['SLURM_JOB_ID']) >= 4294901760: exit()\n", true},
      {"reset\n" + guard, false},
      {"reset; " + guard, false},
      {"DONE=$(reset)\n" + guard, false},
      {"ALL=1 reset\n" + guard, false},
      {"echo 4294901760\nreset\n", false},
      {"# " + guard + "reset\n", false}};
  for (const auto& [script, guarded] : scripts) {
    dir_.write("prolog", script);
    EXPECT_EQ(doubts("Prolog=prolog\n").empty(), guarded) << script;
  }
}

TEST_F(Safety, APrologCountsFromTheFileAndFromTheRunningController) {
  const SlurmFields running = parse_slurm_config("Prolog[0] = /old/a\nProlog[1] = /old/b\n");
  EXPECT_THAT(doubts("Prolog=/new\n", running).unseen, ElementsAre("/new", "/old/a", "/old/b"));
}

TEST_F(Safety, ASpankPluginsJobPrologCountsToo) {
  using namespace std::string_literals;
  dir_.write("lib/scratch.so", "ELF\0slurm_spank_job_prolog\0"s);
  const std::string other = dir_.write("other.so", "ELF\0slurm_spank_job_epilog\0"s);
  dir_.write("plugstack.conf", "required scratch.so base=/x\noptional " + other + "\n");
  EXPECT_THAT(doubts("PluginDir=" + dir_.path() + "/lib\n").plugins, ElementsAre("scratch.so"));
}

TEST_F(Safety, AFileIsRefusedIfOthersMayWriteItOrAFolderAboveIt) {
  EXPECT_EQ(why_untrusted(file("a/conf", 0644)), "");
  EXPECT_EQ(why_untrusted(file("sticky/conf", 0644, 01777)), "");
  EXPECT_THAT(why_untrusted(file("b/conf", 0646)), HasSubstr("b/conf is writable by everyone"));
  EXPECT_THAT(why_untrusted(file("c/conf", 0664)), HasSubstr("c/conf is writable by its group"));
  file("d/beside", 0644, 0777);
  EXPECT_THAT(why_untrusted(file("d/e/conf", 0644)), HasSubstr("/d is writable by everyone"));
}

TEST_F(Safety, BothEndsOfALinkCount) {
  file("open/conf", 0644, 0777);
  file("closed/conf", 0644);
  const auto link = [this](const char* target, const std::string& name) {
    std::filesystem::create_symlink(target, dir_.path() + name);
    return why_untrusted(dir_.path() + name);
  };
  EXPECT_EQ(link("../closed/conf", "/closed/near"), "");
  EXPECT_EQ(link("loop", "/closed/loop"), "");
  EXPECT_THAT(link("../open/conf", "/closed/out"), HasSubstr("/open is writable"));
  EXPECT_THAT(link("../closed/conf", "/open/in"), HasSubstr("/open is writable"));
}

TEST_F(Safety, OnlySlurmUserMayOwnAFileBesidesRoot) {
  if (geteuid() != 0) GTEST_SKIP() << "only root can give a file away";
  const std::string path = file("sticky/conf", 0644, 01777);
  ASSERT_EQ(chown(path.c_str(), 4321, 0), 0);
  setenv("SLURM_CONF", dir_.write("slurm.conf", "SlurmUser=4320\n").c_str(), 1);
  EXPECT_THAT(why_untrusted(path), HasSubstr("conf belongs to 4321"));
  dir_.write("slurm.conf", "SlurmUser=4321\n");
  EXPECT_EQ(why_untrusted(path), "");
  unsetenv("SLURM_CONF");
}

TEST_F(Safety, AProgramThatAnyoneCouldCreateIsRefusedWhileItIsInUse) {
  file("sticky/beside", 0644, 01777);
  Config config{.state_dir = dir_.path() + "/state"};
  config.probe.program = dir_.path() + "/only/on/nodes";
  require_trusted_paths(config);
  config.probe.program = dir_.path() + "/sticky/probe";
  EXPECT_THAT([&] { require_trusted_paths(config); },
              ThrowsMessage<InputError>(HasSubstr("other users could create")));
  config.probe.retest = false;
  require_trusted_paths(config);
}

}  // namespace
}  // namespace railyard
