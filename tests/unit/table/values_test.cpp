#include "topo/table/values.h"

#include <gmock/gmock.h>

namespace railyard {
namespace {

TEST(Dates, EverySpellingGivesTheSameMoment) {
  // By date(1).
  constexpr double kMoment = 1772377500;
  for (const char* text :
       {"2026-03-01T15:05:00", "2026-03-01 15:05", "2026/3/1 3:05:00 PM", "20260301T150500Z",
        "2026-03-01 17:05:00.000+02:00", "2026-03-01T09:35-0530", "2026-03-01 16:05 GMT+1",
        "1.3.2026 15:05", "01/03/26 15:05", "01-03-2026 15:05", "1-Mar-26 3:05 p.m.",
        "March 1st, 2026 at 3:05pm", "Sun Mar  1 15:05:00 UTC 2026",
        "Sun, 01 Mar 2026 15:05:00 +0000"}) {
    EXPECT_EQ(parse_date(text, DateOrder::DayFirst).value_or(Date{}).seconds, kMoment) << text;
  }
  EXPECT_EQ(parse_date("3/1/2026 12:00 AM", DateOrder::MonthFirst), parse_date("2026-03-01", {}));
  EXPECT_EQ(parse_date("1.3.2026", DateOrder::MonthFirst), parse_date("2026-03-01", {}));
}

TEST(Dates, OnlyADayInNumbersThatEndsWithItsYearNeedsAnOrder) {
  EXPECT_EQ(parse_date("01/03/2026", std::nullopt), std::nullopt);
  for (const char* text : {"2026/03/01", "1.3.2026", "1 Mar 2026", "Mar. 1, 2026", "2026-Mar-01"}) {
    EXPECT_EQ(parse_date(text, std::nullopt), Date{1772323200}) << text;
  }
}

TEST(Dates, WhatIsNoDateIsRefused) {
  for (const char* text :
       {"", ":", "10:00", "2026-02-29", "2026-13-01", "1969-12-31", "26-03-01", "2026-03-01 25:00",
        "2026-03-01 13:00 pm", "2026-03-01 10:00 CET", "2026-03-01 10:00+99", "2026-03-257",
        "2026-003-01", "12.500.000", "46082.41", "May May 2026"}) {
    EXPECT_EQ(parse_date(text, DateOrder::DayFirst), std::nullopt) << text;
  }
}

}  // namespace
}  // namespace railyard
