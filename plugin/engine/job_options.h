// What a job's options ask for. The SPANK plugin refuses bad values, but a job that bypasses it may
// have any, and those count as not given.
#pragma once

#include <optional>
#include <span>
#include <string>

#include "plugin/engine/engine.h"
#include "topo/model/parallel_layout.h"
#include "topo/place/settings.h"

namespace railyard {

std::optional<RailsMode> rails_option(const railyard_job& job);

/// Of a job with `count` nodes.
std::uint32_t spares_of(const railyard_job& job, std::uint32_t count);

/// With its open size filled in for `count` nodes that are like `nodes`, if a size fits.
std::optional<ParallelLayout> layout_of(const railyard_job& job, std::uint32_t count,
                                        std::span<const railyard_node> nodes);

/// Whether the job's steps are to number their tasks in rank order.
bool orders_tasks(const railyard_job& job, const PlaceSettings& settings);

/// One option that counts as not given to a job with `count` nodes, as it was written, or nothing.
std::string ignored_option(const railyard_job& job, std::uint32_t count);

}  // namespace railyard
