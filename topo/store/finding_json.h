#pragma once

#include <json/value.h>

#include "topo/json/json_field.h"
#include "topo/model/finding.h"

namespace railyard {

/// A finding as the commands print it: what map.json holds of it, with its severity and repair.
Json::Value finding_json(const Finding& finding);

/// Its inverse.
Finding read_finding(const JsonField& json);

}  // namespace railyard
