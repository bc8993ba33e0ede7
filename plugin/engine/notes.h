// What the engine tells a job: its line in the SystemComment, and its variables.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "plugin/engine/workspace.h"
#include "topo/store/job_note.h"

namespace railyard {

/// The host list of `nodes`, in their order.
std::string hosts_of(const Workspace& work, std::span<const NodeId> nodes);

/// Makes `note` the job's verdict. `comment` is the job's, and may be null.
void write_note(const Workspace& work, std::uint32_t job, const char* comment, const JobNote& note);

/// `comment` may be null.
void clear_note(const Workspace& work, std::uint32_t job, const char* comment);

/// Judges what the job really got, whoever chose it. Outside shadow mode, also sets its variables.
void note_start(Workspace& work, const railyard_job& job, std::span<const railyard_share> shares);

}  // namespace railyard
