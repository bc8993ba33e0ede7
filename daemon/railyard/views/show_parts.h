// What the views of `railyard show` have in common.
#pragma once

#include <json/value.h>

#include <cstdint>
#include <string>
#include <vector>

#include "topo/base/table.h"
#include "topo/model/rail_map.h"

namespace railyard {

/// The set bits, lowest first.
std::vector<std::uint32_t> bit_numbers(std::uint64_t bits);

/// Rising numbers in Slurm's manner, such as "0-3,6".
std::string number_ranges(const std::vector<std::uint32_t>& numbers);

Tone tone_of(Health health);

/// An array, even an empty one.
template <typename Values>
Json::Value json_list(const Values& values) {
  Json::Value list = Json::arrayValue;
  for (const auto& value : values) list.append(value);
  return list;
}

}  // namespace railyard
