// The cells of a trace's rows, and the values in them. Each reader is empty for text that it does
// not understand.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace railyard {

/// Trimmed, with empty ones kept. A space as `delimiter` stands for any run of blanks. Except
/// after sacct's '|', a cell may be in double quotes.
std::vector<std::string> split_cells(std::string_view line, char delimiter);

/// A finite number from 0 to 10^12, with a decimal point or comma.
std::optional<double> parse_amount(std::string_view text);

/// Seconds, or a date and time such as 2024-05-01T12:00:00, which is taken for UTC.
std::optional<double> parse_instant(std::string_view text);

/// Seconds, or sacct's [DD-][HH:]MM:SS.
std::optional<double> parse_span(std::string_view text);

/// Takes sacct's K for 1,024.
std::optional<std::uint32_t> parse_quantity(std::string_view text);

/// The GPUs in a TRES list such as "cpu=8,gres/gpu=2,gres/gpu:a100=2".
std::optional<std::uint32_t> gpus_in_tres(std::string_view tres);

/// The value of "node" in such a list.
std::optional<std::uint32_t> nodes_in_tres(std::string_view tres);

}  // namespace railyard
