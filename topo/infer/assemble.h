#pragma once

#include "topo/infer/survey.h"

namespace railyard::inference {

/// The map of a finished survey, with its findings and those of pairing GPUs with HCAs.
RailMap assemble_map(const Survey& survey, const InferInput& input, std::vector<Finding> findings);

/// Switches above the leaves that the previous map has and the fabric lacks, unless new ones have
/// taken their place. They stay in the map, with no trunks.
std::vector<Switch> lost_switches(const Survey& survey, const RailMap* previous);

}  // namespace railyard::inference
