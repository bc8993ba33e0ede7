// The expected values follow NCCL's src/misc/param.cc and UCX's src/ucs/config/parser.c.
#include "topo/hints/environment.h"

#include <gtest/gtest.h>
#include <sys/stat.h>

#include <algorithm>

#include "tests/support/files.h"

namespace railyard {
namespace {

class LibraryFiles : public ::testing::Test {
 protected:
  LibrarySettings read(std::vector<std::string> entries = {}) {
    entries.push_back("HOME=" + dir.path() + "/home");
    std::vector<const char*> pointers(entries.size() + 1);
    std::ranges::transform(entries, pointers.begin(), &std::string::c_str);
    return read_chosen_settings(Environment(pointers.data()), dir.path());
  }

  testing::ScratchDir dir;
};

TEST_F(LibraryFiles, NcclTakesTheEnvironmentThenTheUsersFileThenTheSites) {
  const std::string site = dir.write("etc/nccl.conf", "NCCL_A=site\nNCCL_B=site\nNCCL_C=site");
  const std::string user = dir.write("home/.nccl.conf", "NCCL_A=user\nNCCL_B=user\nNCCL_B=late\n");
  LibrarySettings found = read({"NCCL_A="});
  EXPECT_EQ(found.at("NCCL_A"), LibrarySetting{});
  EXPECT_EQ(found.at("NCCL_B"), (LibrarySetting{"user", user}));
  EXPECT_EQ(found.at("NCCL_C"), (LibrarySetting{"site", site}));
}

TEST_F(LibraryFiles, ANamedFileReplacesTheUsersEvenIfItIsMissing) {
  dir.write("home/.nccl.conf", "NCCL_A=user\n");
  const std::string named = dir.write("job.conf", "NCCL_B==mlx5_0:1\r\n");
  const LibrarySettings found = read({"NCCL_CONF_FILE=" + named});
  EXPECT_FALSE(found.contains("NCCL_A"));
  EXPECT_EQ(found.at("NCCL_B").value, "=mlx5_0:1");
  EXPECT_FALSE(read({"NCCL_CONF_FILE=" + named + "x"}).contains("NCCL_A"));
  EXPECT_TRUE(read({"NCCL_CONF_FILE="}).contains("NCCL_A"));
}

TEST_F(LibraryFiles, LinesThatNcclIgnoresSetNothing) {
  dir.write("home/.nccl.conf", "#NCCL_A=1\n NCCL_A=1\nexport NCCL_A=1\nNCCL_A = 1\nNCCL_A\n");
  EXPECT_FALSE(read().contains("NCCL_A"));
}

TEST_F(LibraryFiles, ALoneCarriageReturnEndsNoLineOfNccls) {
  dir.write("home/.nccl.conf", "# old\rNCCL_A=1\nNCCL_B=1\rNCCL_C=1\n");
  const LibrarySettings found = read();
  EXPECT_FALSE(found.contains("NCCL_A") || found.contains("NCCL_C"));
  EXPECT_EQ(found.at("NCCL_B").value, "1\rNCCL_C=1");
}

TEST_F(LibraryFiles, APipeOrADeviceHoldsNothingUp) {
  const std::string pipe = dir.path() + "/pipe";
  ASSERT_EQ(mkfifo(pipe.c_str(), 0600), 0);
  for (const std::string& path : {pipe, std::string("/dev/zero"), dir.path()}) {
    EXPECT_EQ(read({"NCCL_CONF_FILE=" + path}).at("NCCL_CONF_FILE").value, path);
  }
}

TEST_F(LibraryFiles, UcxTakesTheEnvironmentThenTheLastValueOfItsFiles) {
  dir.write("etc/ucx/ucx.conf", "UCX_A=site\nUCX_B=site\nUCX_C=site\nUCX_D: site ; why\n");
  dir.write("home/ucx.conf",
            "\xef\xbb\xbfUCX_B=user\n[Grace]\nUCX_C=1\nUCX_C = user\r\n;UCX_D=1\n");
  dir.write("named/ucx.conf", "UCX_A=named\nUCX_E=named\n");
  const LibrarySettings found = read({"UCX_E=own", "UCX_CONFIG_DIR=" + dir.path() + "/named"});
  EXPECT_EQ(found.at("UCX_A").value, "named");
  EXPECT_EQ(found.at("UCX_B").value, "user");
  EXPECT_EQ(found.at("UCX_C").value, "user");
  EXPECT_EQ(found.at("UCX_D").value, "site");
  EXPECT_EQ(found.at("UCX_E"), (LibrarySetting{"own", ""}));
}

// As ucx_info -c shows it.
TEST_F(LibraryFiles, ToUcxAnIndentedLineIsAValueOfTheSectionsLastKey) {
  dir.write("home/ucx.conf",
            " UCX_A=1\nUCX_B=1\n\n#\n\tUCX_C=1\n[x]\n UCX_D=1\n # no\nE=1\n UCX_F=1");
  const LibrarySettings found = read();
  EXPECT_EQ(found.at("UCX_A").value, "1");
  EXPECT_EQ(found.at("UCX_B").value, "UCX_C=1");
  EXPECT_EQ(found.at("UCX_D").value, "1");
  EXPECT_FALSE(found.contains("UCX_C") || found.contains("UCX_F"));
}

TEST(DeviceFilter, NcclMatchesByPrefixUnlessToldOtherwise) {
  for (const char* list :
       {"", "mlx5", "mlx5_1", "=mlx5_10:1:0:0", "=mlx5_10::2", "^=mlx5_1", "^a,b"}) {
    EXPECT_TRUE(nccl_admits(list, "mlx5_10:1")) << list;
  }
  for (const char* list : {"=mlx5_1", "mlx5_10:2", "^mlx5_1", "^=a,mlx5_10:1", "^"}) {
    EXPECT_FALSE(nccl_admits(list, "mlx5_10:1")) << list;
  }
}

TEST(DeviceFilter, UcxMatchesWholeNames) {
  for (const char* list : {"all", "lo,mlx5_1:1", "^mlx5_0:1"}) {
    EXPECT_TRUE(ucx_admits(list, "mlx5_1:1")) << list;
  }
  for (const char* list : {"", "mlx5", "^lo,mlx5_1:1"}) {
    EXPECT_FALSE(ucx_admits(list, "mlx5_1:1")) << list;
  }
}

}  // namespace
}  // namespace railyard
