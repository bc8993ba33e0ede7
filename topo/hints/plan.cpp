#include "topo/hints/plan.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <concepts>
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

using Digits = std::vector<std::optional<std::uint8_t>>;

/// Whether a field is written even when it has its default value.
enum class Written : std::uint8_t { Always, IfSet };

/// All between the version and the digests, in their order.
void visit_plan(auto& plan, auto field, auto column) {
  field("job", plan.job_id, Written::Always);
  field("ordered", plan.ordered, Written::IfSet);
  field("spares", plan.spares, Written::IfSet);
  field("grid", plan.grid, Written::IfSet);
  field("gpu", plan.has_gpus, Written::Always);
  field("wiring", plan.wiring, Written::Always);
  field("rails", plan.rails, Written::Always);
  field("dropped", plan.dropped, Written::Always);
  field("nodes", plan.nodes, Written::Always);
  field("leaves", plan.leaves, Written::IfSet);
  column("groups", &PlannedNode::group, Written::Always);
  column("ports", &PlannedNode::ports, Written::Always);
  column("gpus", &PlannedNode::gpu_ports, Written::Always);
  column("extra_gpus", &PlannedNode::extra_gpus, Written::IfSet);
  column("lacking", &PlannedNode::lacking, Written::IfSet);
  column("dead", &PlannedNode::dead, Written::IfSet);
  column("unlinked", &PlannedNode::unlinked, Written::IfSet);
  column("unlinked_ports", &PlannedNode::unlinked_ports, Written::IfSet);
  column("by_hand", &PlannedNode::paired_by_hand, Written::IfSet);
  column("others", &PlannedNode::others, Written::IfSet);
  column("domains", &PlannedNode::domain, Written::IfSet);
}

void append_item(std::string& list, char separator, std::string_view item) {
  if (!list.empty()) list += separator;
  list += item;
}

void require_sound(bool sound) {
  if (!sound) throw InputError("the job's plan is damaged");
}

/// The parts around the first `separator`. The second is `otherwise` when there is none.
std::pair<std::string_view, std::string_view> cut_at(std::string_view text, char separator,
                                                     std::string_view otherwise = {}) {
  const std::size_t at = text.find(separator);
  return {text.substr(0, at), at == text.npos ? otherwise : text.substr(at + 1)};
}

template <typename Number>
Number plan_number(std::string_view text) {
  const auto number = parse_number<Number>(text);
  require_sound(number.has_value());
  return number.value_or(0);
}

std::size_t plan_digit(char digit) {
  const std::size_t value = kPlanDigits.find(digit);
  require_sound(value != kPlanDigits.npos);
  return value;
}

// Each type of value as text, and back.

std::string encode(std::uint64_t number) { return std::to_string(number); }
void decode(std::string_view text, bool& flag) { flag = text == "1"; }
template <std::integral Number>
void decode(std::string_view text, Number& number) {
  number = plan_number<Number>(text);
}

std::string encode(const std::string& name) { return name; }
void decode(std::string_view text, std::string& name) {
  require_sound(is_plan_name(text));
  name = text;
}

std::string encode(RailWiring wiring) { return std::string(kWiringWords.at(index_of(wiring))); }
void decode(std::string_view text, RailWiring& wiring) {
  // Earlier plans had a word of their own for rails on one leaf.
  const auto word = std::ranges::find(kWiringWords, text == "shared" ? "joined" : text);
  require_sound(word != kWiringWords.end());
  wiring = static_cast<RailWiring>(word - kWiringWords.begin());
}

std::string encode(const PlannedPort& port) {
  return port.number == 1 ? port.hca : port.hca + ":" + encode(port.number);
}
void decode(std::string_view text, PlannedPort& port) {
  const auto [hca, number] = cut_at(text, ':', "1");
  decode(hca, port.hca);
  decode(number, port.number);
}

std::string encode(const DroppedRail& dropped) { return dropped.rail + ":" + dropped.node; }
void decode(std::string_view text, DroppedRail& dropped) {
  const auto [rail, node] = cut_at(text, ':');
  decode(rail, dropped.rail);
  decode(node, dropped.node);
}

template <typename Item>
std::string encode(const std::vector<Item>& items) {
  std::string text;
  for (const Item& item : items) append_item(text, ',', encode(item));
  return text;
}
template <typename Item>
void decode(std::string_view text, std::vector<Item>& items) {
  for (const std::string_view item : split(text, ",")) decode(item, items.emplace_back());
  require_sound(items.size() <= kMaxRails);
}

std::string encode(const Digits& numbers) {
  std::string text;
  for (const auto& number : numbers) text += number ? kPlanDigits[*number] : kAbsent;
  return text;
}
void decode(std::string_view text, Digits& numbers) {
  require_sound(text.size() <= kMaxGpusPerNode);
  for (const char digit : text) {
    numbers.emplace_back();
    if (digit != kAbsent) numbers.back() = plan_digit(digit);
  }
}

std::string encode(const std::vector<PlannedNode>& nodes) { return hostlist_of(nodes); }
void decode(std::string_view text, std::vector<PlannedNode>& nodes) try {
  const std::vector<std::string> names = expand_hostlist(text);
  // Each has a digest in the plan's text.
  require_sound(!names.empty() && names.size() <= kMaxPlanBytes / kDigestDigits);
  nodes.resize(names.size());
  for (std::size_t i = 0; i < names.size(); ++i) decode(names[i], nodes[i].name);
} catch (const InputError&) {
  require_sound(false);
}

