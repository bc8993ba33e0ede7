// How a training job divides its ranks, and the traffic between nodes that follows from it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

enum class Parallelism : std::uint8_t {
  Tensor,
  Context,
  Expert,
  Data,
  DataShard,
  DataReplicate,
  Pipeline
};
inline constexpr std::array<std::string_view, 7> kParallelismNames{
    "tp", "cp", "ep", "dp", "dp_shard", "dp_replicate", "pp"};

struct Dimension {
  Parallelism kind = Parallelism::Data;
  /// 0 for "auto": whatever the job's size leaves.
  std::uint32_t size = 1;
  /// What each GPU sends for it, in any unit. With 0 it outweighs all later dimensions.
  double weight = 0;
  bool operator==(const Dimension&) const = default;
};

/// The value of --rails-layout. A job has one rank for each GPU.
struct ParallelLayout {
  /// Fastest-varying first, and each kind at most once.
  std::vector<Dimension> dimensions;
  /// The job's share of time in communication, if it says.
  std::optional<double> communication_share;

  /// Whether a size is "auto". At most one is.
  bool is_open() const;
  /// The product of the sizes that are known.
  std::uint32_t ranks() const;
  /// Every node gets as many ranks.
  bool fits(std::size_t nodes) const { return nodes > 0 && !is_open() && ranks() % nodes == 0; }
  bool operator==(const ParallelLayout&) const = default;
};

/// Reads such as "tp=8,dp=auto,pp=4" or "tp=8,pp=4:2,dp=16:19,comm=0.3". Throws InputError that
/// names the bad part, but not the option.
ParallelLayout parse_layout(std::string_view text);

/// One word that parse_layout reads back.
std::string to_string(const ParallelLayout& layout);

/// What a job asks for. A count that is not known is 0.
struct JobSize {
  std::uint64_t min_nodes = 0;
  std::uint64_t max_nodes = 0;
  std::uint64_t gpus = 0;
  std::uint64_t gpus_per_node = 0;
  std::uint64_t gpus_per_task = 0;
  std::uint64_t tasks = 0;
  std::uint64_t tasks_per_node = 0;
  /// So many of its nodes, with their share of the GPUs and tasks, are no part of its layout.
  std::uint64_t spares = 0;
  /// How many ranks a node runs if the job counts no GPUs and has one task there, a launcher.
  std::uint64_t ranks_per_launcher = 0;
};

/// `layout` with its open size filled in. It stays open if no size would do, or `size` does not
/// tell.
ParallelLayout sized_for(ParallelLayout layout, JobSize size);

/// Throws InputError that gives both sizes if no job of that size can have the layout.
void require_fit(ParallelLayout layout, JobSize size);

/// How many consecutive nodes of a job of `nodes` hold whole tp and ep groups: 1 where none leaves
/// its node, or the layout does not fit. It divides `nodes`.
std::uint32_t tp_ep_span(const ParallelLayout& layout, std::uint32_t nodes);

enum class Pattern : std::uint8_t {
  /// Each node sends to the next, and the last to the first.
  Ring,
  /// The same in both directions, as interleaved stages do.
  Pipeline,
  AllToAll,
};

/// A dimension that leaves the node. Its groups have `size` nodes that lie `stride` ranks apart.
struct Axis {
  std::uint32_t size = 1;
  std::uint32_t stride = 1;
  Pattern pattern = Pattern::Ring;
  /// Its share of all that an HCA sends.
  double load = 1;
  bool operator==(const Axis&) const = default;
};

/// A job's nodes as a grid. The sizes of its axes multiply to the number of nodes.
class NodeGrid {
 public:
  /// One ring where `layout` is null or does not fit.
  NodeGrid(const ParallelLayout* layout, std::uint32_t nodes);

  /// Heaviest first. A job of one node has none.
  std::span<const Axis> axes() const { return std::span(axes_).first(count_); }

 private:
  std::array<Axis, kParallelismNames.size()> axes_;
  std::size_t count_ = 0;
};

}  // namespace railyard
