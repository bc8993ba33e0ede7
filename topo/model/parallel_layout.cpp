#include "topo/model/parallel_layout.h"

#include <fmt/core.h>

#include <algorithm>
#include <numeric>

#include "topo/base/error.h"
#include "topo/base/strings.h"

namespace railyard {
namespace {

constexpr std::size_t kLongestLayout = 512;
constexpr std::uint64_t kMostRanks = kMaxNodes * kMaxGpusPerNode;
constexpr double kLeastWeight = 1e-6;
constexpr double kMostWeight = 1e15;
/// By so much a dimension without a weight outweighs the later ones. Llama 3's dp and pp differ by
/// a factor of 9.
constexpr double kOutweighing = 10;

[[noreturn]] void refuse_part(std::string_view part, std::string_view cause) {
  throw InputError(fmt::format("'{}': {}", printable(part), cause));
}

Dimension parse_dimension(std::string_view part, const std::string& name, std::string_view value) {
  const auto* known = std::ranges::find(kParallelismNames, name);
  if (known == kParallelismNames.end()) {
    refuse_part(part, "the names are tp, cp, ep, dp, dp_shard, dp_replicate, pp and comm");
  }
  const std::size_t colon = value.find(':');
  const std::string size = to_lower(trim(value.substr(0, colon)));
  Dimension dimension{static_cast<Parallelism>(known - kParallelismNames.begin()),
                      parse_number<std::uint32_t>(size).value_or(0)};
  if (dimension.size == 0 && size != "auto") {
    refuse_part(part, "the size must be a whole number from 1, or auto");
  }
  if (colon == value.npos) return dimension;
  dimension.weight = parse_number<double>(trim(value.substr(colon + 1))).value_or(0);
  if (dimension.weight >= kLeastWeight && dimension.weight <= kMostWeight) return dimension;
  refuse_part(part, "the weight after the colon must be a number from 0.000001 to 1e15");
}

void add_dimension(std::string_view part, Dimension next, ParallelLayout& layout) {
  for (const Dimension& earlier : layout.dimensions) {
    if (earlier.kind == next.kind) refuse_part(part, "that dimension is given twice");
    if (earlier.size == 0 && next.size == 0) refuse_part(part, "only one size can be auto");
    if (earlier.weight > 0 && next.weight == 0 && next.size != 1) {
      refuse_part(part, "it needs a weight too, since an earlier dimension has one");
    }
  }
  if (std::uint64_t{layout.ranks()} * next.size > kMostRanks) {
    refuse_part(part, fmt::format("that makes more than {} ranks", kMostRanks));
  }
  layout.dimensions.push_back(next);
}

/// The fewest consecutive nodes that hold whole runs of `ranks` consecutive ranks.
std::uint32_t nodes_holding(std::uint32_t ranks, std::uint32_t ranks_per_node) {
  return ranks / std::gcd(ranks, ranks_per_node);
}

/// The members of a ring on one node share their sending among its HCAs, but in an all-to-all each
/// sends to every other node.
Axis axis_of(const Dimension& dimension, std::uint32_t size, std::uint32_t stride) {
  const double on_each_node = static_cast<double>(dimension.size) / size;
  if (dimension.kind == Parallelism::Expert) {
    return {size, stride, Pattern::AllToAll, dimension.weight * (size - 1) / size};
  }
  return {size, stride, dimension.kind == Parallelism::Pipeline ? Pattern::Pipeline : Pattern::Ring,
          dimension.weight / on_each_node};
}

/// What a job has on the nodes that are not spare. A count that is not known is 0.
struct WorkingSize {
  std::uint64_t nodes = 0;
  std::uint64_t tasks = 0;
  std::uint64_t gpus = 0;
  /// One for each GPU, or else for each task.
  std::uint64_t ranks = 0;
};

WorkingSize working_size(JobSize size) {
  std::uint64_t nodes = size.min_nodes;
  for (const auto& [all, each] :
       {std::pair(size.tasks, size.tasks_per_node), std::pair(size.gpus, size.gpus_per_node)}) {
    if (nodes == 0 && each != 0) nodes = (all + each - 1) / each;
  }
  if (nodes == 0 && size.tasks == 0 && size.gpus == 0) nodes = 1;
  std::uint64_t tasks = size.tasks != 0 ? size.tasks : nodes * size.tasks_per_node;
  std::uint64_t gpus = size.gpus != 0 ? size.gpus : nodes * size.gpus_per_node;
  if (gpus == 0) gpus = tasks * size.gpus_per_task;
  if (size.spares < nodes) {
    tasks -= tasks / nodes * size.spares;
    gpus -= gpus / nodes * size.spares;
    nodes -= size.spares;
  }
  if (gpus != 0) return {nodes, tasks, gpus, gpus};
  const bool launches = tasks == 0 || tasks == nodes || (nodes == 0 && size.gpus_per_node != 0);
  return {nodes, tasks, 0, launches ? nodes * size.ranks_per_launcher : tasks};
}

}  // namespace

bool ParallelLayout::is_open() const {
  return std::ranges::find(dimensions, 0U, &Dimension::size) != dimensions.end();
}

std::uint32_t ParallelLayout::ranks() const {
  std::uint32_t product = 1;
  for (const Dimension& dimension : dimensions) product *= std::max(dimension.size, 1U);
  return product;
}

ParallelLayout parse_layout(std::string_view text) {
  if (text.size() > kLongestLayout) {
    throw InputError(fmt::format("it is longer than {} characters", kLongestLayout));
  }
  ParallelLayout layout;
  for (std::string_view part : split(trim(text), ",")) {
    part = trim(part);
    const std::size_t equals = part.find('=');
    if (equals == part.npos) refuse_part(part, "expected NAME=SIZE, as in tp=8,dp=16,pp=4");
    const std::string name = to_lower(trim(part.substr(0, equals)));
    const std::string_view value = trim(part.substr(equals + 1));
    if (name != "comm") {
      add_dimension(part, parse_dimension(part, name, value), layout);
      continue;
    }
    if (layout.communication_share) refuse_part(part, "comm is given twice");
    const double share = parse_number<double>(value).value_or(-1);
    if (share >= 0 && share <= 1) layout.communication_share = share;
    if (!layout.communication_share) {
      refuse_part(part, "the share of time in communication must be from 0 to 1");
    }
  }
  if (layout.dimensions.empty()) throw InputError("expected dimensions, such as tp=8,dp=16,pp=4");
  return layout;
}

std::string to_string(const ParallelLayout& layout) {
  std::string text;
  for (const auto& [kind, size, weight] : layout.dimensions) {
    text += fmt::format("{}{}={}", text.empty() ? "" : ",",
                        kParallelismNames.at(static_cast<std::size_t>(kind)),
                        size == 0 ? "auto" : std::to_string(size));
    if (weight > 0) text += fmt::format(":{}", weight);
  }
  if (layout.communication_share) text += fmt::format(",comm={}", *layout.communication_share);
  return text;
}

ParallelLayout sized_for(ParallelLayout layout, JobSize size) {
  const std::uint64_t ranks = working_size(size).ranks;
  const auto open = std::ranges::find(layout.dimensions, 0U, &Dimension::size);
  if (open != layout.dimensions.end() && ranks <= kMostRanks && ranks % layout.ranks() == 0) {
    open->size = ranks / layout.ranks();
  }
  return layout;
}

void require_fit(ParallelLayout layout, JobSize size) {
  layout = sized_for(std::move(layout), size);
  const std::uint64_t ranks = layout.ranks();
  const auto refuse = [&](const std::string& cause) {
    throw InputError(fmt::format("{} makes {}{} ranks, but {}", to_string(layout),
                                 layout.is_open() ? "a multiple of " : "", ranks, cause));
  };
  if (size.max_nodes > size.min_nodes) {
    refuse(fmt::format("the job may get from {} to {} nodes; ask for one number of them",
                       size.min_nodes, size.max_nodes));
  }
  const WorkingSize job = working_size(size);
  const char* beside = size.spares == 0 ? "" : " beside its spares";
  if (job.ranks != 0 && job.ranks != ranks) {
    refuse(fmt::format("the job asks for {} {}{}{}; the sizes must multiply to that", job.ranks,
                       job.gpus != 0 ? "GPU" : "task", job.ranks == 1 ? "" : "s", beside));
  }
  if (layout.is_open()) return;
  if (job.nodes != 0 && !layout.fits(job.nodes)) {
    refuse(fmt::format("they do not divide evenly among the job's {} nodes{}", job.nodes, beside));
  }
  if (size.gpus_per_node != 0 && ranks % size.gpus_per_node != 0) {
    refuse(fmt::format("they do not fill nodes of {} GPUs", size.gpus_per_node));
  }
}

std::uint32_t tp_ep_span(const ParallelLayout& layout, std::uint32_t nodes) {
  if (!layout.fits(nodes)) return 1;
  std::uint32_t span = 1;
  std::uint32_t ranks = 1;
  for (const Dimension& dimension : layout.dimensions) {
    ranks *= dimension.size;
    const bool close =
        dimension.kind == Parallelism::Tensor || dimension.kind == Parallelism::Expert;
    if (close && dimension.size > 1) span = nodes_holding(ranks, layout.ranks() / nodes);
  }
  return span;
}

NodeGrid::NodeGrid(const ParallelLayout* layout, std::uint32_t nodes) {
  if (layout == nullptr || !layout->fits(nodes)) {
    if (nodes > 1) axes_[count_++] = {.size = nodes};
    return;
  }
  std::uint32_t ranks = 1;
  std::uint32_t stride = 1;
  for (const Dimension& dimension : layout->dimensions) {
    ranks *= dimension.size;
    const std::uint32_t span = nodes_holding(ranks, layout->ranks() / nodes);
    if (span > stride) axes_.at(count_++) = axis_of(dimension, span / stride, stride);
    stride = span;
  }
  const std::span<Axis> axes = std::span(axes_).first(count_);
  double total = 0;
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
    if (axis->load == 0) axis->load = total == 0 ? 1 : kOutweighing * total;
    total += axis->load;
  }
  for (Axis& axis : axes) axis.load /= total;
  std::ranges::sort(axes, {}, [](const Axis& axis) { return std::pair(-axis.load, axis.stride); });
}

}  // namespace railyard
