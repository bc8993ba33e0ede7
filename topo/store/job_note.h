// Railyard's line in a job's SystemComment. It is the verdict that people read, the record that
// `railyard explain` reads, and the only state of a waiting job, which Slurm saves with the job.
#pragma once

#include <cstdint>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "topo/config/config.h"
#include "topo/model/parallel_layout.h"
#include "topo/place/cost.h"

namespace railyard {

/// Never is only read: releases 0.1 and 0.2 wrote it.
enum class NoteKind : std::uint8_t { Placed, Shadow, Waiting, Never };

struct NotedPlacement {
  /// A host list in rank order; empty where it is left out.
  std::string hosts;
  /// `pods` is not kept. For a job that has started, the ring hops and the slowdown are those of
  /// its tasks as they are numbered.
  Cost cost;
};

struct NotedAvoidance {
  std::string host;
  std::uint32_t rail = 0;
  /// errors, slow, dead, down or miscabled; or nvlink, with no rail.
  std::string fault;
  bool operator==(const NotedAvoidance&) const = default;
};

/// What a waiting job keeps of one node.
struct NotedShare {
  GpuMask gpus = 0;
  std::uint32_t cpus = 0;
  std::uint64_t memory = 0;
  bool operator==(const NotedShare&) const = default;
};

struct JobNote {
  NoteKind kind = NoteKind::Placed;
  /// What the job has; for Waiting what it waits for.
  std::optional<NotedPlacement> placement;
  /// For Shadow what Railyard would have chosen; for Waiting what the job could have now.
  std::optional<NotedPlacement> other;
  /// Lists with commas, for Placed and Shadow. Rails are left out when the job uses them all.
  std::string group_names;
  std::string domain_names;
  std::string rails;
  /// One word: why stock Slurm chose for a Placed job, or why a Waiting job keeps nothing.
  std::string why;
  /// The job's nodes that the map lacks, and that the cost leaves out.
  std::uint32_t unmapped = 0;
  std::vector<NotedAvoidance> avoided;
  std::uint32_t avoided_count = 0;
  /// Seconds that a Placed job waited for its placement, or that a Shadow job would have waited.
  std::int64_t waited = 0;
  /// For Placed, the GPU-seconds that stood idle because the job held them while it waited.
  std::int64_t held_gpu_seconds = 0;
  /// For Waiting, in seconds since the epoch.
  std::optional<std::int64_t> since;
  std::optional<std::int64_t> expected;
  std::optional<std::int64_t> deadline;
  /// For Waiting, the host list of Wait::kept, and what it keeps of each of those nodes.
  std::string kept;
  std::vector<NotedShare> shares;
  /// For Waiting, a digest of the request that this is the verdict on; 0 for any.
  std::uint32_t request = 0;
  /// For Placed and Shadow: its steps number their tasks in rank order, and not in Slurm's.
  bool ordered = false;
  /// Or else Slurm numbers them by its topology, and not by the nodes' names.
  bool by_topology = false;
  /// Or a host file does, which the controller does not see.
  bool by_host_file = false;
  /// The host list of its spare nodes, which `placement` leaves out.
  std::string spares;
  /// An option that could not be read, which only a job that bypasses SPANK can have.
  std::string ignored;
  /// What --rails-layout said, and whether that was ignored because it does not fit the job.
  std::optional<ParallelLayout> layout;
  bool layout_unfit = false;
  /// For Placed and Shadow, what --rails-signal said.
  std::optional<JobSignal> signal;
};

/// The names of JobNote::spares; none where that is damaged.
std::set<std::string> spare_nodes(const JobNote& note);

/// One line, with no line end.
std::string to_note_line(const JobNote& note);

/// Empty when `comment` has no line of Railyard's. Throws InputError for a damaged or newer one.
std::optional<JobNote> find_note(std::string_view comment);

/// Empty too for a line that cannot be read. `comment` may be null.
std::optional<JobNote> readable_note(const char* comment);

/// `comment` with `line` first, in place of Railyard's old line. Other text is kept.
std::string replace_note(std::string_view comment, std::string_view line);

/// Such as 2026-01-31T08:00:00Z.
std::string to_utc_text(std::int64_t time);

}  // namespace railyard
