// What the engine tells a job: its line in the SystemComment, and its variables.
#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "plugin/engine/workspace.h"
#include "topo/store/job_note.h"

namespace railyard {

/// When the job was first told to wait, by its own comment.
std::optional<Seconds> waiting_since(const railyard_job& job);

/// Also makes the hold count.
void note_waiting(Workspace& work, const railyard_job& job, const Placement& available,
                  const WaitDecision& decision);

/// `best` has no nodes when there is no placement at all.
void note_never(Workspace& work, const railyard_job& job, std::string_view why,
                const Placement& best);

/// Takes back what note_never said, if it did.
void retract_never(const Workspace& work, const railyard_job& job);

/// `comment` may be null.
void clear_note(const Workspace& work, std::uint32_t job, const char* comment);

/// Judges what the job really got, whoever chose it. Outside shadow mode, also sets its variables.
void note_start(Workspace& work, const railyard_job& job, std::span<const railyard_share> shares);

}  // namespace railyard
