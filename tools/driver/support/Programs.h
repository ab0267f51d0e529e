// Finds and runs other programs.
#pragma once

#include <string>
#include <vector>

namespace ssmc {

/// The value of an environment variable, or `otherwise` if that is unset or empty.
std::string environmentVariable(const char *name, const std::string &otherwise = "");

/// Runs a program without a shell and returns what it printed. Throws that text if it fails.
std::string runTool(const std::string &program, const std::vector<std::string> &arguments);

/// The program that the variable names or, if it is not set, those of `defaults` that exist.
/// Throws, with the advice, if that is none.
std::vector<std::string> findTools(const char *variable, const std::vector<std::string> &defaults,
                                   const std::string &what, const std::string &advice);

} // namespace ssmc
