#include "topo/sim/trace.h"

#include <gmock/gmock.h>

#include "topo/base/error.h"

namespace railyard {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::ThrowsMessage;

TEST(Trace, CsvReadsTheSameHoweverItWasSaved) {
  for (const char* text : {
           "submit,duration,gpus\n0,60.5,8\n30,7,1\n",
           "$ cat trace.csv\n\n  GPUs , Submit,duration,user\n 8,0,60.5,\"a, b\"\n1,30,7,\n,,,\n$ ",
           "# jobs\n\"submit\";\"duration\";\"gpus\"\n0;60,5;8\n30;7;1",
           "submit\tduration\tgpus\tnote\n0\t60.5\t8\t\n30\t7\t1.0\tx\n",
           "submit   duration gpus\n0     60.5    8  \nsubmit duration gpus\n3e1 7 1\n",
       }) {
    EXPECT_THAT(parse_trace(text, "t").jobs,
                ElementsAre(TraceJob{"1", 0, 60.5, 8}, TraceJob{"2", 30, 7, 1}))
        << text;
  }
}

TEST(Trace, SacctGivesJobsWithoutStepsInOrderOfEligibility) {
  const Trace trace = parse_trace(
      "[me@login ~]$ sacct -aP -o JobID,JobName,Submit,Eligible,Start,Elapsed,Timelimit,AllocTRES\n"
      "sacct: warning: a|b\n"
      "JobID|JobName|Submit|Eligible|Start|Elapsed|Timelimit|AllocTRES\n"
      "7|a|b|2024-03-01T00:00:00|2024-03-01T00:01:00|x|1-02:00:03|2-00:00:00|"
      "cpu=8,gres/gpu:a100=16,gres/gpu=16,gres/gpumem=9G,node=4\n"
      "7.batch|batch|2024-03-01T00:00:00|Unknown|x|00:10||cpu=8,gres/gpu=4,node=1\n"
      "8_1|\"|2024-02-29T23:59:59|Unknown|x|05:00|UNLIMITED|gres/gpu:a=1,gres/gpu:b=2,node=1\n"
      "9|cpu|2024-03-01T00:00:00|Unknown|x|00:01:00|Partition_Limit|cpu=1,node=1\n"
      "10_[1-9]|queued|2024-03-01T00:00:00|Unknown|Unknown|00:00:00|01:00:00|\n"
      "[me@login ~]$ \n",
      "t");
  EXPECT_THAT(trace.jobs, ElementsAre(TraceJob{"8_1", 1709251199, 300, 3, 1, kForever},
                                      TraceJob{"7", 1709251260, 93603, 16, 4, 172800}));
  EXPECT_EQ(trace.without_gpus, 1);
  EXPECT_EQ(trace.never_ran, 1);
}

TEST(Trace, SacctMayHaveRawValuesAndATrailingBar) {
  EXPECT_THAT(parse_trace("JobIDRaw|Submit|Start|End|TimelimitRaw|NNodes|AllocTRES|\n"
                          "5|100|110|170|2|1K|gres/gpu=8192|\n6|100|110|Unknown|2|1|gres/gpu=1|\n",
                          "t")
                  .jobs,
              ElementsAre(TraceJob{"5", 100, 60, 8192, 1024, 120}));
}

TEST(Trace, ASpreadsheetMayHaveQuotedSacctsCells) {
  EXPECT_THAT(parse_trace("\"JobID\"|\"Submit\"|\"Elapsed\"|\"AllocTRES\"\n"
                          "\"5\"|\"100\"|\"60\"|\"cpu=1,gres/gpu=8\"\n",
                          "t")
                  .jobs,
              ElementsAre(TraceJob{"5", 100, 60, 8}));
}

TEST(Trace, FaultsAreNamedWithTheirLine) {
  const std::vector<std::pair<const char*, const char*>> cases{
      {"", "t: no header row"},
      {"0,60,8\n", "t: no header row"},
      {"submit,duration\n0,1\n", "t:1: there is no column gpus"},
      {"JobID|JobName|AllocTRES\n", "t:1: there is no column submit"},
      {"JobID Submit Elapsed AllocTRES\n", "without -P"},
      {"submit,duration,gpus\n", "no job ran on GPUs"},
      {"submit,duration,gpus\n0,1,1\n12", "t:3: 1 fields where the header has 3"},
      {"submit,duration,gpus\n0,-1,1\n", "t:2: duration is '-1'"},
      {"submit,duration,gpus\n#REF!,1,1\n0,1,1\n", "t:2: submit is '#REF!'"},
      {"submit,duration,gpus\nnan,1,1\n", "t:2: submit is 'nan'"},
      {"submit,duration,gpus\n2023-02-29T00:00:00,1,1\n", "t:2: submit is"},
      {"submit,duration,gpus\n0,1,0.5\n", "t:2: gpus is '0.5'"},
      {"Submit|Elapsed|AllocTRES\n0|1|cpu=1\n", "AccountingStorageTRES"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse_trace(each.first, "t"); },
                ThrowsMessage<InputError>(HasSubstr(each.second)));
  }
}

}  // namespace
}  // namespace railyard
