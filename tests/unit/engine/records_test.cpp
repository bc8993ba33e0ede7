// What the select plugin leaves for other programs: a job's note and its own status.
#include <gmock/gmock.h>

#include "tests/support/files.h"
#include "topo/base/error.h"
#include "topo/store/job_note.h"
#include "topo/store/status.h"

namespace railyard {
namespace {

using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

/// Running jobs carry such lines across an upgrade, so they must stay readable.
constexpr const char* kReleasedNotes[] = {
    "railyard: placed groups=2 pair_hops=0.533 ring_hops=0.333 aligned=no ideal_hops=0.000 "
    "unhealthy=1 nvlink=split hosts=n[3-4,1] in=g1,g2 rails=0,1 unmapped=2 stock=uneven waited=30 "
    "avoided=n7/2/slow,n9/0/miscabled avoided_count=5 v=1",
    "railyard: shadow groups=2 pair_hops=1.000 ring_hops=1.000 aligned=no ideal_hops=0.000 "
    "would_groups=1 would_pair_hops=0.000 would_ring_hops=0.000 would_aligned=yes "
    "would_ideal_hops=0.000 would_hosts=n[1-2] would_wait=600 v=1",
    "railyard: waiting for a better placement: groups=1 pair_hops=0.000 ring_hops=0.000 "
    "aligned=yes "
    "ideal_hops=0.000 hosts=n[1-4] expected=2001-09-09T01:56:40Z deadline=2001-09-09T02:46:40Z "
    "since=2001-09-09T01:46:40Z now_groups=2 now_pair_hops=0.500 now_ring_hops=0.500 "
    "now_aligned=yes now_ideal_hops=0.000 v=1",
    "railyard: never starts on the cluster as it is: why=islands v=1"};

JobNote read_note(std::string_view comment) { return find_note(comment).value_or(JobNote{}); }

TEST(JobNote, ReadsAllThatItWrites) {
  for (const char* line : kReleasedNotes) EXPECT_EQ(to_note_line(read_note(line)), line);
  EXPECT_EQ(read_note(kReleasedNotes[2]).since, 1'000'000'000);
  EXPECT_EQ(read_note(kReleasedNotes[0]).avoided.at(0), (NotedAvoidance{"n7", 2, "slow"}));
}

TEST(JobNote, SharesTheCommentWithOtherText) {
  const std::string others = "burst buffer: stage-in failed\nsecond line";
  const std::string once = replace_note(others, kReleasedNotes[2]);
  EXPECT_EQ(replace_note(once, kReleasedNotes[3]), kReleasedNotes[3] + ("\n" + others));
  EXPECT_EQ(replace_note(once, ""), others);
  EXPECT_FALSE(find_note(others));
  EXPECT_EQ(read_note(others + "\n" + kReleasedNotes[3]).why, "islands");
}

TEST(JobNote, KeepsFabricTextOnOneLineAndInOneField) {
  EXPECT_EQ(to_note_line({.group_names = "a v=9\nb"}), "railyard: placed in=a_v=9?b v=1");
}

TEST(JobNote, RefusesANewerOrDamagedLine) {
  EXPECT_THAT([] { find_note("railyard: placed v=2"); },
              ThrowsMessage<InputError>(HasSubstr("upgrade Railyard")));
  for (const char* line :
       {"railyard: placed groups=1", "railyard: placed groups=x v=1", "railyard: lost v=1",
        "railyard: waiting since=soon v=1", "railyard: placed avoided=n1 v=1", "railyard: "}) {
    EXPECT_THROW(find_note(line), InputError) << line;
  }
}

TEST(ControllerStatus, IsAbsentOrWholeOrRefused) {
  const testing::ScratchDir dir;
  const std::string path = controller_status_path(dir.path());
  EXPECT_FALSE(load_controller_status(path));
  const ControllerStatus status{1, 2, Mode::Shadow, "/map.json", 3, "bad key", "bad map"};
  save_controller_status(path, status);
  EXPECT_EQ(load_controller_status(path), status);
  for (const char* text : {"", "[]", R"({"version": 2, "loaded_at": 1, "mode": "on"})",
                           R"({"version": 1, "loaded_at": 1, "mode": "on", "pid": []})"}) {
    dir.write("railyard_status.json", text);
    EXPECT_THAT([&] { load_controller_status(path); }, ThrowsMessage<InputError>(HasSubstr(path)));
  }
}

}  // namespace
}  // namespace railyard
