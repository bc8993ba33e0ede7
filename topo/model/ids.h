// Identifiers that the compiler keeps apart. Each *Id is a position in one of RailMap's vectors.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <type_traits>

namespace railyard {

/// Zero means unknown.
enum class Guid : std::uint64_t {};
enum class NodeId : std::uint32_t {};
enum class GroupId : std::uint32_t {};
enum class SwitchId : std::uint32_t {};
enum class DomainId : std::uint32_t {};
enum class RailId : std::uint8_t {};

/// Bit i stands for rail i.
using RailMask = std::uint32_t;
/// Bit i stands for the GPU that Slurm numbers i on a node.
using GpuMask = std::uint64_t;

template <typename Id>
requires std::is_enum_v<Id>
constexpr std::size_t index_of(Id id) { return static_cast<std::size_t>(id); }

constexpr RailMask rail_bit(RailId rail) { return RailMask{1} << index_of(rail); }

/// "0x" and 16 hex digits.
std::string to_string(Guid guid);

/// Reads up to 16 hex digits, with or without "0x" or the colons that sysfs prints.
std::optional<Guid> parse_guid(std::string_view text);

/// For a device that has a name but no GUID. It is marked as one that no vendor assigns.
Guid guid_for_name(std::string_view name);

}  // namespace railyard
