#include "topo/sim/trace.h"

#include <gmock/gmock.h>

#include "tests/support/text.h"
#include "topo/base/error.h"
#include "topo/base/strings.h"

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

// 2026-03-13 10:00 UTC, by date(1).
constexpr double kMarch13 = 1773396000;

TEST(Trace, HeadingsNumbersAndDatesMayBeSpelledInManyWays) {
  for (const char* text : {
           "Job ID,Submit Time,Duration,GPUs,Time Limit\na,2026-03-13 10:00,\"3,600\",8,\"7,200\"\n"
           "b,2026-04-01 10:00,600,1,900\n",
           "job_id;submit_time;runtime;gpu_num;walltime\na;13.03.2026 10:00;3.600;8;7.200\n"
           "b;01.04.2026 10:00;600;1;900\n",
           "id,submit,Duration (min),gpus,limit [h]\na,3/13/26 10:00 AM,60,8,2\nb,4/1/26 10:00 "
           "AM,10,1,0.25\n",
           "id,submit,duration,gpus,limit\na,13/03/2026 11:00+01:00,1h,8,0 days 02:00:00\n"
           "b,01/04/2026 05:00-0500,10 min,1,15:00\nTotal,,4200,9,\n",
           "id,submit,duration,gpus,limit\na,46094.4166666667,3 "
           "600,8,7'200\nb,46113.41666667,600,1,900\n",
           "id,submit,duration,gpus,limit\na,1773396000000,3600,8,7200\nb,1775037600000,600,1,"
           "900\n",
           "Jobs, by duration, with GPUs\nname,id,submit,duration,gpus,\"time\nlimit\"\n"
           "\"two\n\"\"lines\"\"\",a,\"Mar 13, 2026 10:00\",3600,8,7200\n5\" disk,b,1-Apr-26 "
           "10:00,600,1,900\n",
           "| id | submit | duration | gpus | limit |\n|---|---|---|---|---|\n"
           "| a | 2026/03/13 10:00 | 3600 | 8 | 7200 |\n| b | 20260401T100000Z | 600 | 1 | 900 |\n",
           "id submit duration gpus limit\na 2026-03-13 10:00:00 3600 8 7200\nb 2026-04-01 "
           "10:00:00 600 1 900\n",
       }) {
    EXPECT_THAT(parse_trace(text, "t").jobs,
                ElementsAre(TraceJob{"a", kMarch13, 3600, 8, {}, 7200},
                            TraceJob{"b", kMarch13 + 19 * 86400, 600, 1, {}, 900}))
        << text;
  }
}

TEST(Trace, WhatTheFileLeavesInDoubtTheUserSettles) {
  const char* text = "submit;duration;gpus\n01/02/1970;3.600;1\n";
  EXPECT_THAT(parse_trace(text, "t", {DateOrder::DayFirst, ','}).jobs,
              ElementsAre(TraceJob{"1", 31 * 86400, 3600, 1}));
  EXPECT_THAT(parse_trace(text, "t", {DateOrder::MonthFirst, '.'}).jobs,
              ElementsAre(TraceJob{"1", 86400, 3.6, 1}));
  EXPECT_THAT(parse_trace("submit,duration,gpus\n46082,1,1\n46083,1,1\n", "t").notes,
              ElementsAre(HasSubstr("serial dates")));
}

TEST(Trace, AJobInTwoJoinedExportsIsOneJobWithItsLongerRun) {
  const std::string header = "JobID|Submit|Elapsed|AllocTRES\n";
  const Trace trace = parse_trace(
      header + "1|10|50|gres/gpu=1\n" + header + "1|10|70|gres/gpu=1\n1|99|5|gres/gpu=1\n", "t");
  EXPECT_THAT(trace.jobs, ElementsAre(TraceJob{"1", 10, 70, 1}, TraceJob{"1", 99, 5, 1}));
}

TEST(Trace, SacctsFreeTextMayHoldBarsAndLineBreaksInAnyColumn) {
  const Trace trace = parse_trace(
      "JobID|JobName|Submit|SubmitLine|Elapsed|AllocTRES|WorkDir\n"
      "1|a|10|x|60|gres/gpu=2|/w/lr|3\n"
      "2|a|b|20|cat f | wc|60|gres/gpu=2|/w|x|\n"
      "3|a|30|sbatch --wrap 'one\n2 two\nthree'|60|gres/gpu=2|/w\n",
      "t");
  EXPECT_THAT(trace.jobs, ElementsAre(TraceJob{"1", 10, 60, 2}, TraceJob{"2", 20, 60, 2},
                                      TraceJob{"3", 30, 60, 2}));
}

TEST(Trace, OneFreeTextMayHoldBothAndMayBeTheLastColumn) {
  for (const char* text : {
           "JobID|Submit|SubmitLine|Elapsed|AllocTRES\n1|10|a | tee\nb|60|gres/gpu=2\n"
           "2|20|a | b | c\n\nd | e\nf|60|gres/gpu=2\n",
           "JobID|Submit|Elapsed|AllocTRES|SubmitLine\n1|10|60|gres/gpu=2|a | tee\n2 b | c\n"
           "2|20|60|gres/gpu=2|a\ncat f1 | wc\n",
       }) {
    EXPECT_THAT(parse_trace(text, "t").jobs,
                ElementsAre(TraceJob{"1", 10, 60, 2}, TraceJob{"2", 20, 60, 2}))
        << text;
  }
}

