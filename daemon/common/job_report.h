// A summary of jobs for people, for scripts and for Prometheus.
#pragma once

#include <json/value.h>

#include <string>

#include "topo/history/summary.h"

namespace railyard {

std::string report_table(const Summary& summary);

Json::Value report_json(const Summary& summary);

/// Gauges for each partition, all named railyard_jobs*. They name no user.
std::string report_metrics(const Summary& summary);

}  // namespace railyard
