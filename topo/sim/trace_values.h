// The values in a trace's cells. Each reader is empty for text that it does not understand.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace railyard {

/// Empty, or a word such as Unknown or N/A.
bool is_unset_value(std::string_view text);

/// A finite number from 0 to 10^13. `decimal` is '.' or ','. The other of the two, a space or an
/// apostrophe may part its thousands.
std::optional<double> parse_amount(std::string_view text, char decimal);

/// In seconds: sacct's [DD-][HH:]MM:SS, or with units, as in "1h30m" and "2 days, 3:00:00".
std::optional<double> parse_span(std::string_view text);

/// Takes sacct's K for 1,024.
std::optional<std::uint32_t> parse_quantity(std::string_view text);

/// The GPUs in a TRES list such as "cpu=8,gres/gpu=2,gres/gpu:a100=2".
std::optional<std::uint32_t> gpus_in_tres(std::string_view tres);

/// The value of "node" in such a list.
std::optional<std::uint32_t> nodes_in_tres(std::string_view tres);

}  // namespace railyard
