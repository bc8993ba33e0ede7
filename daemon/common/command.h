// Command lines for all three programs. CLI11 stays behind this header, because it adds many
// seconds to every file that includes it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace CLI {
class App;
class Option;
}  // namespace CLI

namespace railyard {

enum class ExitStatus : std::uint8_t {
  Fine = 0,
  /// Findings, or no placement.
  Findings = 1,
  BadInput = 2,
};

using Action = std::function<ExitStatus()>;
using ValueReader = std::function<void(const std::string&)>;

/// Refines an option that was just added.
class Option {
 public:
  explicit Option(CLI::Option* option) : option_(option) {}
  Option& required();
  Option& one_of(const std::vector<std::string>& words);
  Option& range(double least, double most);

 private:
  CLI::Option* option_;
};

/// A program or one of its subcommands. Targets must outlive parsing, as those of runs() do.
/// `names` is such as "-o,--output FILE", with the word that --help shows for the value, or a bare
/// word for a positional.
class Command {
 public:
  Command(CLI::App& app, Action& chosen) : app_(&app), chosen_(&chosen) {}
  Command subcommand(const std::string& name, const std::string& summary);
  /// `read` gets the value. An InputError from it gets the option's name in front.
  Option option(const std::string& names, const ValueReader& read, const std::string& help);
  /// The same for each value of an option that may be repeated.
  Option repeated(const std::string& names, const ValueReader& read, const std::string& help);
  Option parsed(const std::string& names, auto& target, auto parse, const std::string& help) {
    return option(
        names, [&target, parse](const std::string& text) { target = parse(text); }, help);
  }
  Option option(const std::string& names, std::string& target, const std::string& help);
  /// Sets the target only when the option is given, even with an empty value.
  Option option(const std::string& names, std::optional<std::string>& target,
                const std::string& help);
  /// May be repeated.
  Option option(const std::string& names, std::vector<std::string>& target,
                const std::string& help);
  Option option(const std::string& names, std::uint32_t& target, const std::string& help);
  Option option(const std::string& names, double& target, const std::string& help);
  void flag(const std::string& names, bool& target, const std::string& help);
  /// What to run when the command line selects this command.
  void action(Action run);
  /// The same for a function of its options. It gives those, to serve as targets.
  template <typename Options>
  Options& runs(ExitStatus (*run)(const Options&)) {
    const auto options = std::make_shared<Options>();
    action([options, run] { return run(*options); });
    return *options;
  }

 private:
  CLI::App* app_;
  Action* chosen_;
};

/// One line on standard error, after the name railyard.
void print_warning(const std::string& text);

/// Parses the command line that `define` describes and runs the selected action. Bad usage, an
/// exception and a failed write to standard output each give one line and status 2.
int run_program(const std::string& name, const std::string& summary, int argc, char** argv,
                const std::function<void(Command&)>& define);

}  // namespace railyard
