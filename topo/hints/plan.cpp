#include "topo/hints/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <functional>
#include <map>
#include <unordered_map>

#include "topo/base/bits.h"
#include "topo/base/error.h"
#include "topo/base/hostlist.h"
#include "topo/base/strings.h"

namespace railyard {

// The text is "key=value" fields between semicolons; a reader skips keys that it does not know.
// A column holds a text for each node, as the distinct texts and then runs: "a|b@0*20,1*3".

namespace {

constexpr std::string_view kPlanDigits =
    "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_.";
constexpr std::size_t kDigestDigits = 3;
constexpr std::size_t kDigitBits = 6;
constexpr std::array<std::string_view, 3> kWiringWords = {"joined", "separate", "unknown"};
/// Stands for an empty text in a column, and for a GPU that is not the job's.
constexpr char kAbsent = '~';

void append_item(std::string& list, char separator, std::string_view item) {
  if (!list.empty()) list += separator;
  list += item;
}

template <typename Text>
std::string encode_column(const std::vector<PlannedNode>& nodes, Text text_of) {
  std::map<std::string, std::size_t> numbers;
  std::string texts;
  std::vector<std::pair<std::size_t, std::size_t>> runs;
  for (const PlannedNode& node : nodes) {
    const auto [entry, is_new] = numbers.try_emplace(text_of(node), numbers.size());
    if (is_new) append_item(texts, '|', entry->first.empty() ? std::string{kAbsent} : entry->first);
    if (runs.empty() || runs.back().first != entry->second) runs.emplace_back(entry->second, 0);
    ++runs.back().second;
  }
  std::string order;
  for (const auto& [number, count] : runs) {
    append_item(order, ',', std::to_string(number));
    if (count > 1) order += "*" + std::to_string(count);
  }
  return texts + "@" + order;
}

std::string encode_ports(const std::vector<PlannedPort>& ports) {
  std::string text;
  for (const PlannedPort& port : ports) {
    append_item(text, ',', port.hca);
    if (port.number != 1) text += ":" + std::to_string(port.number);
  }
  return text;
}

std::string encode_digits(const std::vector<std::optional<std::uint8_t>>& numbers) {
  std::string text;
  for (const auto& number : numbers) text += number ? kPlanDigits[*number] : kAbsent;
  return text;
}

void require_sound(bool sound) {
  if (!sound) throw InputError("the job's plan is damaged");
}

template <typename Number>
Number plan_number(std::string_view text) {
  const auto number = parse_number<Number>(text);
  require_sound(number.has_value());
  return number.value_or(0);
}

std::string plan_name(std::string_view text) {
  require_sound(is_plan_name(text));
  return std::string(text);
}

/// The parts around the first `separator`. The second is `otherwise` when there is none.
std::pair<std::string_view, std::string_view> cut_at(std::string_view text, char separator,
                                                     std::string_view otherwise = {}) {
  const std::size_t at = text.find(separator);
  return {text.substr(0, at), at == text.npos ? otherwise : text.substr(at + 1)};
}

/// Sets `member` of every node, and decodes each distinct text once.
template <typename Value, typename Decode>
void decode_column(std::string_view column, std::vector<PlannedNode>& nodes,
                   Value PlannedNode::*member, Decode decode) {
  const auto [texts, runs] = cut_at(column, '@');
  std::vector<Value> values;
  for (const std::string_view text : split(texts, "|")) {
    values.push_back(text == std::string{kAbsent} ? Value{} : decode(text));
  }
  std::size_t next = 0;
  for (const std::string_view run : split(runs, ",")) {
    const auto [number_text, count_text] = cut_at(run, '*', "1");
    const auto number = plan_number<std::size_t>(number_text);
    auto count = plan_number<std::size_t>(count_text);
    require_sound(number < values.size() && count <= nodes.size() - next);
    for (; count > 0; --count) nodes[next++].*member = values[number];
  }
  require_sound(next == nodes.size());
}

std::vector<PlannedPort> decode_ports(std::string_view text) {
  std::vector<PlannedPort> ports;
  for (const std::string_view port : split(text, ",")) {
    const auto [hca, number] = cut_at(port, ':', "1");
    ports.push_back({plan_name(hca), plan_number<std::uint16_t>(number)});
  }
  require_sound(ports.size() <= kMaxRails);
  return ports;
}

std::vector<std::optional<std::uint8_t>> decode_digits(std::string_view text) {
  require_sound(text.size() <= kMaxGpusPerNode);
  std::vector<std::optional<std::uint8_t>> numbers(text.size());
  for (std::size_t i = 0; i < text.size(); ++i) {
    if (text[i] == kAbsent) continue;
    const std::size_t digit = kPlanDigits.find(text[i]);
    require_sound(digit != kPlanDigits.npos);
    numbers[i] = digit;
  }
  return numbers;
}

std::vector<PlannedNode> decode_nodes(std::string_view hostlist, std::string_view digests) {
  std::vector<std::string> names;
  try {
    names = expand_hostlist(hostlist);
  } catch (const InputError&) {
    require_sound(false);
  }
  require_sound(!names.empty() && digests.size() == names.size() * kDigestDigits);
  std::vector<PlannedNode> nodes(names.size());
  for (std::size_t i = 0; i < nodes.size(); ++i) {
    nodes[i].name = plan_name(names[i]);
    for (std::size_t place = 0; place < kDigestDigits; ++place) {
      const std::size_t digit = kPlanDigits.find(digests[i * kDigestDigits + place]);
      require_sound(digit != kPlanDigits.npos);
      nodes[i].digest |= digit << (kDigitBits * place);
    }
  }
  return nodes;
}

}  // namespace

const PlannedPort* port_on_rail(const PlannedNode& node, std::uint32_t rail) {
  if (node.ports.empty() || has_all(node.lacking, bit_at(rail))) return nullptr;
  return &node.ports[count_bits(first_bits(rail) & ~node.lacking)];
}

std::uint32_t guid_digest(std::span<const Guid> guids) {
  std::uint64_t state = 0;
  for (const Guid guid : guids) {
    state = (state ^ static_cast<std::uint64_t>(guid)) * 0x9e3779b97f4a7c15U;
    state = (state ^ (state >> 32)) * 0xbf58476d1ce4e5b9U;
  }
  return state >> (64 - kDigestDigits * kDigitBits);
}

bool asks_for_order(std::string_view text) { return text.find(";ordered=1;") != text.npos; }

bool has_spares(std::string_view text) { return text.find(";spares=") != text.npos; }

bool is_plan_name(std::string_view name) {
  return !name.empty() && name.size() <= kMaxNameLength && std::ranges::all_of(name, [](char c) {
    return c == '-' || kPlanDigits.find(c) != kPlanDigits.npos;
  });
}

std::string plan_variable(std::uint32_t job_id) {
  return std::string(kPlanVariablePrefix) + std::to_string(job_id);
}

std::string encode_plan(const JobPlan& plan) {
  std::string rails;
  for (const std::string& rail : plan.rails) append_item(rails, ',', rail);
  std::string dropped;
  for (const DroppedRail& rail : plan.dropped)
    append_item(dropped, ',', rail.rail + ":" + rail.node);
  std::vector<std::string> names;
  std::string digests;
  for (const PlannedNode& node : plan.nodes) {
    names.push_back(node.name);
    for (std::size_t place = 0; place < kDigestDigits; ++place) {
      digests += kPlanDigits[(node.digest >> (kDigitBits * place)) % kPlanDigits.size()];
    }
  }
  std::string text;
  const auto add = [&](std::string_view key, std::string_view value) {
    append_item(text, ';', key);
    text.append("=").append(value);
  };
  add("version", std::to_string(kPlanVersion));
  add("job", std::to_string(plan.job_id));
  if (plan.ordered) add("ordered", "1");
  if (plan.spares > 0) add("spares", std::to_string(plan.spares));
  std::string grid;
  for (const std::uint32_t size : plan.grid) append_item(grid, ',', std::to_string(size));
  if (!grid.empty()) add("grid", grid);
  add("gpu", plan.has_gpus ? "1" : "0");
  add("wiring", kWiringWords.at(index_of(plan.wiring)));
  add("rails", rails);
  add("dropped", dropped);
  add("nodes", compress_hostlist(names));
  if (!plan.leaves.empty()) add("leaves", encode_digits(plan.leaves));
  const auto column = [&](std::string_view key, auto member, auto encode) {
    add(key, encode_column(plan.nodes, [&](const auto& node) { return encode(node.*member); }));
  };
  const auto rare_column = [&](std::string_view key, auto member, auto encode) {
    const PlannedNode blank;
    const auto is_set = [&](const auto& value) { return value != blank.*member; };
    if (std::ranges::any_of(plan.nodes, is_set, member)) column(key, member, encode);
  };
  const auto encode_mask = [](RailMask mask) { return std::to_string(mask); };
  column("groups", &PlannedNode::group, std::identity{});
  column("ports", &PlannedNode::ports, encode_ports);
  column("gpus", &PlannedNode::gpu_ports, encode_digits);
  rare_column("extra_gpus", &PlannedNode::extra_gpus, encode_digits);
  rare_column("lacking", &PlannedNode::lacking, encode_mask);
  rare_column("dead", &PlannedNode::dead, encode_mask);
  rare_column("unlinked", &PlannedNode::unlinked, encode_mask);
  rare_column("unlinked_ports", &PlannedNode::unlinked_ports, encode_ports);
  rare_column("by_hand", &PlannedNode::paired_by_hand, encode_mask);
  rare_column("others", &PlannedNode::others, encode_ports);
  rare_column("domains", &PlannedNode::domain, std::identity{});
  add("digests", digests);
  return text;
}

JobPlan decode_plan(std::string_view text) {
  require_sound(text.size() <= kMaxPlanBytes);
  std::map<std::string_view, std::string_view> fields;
  for (const std::string_view field : split(trim(text), ";")) fields.insert(cut_at(field, '='));
  if (plan_number<std::uint32_t>(fields["version"]) > kPlanVersion) {
    throw InputError("the job's plan is from a newer Railyard; upgrade Railyard on this node");
  }
  JobPlan plan{.job_id = plan_number<std::uint32_t>(fields["job"]),
               .has_gpus = fields["gpu"] == "1",
               .ordered = asks_for_order(text)};
  // Earlier plans had a word of their own for rails on one leaf.
  if (fields["wiring"] == "shared") fields["wiring"] = "joined";
  const std::size_t wiring =
      std::ranges::find(kWiringWords, fields["wiring"]) - kWiringWords.begin();
  require_sound(wiring < kWiringWords.size());
  plan.wiring = static_cast<RailWiring>(wiring);
  for (const auto rail : split(fields["rails"], ",")) plan.rails.push_back(plan_name(rail));
  for (const auto entry : split(fields["dropped"], ",")) {
    const auto [rail, node] = cut_at(entry, ':');
    plan.dropped.push_back({plan_name(rail), plan_name(node)});
  }
  const std::size_t rails = plan.rails.size();
  require_sound(rails <= kMaxRails && plan.dropped.size() <= kMaxRails);
  plan.nodes = decode_nodes(fields["nodes"], fields["digests"]);
  if (has_spares(text)) plan.spares = plan_number<std::uint32_t>(fields["spares"]);
  std::uint64_t in_grid = 1;
  for (const auto size : split(fields["grid"], ",")) {
    in_grid *= plan.grid.emplace_back(plan_number<std::uint32_t>(size));
    require_sound(in_grid <= plan.nodes.size());
  }
  require_sound(plan.spares < plan.nodes.size() &&
                (plan.grid.empty() || in_grid == plan.nodes.size() - plan.spares));
  decode_column(fields["groups"], plan.nodes, &PlannedNode::group, plan_name);
  decode_column(fields["ports"], plan.nodes, &PlannedNode::ports, decode_ports);
  decode_column(fields["gpus"], plan.nodes, &PlannedNode::gpu_ports, decode_digits);
  const auto rare_column = [&](std::string_view key, auto member, auto decode) {
    if (fields.contains(key)) decode_column(fields[key], plan.nodes, member, decode);
  };
  rare_column("extra_gpus", &PlannedNode::extra_gpus, decode_digits);
  rare_column("lacking", &PlannedNode::lacking, plan_number<RailMask>);
  rare_column("dead", &PlannedNode::dead, plan_number<RailMask>);
  rare_column("unlinked", &PlannedNode::unlinked, plan_number<RailMask>);
  rare_column("unlinked_ports", &PlannedNode::unlinked_ports, decode_ports);
  rare_column("by_hand", &PlannedNode::paired_by_hand, [](auto flag) { return flag == "1"; });
  rare_column("others", &PlannedNode::others, decode_ports);
  rare_column("domains", &PlannedNode::domain, plan_name);
  plan.leaves = decode_digits(fields["leaves"]);
  require_sound(plan.leaves.empty() || plan.leaves.size() == rails);
  for (const PlannedNode& node : plan.nodes) {
    require_sound(has_all(first_bits(rails), node.lacking) && has_all(node.lacking, node.dead));
    require_sound(node.ports.empty() || node.ports.size() + count_bits(node.lacking) == rails);
    require_sound(has_all(node.dead, node.unlinked) &&
                  node.unlinked_ports.size() == count_bits(node.unlinked));
    require_sound(node.extra_gpus.size() <= node.ports.size());
    for (const auto& port : node.gpu_ports) require_sound(!port || *port < node.ports.size());
  }
  return plan;
}

namespace {

/// One of a step's nodes.
struct StepNode {
  std::uint32_t position = 0;
  std::string_view domain;
};

void turn_ring(std::span<StepNode> ring, std::size_t first) {
  const std::string_view domain = ring[first].domain;
  std::size_t begin = first;
  while (begin > 0 && !domain.empty() && ring[begin - 1].domain == domain) --begin;
  std::rotate(ring.begin() + begin, ring.begin() + first, ring.begin() + first + 1);
  std::rotate(ring.begin(), ring.begin() + begin, ring.end());
}

/// Turns all groups of an axis alike, one axis after the other.
void turn_grid(std::span<StepNode> nodes, std::span<const std::uint32_t> grid, std::size_t first) {
  std::size_t stride = 1;
  for (const std::uint32_t size : grid) {
    const std::size_t block = stride * size;
    for (auto begin = nodes.begin(); begin != nodes.end(); begin += block) {
      std::rotate(begin, begin + first / stride % size * stride, begin + block);
    }
    stride = block;
  }
}

}  // namespace

std::vector<std::uint32_t> step_order(const JobPlan& plan, std::span<const std::string> nodes,
                                      bool from_first) {
  std::unordered_map<std::string_view, std::uint32_t> unseen(nodes.size());
  for (std::uint32_t i = 0; i < nodes.size(); ++i) unseen.emplace(nodes[i], i);
  std::vector<StepNode> ranked;
  ranked.reserve(nodes.size());
  const auto take = [&](const PlannedNode& node) {
    const auto entry = unseen.extract(node.name);
    if (entry) ranked.push_back({entry.mapped(), node.domain});
    return !entry.empty();
  };
  const std::size_t places = plan.nodes.size() - plan.spares;
  auto spare = plan.nodes.begin() + places;
  for (const PlannedNode& node : std::span(plan.nodes).first(places)) {
    for (bool filled = take(node); !filled && spare != plan.nodes.end();) filled = take(*spare++);
  }
  const std::size_t filled = ranked.size();
  std::for_each(spare, plan.nodes.end(), take);
  if (ranked.size() != nodes.size()) return {};
  if (from_first && !ranked.empty()) {
    const std::size_t first = std::ranges::find(ranked, 0U, &StepNode::position) - ranked.begin();
    if (first >= filled) {
      std::swap(ranked.front(), ranked[first]);
    } else if (filled == places && !plan.grid.empty()) {
      turn_grid(std::span(ranked).first(filled), plan.grid, first);
    } else {
      turn_ring(std::span(ranked).first(filled), first);
    }
  }
  std::vector<std::uint32_t> order(ranked.size());
  std::ranges::transform(ranked, order.begin(), &StepNode::position);
  return order;
}

// The line has an entry for each run of nodes that follow one another and have as many tasks.
bool fits_pmi_mapping(std::span<const std::uint32_t> order, std::span<const std::uint16_t> tasks) {
  constexpr std::size_t kLongestLine = 1023;
  std::size_t length = std::string_view("cmd=get_result rc=0 value=(vector)\n").size();
  for (std::size_t begin = 0, end = 0; begin < order.size(); begin = end) {
    const std::uint32_t node = order[begin];
    while (end < order.size() && order[end] == node + end - begin &&
           tasks[order[end]] == tasks[node]) {
      ++end;
    }
    length += fmt::formatted_size(",({},{},{})", node, end - begin, tasks[node]);
  }
  return length <= kLongestLine;
}

}  // namespace railyard
