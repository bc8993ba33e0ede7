// A summary of jobs for people, for scripts and for Prometheus.
#pragma once

#include <json/value.h>

#include <string>

#include "topo/history/summary.h"

namespace railyard {

std::string report_table(const Summary& summary);

Json::Value report_json(const Summary& summary);

/// One web page with plots, which needs no other file and no network.
std::string report_page(const Summary& summary);

/// Gauges for each partition, all named railyard_jobs*. They name no user.
std::string report_metrics(const Summary& summary);

}  // namespace railyard