TEST(Trace, SacctMayHaveAnyDelimiter) {
  for (const std::string delimiter : {"|#", "^", "::", "@@@", ";", " | ", "~|~"}) {
    const std::string text = testing::replaced(
        "JobID%JobName%Submit%Elapsed%AllocTRES\n1%a|b%10%1:00%cpu=1,gres/gpu=2\n", "%", delimiter);
    EXPECT_THAT(parse_trace(text, "t").jobs, ElementsAre(TraceJob{"1", 10, 60, 2})) << text;
  }
}

TEST(Trace, ARowIsAStepOnlyByItsNameOrBesideItsJob) {
  const auto ids = [](const std::string& given) {
    std::string text = "id,submit,duration,gpus\n";
    int submit = 0;
    for (const std::string_view id : split(given, " ")) {
      text += std::string(id) + "," + std::to_string(++submit) + ",60,8\n";
    }
    std::string kept;
    for (const TraceJob& job : parse_trace(text, "t").jobs) kept += job.id + " ";
    return kept;
  };
  EXPECT_EQ(ids("61 61.batch 61.extern 61.0 62_1 62_1.0 63+0 63+0.1"), "61 62_1 63+0 ");
  EXPECT_EQ(ids("61.0 61.1 62 61 60.batch"), "62 61 ");
  EXPECT_EQ(ids("81.0 82.0"), "81 82 ");
  EXPECT_EQ(ids("81.0 81.0 81.1 82.0"), "81 82 ");
  EXPECT_EQ(ids("7.pbs1 8.pbs1 run run.2"), "7.pbs1 8.pbs1 run run.2 ");
}

TEST(Trace, AJobMayBeCalledLikeARemark) {
  const Trace trace = parse_trace(
      "name,id,submit,duration,gpus\ntotal,1,10,60,2\n#2 sweep,2,20,60,2\nsacct test,3,30,60,2\n"
      "# a comment, with a comma\nTotal,,,180,6\n",
      "t");
  EXPECT_THAT(trace.jobs, ElementsAre(TraceJob{"1", 10, 60, 2}, TraceJob{"2", 20, 60, 2},
                                      TraceJob{"3", 30, 60, 2}));
  EXPECT_THAT(
      parse_trace("id,submit,duration,gpus\n,s,s,\n1,10,60,2\n#2,20,60,2\nSum,10,60,2\n", "t").jobs,
      ElementsAre(TraceJob{"1", 10, 60, 2}));
}

TEST(Trace, AQuoteInSacctsFirstColumnIsText) {
  EXPECT_THAT(
      parse_trace("JobName|JobID|Submit|Elapsed|GPUs\n\"a|1|10|60|2\n#5\" b|2|20|60|2\n", "t").jobs,
      ElementsAre(TraceJob{"1", 10, 60, 2}, TraceJob{"2", 20, 60, 2}));
}

TEST(Trace, SlurmdbdsJobTableHasMinutesAndZeroForNever) {
  const Trace trace = parse_trace(
      "id_job,time_submit,time_eligible,time_start,time_end,timelimit,nodes_alloc,gpus\n"
      "1,100,0,110,170,2,2,8\n2,200,210,220,280,4294967295,1,4\n"
      "3,300,300,0,900,60,0,16\n4,400,400,410,0,60,1,8\n",
      "t");
  EXPECT_THAT(trace.jobs, ElementsAre(TraceJob{"1", 100, 60, 8, 2, 120},
                                      TraceJob{"2", 210, 60, 4, 1, kForever}));
  EXPECT_EQ(trace.never_ran, 2);
  EXPECT_THAT(parse_trace("submit,start,end,gpus\n0,0,60,1\n", "t").jobs,
              ElementsAre(TraceJob{"1", 0, 60, 1}));
}

TEST(Trace, FaultsAreNamedWithTheirLine) {
  const std::vector<std::pair<std::string, const char*>> cases{
      {"ReqCPUS|ReqNodes|Submit|Timelimit\n",
       "t:1: there is no column duration or Elapsed, and no column gpus"},
      {"submit,duration,gpus\n01/02/2026,1,1\n",
       "t:2: submit is '01/02/2026', which could have the day"},
      {"submit,duration,gpus\n13/02/2026,1,1\n02/13/2026,1,1\n", "has both dates"},
      {"submit,duration,gpus\n2026-03-01 10:00 CET,1,1\n", "t:2: submit is"},
      {"submit;duration;gpus\n0;3.600;1\n", "t:2: duration is '3.600', which is 3.6 with"},
      {"submit,duration,gpus,name\n0,1,1,\"a\nb\"\n0,1,1,\"c\n", "t:4: a quote is not closed"},
      {"submit,duration,gpus\n0" + std::string(2 << 20, ','), "t:2: the line is over the limit"},
      {"", "t: no header row"},
      {"JobID<SEP>Submit<SEP>Elapsed\n",
       "t:1: no header row, unless this is one with an unknown delimiter"},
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
      {"submit,duration,tres_alloc\n0,1,\"1=8,1001=2\"\n",
       "t:2: tres_alloc is '1=8,1001=2', not a"},
      {"submit;duration;gpus\n0;3\xa0"
       "600;1\n",
       "save the file as UTF-8"},
      {"JobID|Submit|JobName|Elapsed|GPUs\n1|0|a\n2|0|b|60|8\n", "t:2: 3 fields"},
      {"JobID^Submit^Elapsed^GPUs^User\n1^0^60^8^a^b\n", "holds the delimiter '^'"},
      {"Submit|Elapsed|AllocTRES\n0|1|cpu=1\n", "AccountingStorageTRES"},
  };
  for (const auto& each : cases) {
    EXPECT_THAT([&] { parse_trace(each.first, "t"); },
                ThrowsMessage<InputError>(HasSubstr(each.second)));
  }
}

}  // namespace
}  // namespace railyard