template <typename Value>
std::string encode_column(const std::vector<PlannedNode>& nodes, Value PlannedNode::*member) {
  std::map<std::string, std::size_t> numbers;
  std::string texts;
  std::string runs;
  for (auto node = nodes.begin(); node != nodes.end();) {
    const auto differs = [&](const PlannedNode& other) { return other.*member != *node.*member; };
    const auto end = std::find_if(node + 1, nodes.end(), differs);
    const auto [entry, is_new] = numbers.try_emplace(encode(*node.*member), numbers.size());
    if (is_new) append_item(texts, '|', entry->first.empty() ? std::string{kAbsent} : entry->first);
    append_item(runs, ',', encode(entry->second));
    if (end - node > 1) runs += "*" + encode(end - node);
    node = end;
  }
  return texts + "@" + runs;
}

template <typename Value>
void decode_column(std::string_view column, std::vector<PlannedNode>& nodes,
                   Value PlannedNode::*member) {
  const auto [texts, runs] = cut_at(column, '@');
  std::vector<PlannedNode> distinct;
  for (const std::string_view text : split(texts, "|")) {
    Value& value = distinct.emplace_back().*member;
    if (text != std::string{kAbsent}) decode(text, value);
  }
  std::size_t next = 0;
  for (const std::string_view run : split(runs, ",")) {
    const auto [number_text, count_text] = cut_at(run, '*', "1");
    const auto number = plan_number<std::size_t>(number_text);
    auto count = plan_number<std::size_t>(count_text);
    require_sound(number < distinct.size() && count <= nodes.size() - next);
    for (; count > 0; --count) nodes[next++].*member = distinct[number].*member;
  }
  require_sound(next == nodes.size());
}

/// What the users of a plan rely on, beyond each field's own form.
void require_consistent(const JobPlan& plan) {
  const std::size_t rails = plan.rails.size();
  std::uint64_t in_grid = 1;
  for (const std::uint32_t size : plan.grid) require_sound((in_grid *= size) <= plan.nodes.size());
  require_sound(plan.spares < plan.nodes.size() &&
                (plan.grid.empty() || in_grid == plan.nodes.size() - plan.spares));
  require_sound(plan.leaves.empty() || plan.leaves.size() == rails);
  for (const PlannedNode& node : plan.nodes) {
    require_sound(has_all(first_bits(rails), node.lacking) && has_all(node.lacking, node.dead));
    require_sound(node.ports.empty() || node.ports.size() + count_bits(node.lacking) == rails);
    require_sound(has_all(node.dead, node.unlinked) &&
                  node.unlinked_ports.size() == count_bits(node.unlinked));
    require_sound(node.extra_gpus.size() <= node.ports.size());
    for (const auto& port : node.gpu_ports) require_sound(!port || *port < node.ports.size());
  }
}

}  // namespace

const PlannedNode* JobPlan::find(std::string_view name) const {
  const auto node = std::ranges::find(nodes, name, &PlannedNode::name);
  return node == nodes.end() ? nullptr : &*node;
}

std::string hostlist_of(std::span<const PlannedNode> nodes) {
  std::vector<std::string> names(nodes.size());
  std::ranges::transform(nodes, names.begin(), &PlannedNode::name);
  return compress_hostlist(names);
}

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
  std::string text = "version=" + encode(kPlanVersion);
  const auto field = [&]<typename Value>(const char* key, const Value& value, Written written) {
    if (written == Written::IfSet && value == Value{}) return;
    text.append(";").append(key).append("=").append(encode(value));
  };
  const PlannedNode blank;
  visit_plan(plan, field, [&](const char* key, auto member, Written written) {
    const auto is_set = [&](const PlannedNode& node) { return node.*member != blank.*member; };
    if (written == Written::IfSet && std::ranges::none_of(plan.nodes, is_set)) return;
    field(key, encode_column(plan.nodes, member), written);
  });
  text += ";digests=";
  for (const PlannedNode& node : plan.nodes) {
    for (std::size_t place = 0; place < kDigestDigits; ++place) {
      text += kPlanDigits[(node.digest >> (kDigitBits * place)) % kPlanDigits.size()];
    }
  }
  return text;
}

JobPlan decode_plan(std::string_view text) {
  require_sound(text.size() <= kMaxPlanBytes);
  std::map<std::string_view, std::string_view> fields;
  for (const std::string_view field : split(trim(text), ";")) fields.insert(cut_at(field, '='));
  if (plan_number<std::uint32_t>(fields["version"]) > kPlanVersion) {
    throw InputError("the job's plan is from a newer Railyard; upgrade Railyard on this node");
  }
  JobPlan plan;
  const auto field = [&](const char* key, auto& value, Written written) {
    if (written == Written::Always || fields.contains(key)) decode(fields[key], value);
  };
  visit_plan(plan, field, [&](const char* key, auto member, Written written) {
    if (written == Written::IfSet && !fields.contains(key)) return;
    decode_column(fields[key], plan.nodes, member);
  });
  const std::string_view digests = fields["digests"];
  require_sound(digests.size() == plan.nodes.size() * kDigestDigits);
  for (std::size_t i = 0; i < digests.size(); ++i) {
    plan.nodes[i / kDigestDigits].digest |= plan_digit(digests[i])
                                            << (i % kDigestDigits * kDigitBits);
  }
  require_consistent(plan);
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
