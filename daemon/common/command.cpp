#include "daemon/common/command.h"

#include <fmt/core.h>

#include <CLI/CLI.hpp>
#include <cstdio>
#include <iostream>

#include "topo/base/strings.h"
#include "topo/config/config.h"

namespace railyard {
namespace {

CLI::Option* add_option(CLI::App& app, const std::string& names, const std::string& help,
                        const ValueReader& set) {
  const std::size_t blank = names.find(' ');
  CLI::Option* option = app.add_option_function<std::string>(names.substr(0, blank), set, help);
  return blank == std::string::npos ? option : option->type_name(names.substr(blank + 1));
}

ValueReader naming_errors(std::string_view names, ValueReader read) {
  const std::string last(split(names.substr(0, names.find(' ')), ",").back());
  return [last, read = std::move(read)](const std::string& text) {
    with_subject(last, [&] { read(text); });
  };
}

// CLI11 reads "010" as octal and takes "nan" for a number; a count of nodes means neither.
template <typename Number>
Option add_number(CLI::App& app, const std::string& names, Number& target, const std::string& help,
                  const std::string& kind) {
  const auto set = [&target, names, kind](const std::string& text) {
    const auto number = parse_number<Number>(trim(text));
    if (!number || !std::isfinite(*number)) {
      throw CLI::ValidationError(names, "expected " + kind + ", not '" + printable(text) + "'");
    }
    target = *number;
  };
  return Option(add_option(app, names, help, set)->type_name("N"));
}

std::string usage_fault(const CLI::App& app, const CLI::ParseError& error) {
  const std::vector<CLI::App*> chosen = app.get_subcommands();
  const std::vector<std::string> unknown = app.remaining();
  const bool takes_a_command = app.get_require_subcommand_max() > 0;
  if (takes_a_command && chosen.empty() && !unknown.empty() && !unknown[0].starts_with('-')) {
    return "there is no command '" + printable(unknown[0]) + "'; '" + app.get_name() +
           " --help' lists them";
  }
  const std::string command = chosen.empty() ? "" : " " + chosen[0]->get_name();
  return printable(error.what()) + "; see '" + app.get_name() + command + " --help'";
}

}  // namespace

Option& Option::required() {
  option_->required();
  return *this;
}

Option& Option::one_of(const std::vector<std::string>& words) {
  const std::string list = CLI::detail::join(words, "|");
  option_->type_name(list)->check([words, list](const std::string& word) {
    const bool known = std::find(words.begin(), words.end(), word) != words.end();
    return known ? "" : "expected " + list + ", not '" + printable(word) + "'";
  });
  return *this;
}

Option& Option::range(double least, double most) {
  option_->check([least, most](const std::string& text) {
    const auto number = parse_number<double>(trim(text));
    if (number && *number >= least && *number <= most) return std::string();
    return fmt::format("expected a number from {:.15g} to {:.15g}, not '{}'", least, most,
                       printable(text));
  });
  return *this;
}

Command Command::subcommand(const std::string& name, const std::string& summary) {
  app_->require_subcommand(0, 1);
  return {*app_->add_subcommand(name, summary), *chosen_};
}

Option Command::option(const std::string& names, const ValueReader& read, const std::string& help) {
  return Option(add_option(*app_, names, help, naming_errors(names, read)));
}

Option Command::repeated(const std::string& names, const ValueReader& read,
                         const std::string& help) {
  // Taken one by one: CLI11 would split a bracketed value, which a host list may be.
  CLI::Option* added = add_option(*app_, names, help, [](const std::string&) {});
  added->take_all()->each(naming_errors(names, read));
  if (added->get_positional()) added->expected(0, -1)->allow_extra_args();
  return Option(added);
}

Option Command::option(const std::string& names, std::string& target, const std::string& help) {
  return parsed(names, target, std::identity(), help);
}

Option Command::option(const std::string& names, std::optional<std::string>& target,
                       const std::string& help) {
  return parsed(names, target, std::identity(), help);
}

Option Command::option(const std::string& names, std::vector<std::string>& target,
                       const std::string& help) {
  return repeated(
      names, [&target](const std::string& text) { target.push_back(text); }, help);
}

Option Command::option(const std::string& names, std::uint32_t& target, const std::string& help) {
  return add_number(*app_, names, target, help, "a whole number");
}

Option Command::option(const std::string& names, double& target, const std::string& help) {
  return add_number(*app_, names, target, help, "a number");
}

void Command::flag(const std::string& names, bool& target, const std::string& help) {
  app_->add_flag(names, target, help);
}

void Command::action(Action run) {
  // A subcommand's callback fires before its parent's.
  app_->callback([chosen = chosen_, run = std::move(run)] {
    if (!*chosen) *chosen = run;
  });
}

void print_warning(const std::string& text) { std::cerr << "railyard: " + text + "\n"; }

int run_program(const std::string& name, const std::string& summary, int argc, char** argv,
                const std::function<void(Command&)>& define) {
  CLI::App app(summary, name);
  try {
    app.set_help_flag("--help", "Print this help and exit");
    app.set_version_flag("-V,--version", name + " " RAILYARD_VERSION);
    Action chosen;
    Command root(app, chosen);
    define(root);
    // -h is help, except where a command gives it Slurm's meaning of --noheader.
    std::vector<CLI::App*> commands = app.get_subcommands({});
    commands.push_back(&app);
    for (CLI::App* command : commands) {
      if (command->get_option_no_throw("-h") != nullptr) continue;
      command->set_help_flag("-h,--help", "Print this help and exit");
    }
    app.parse(argc, argv);
    if (!chosen) {
      std::cerr << app.help();
      return static_cast<int>(ExitStatus::BadInput);
    }
    const ExitStatus status = chosen();
    if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0) {
      throw std::runtime_error("cannot write to standard output");
    }
    return static_cast<int>(status);
  } catch (const CLI::Success& request) {
    return app.exit(request);
  } catch (const CLI::ParseError& error) {
    std::cerr << name << ": " << usage_fault(app, error) << '\n';
  } catch (const std::exception& error) {
    std::cerr << name << ": " << error.what() << '\n';
  }
  return static_cast<int>(ExitStatus::BadInput);
}

}  // namespace railyard
