// Finds and runs other programs.
#pragma once

#include <string>
#include <vector>

namespace ssmc {

/// Runs a program without a shell and returns what it printed. Throws that text if it fails.
std::string runTool(const std::string &program, const std::vector<std::string> &arguments);

/// The program that the variable names or, if it is not set, those of `defaults` that exist.
/// Throws, with the advice, if that is none.
std::vector<std::string> findTools(const char *variable, const std::vector<std::string> &defaults,
                                   const std::string &what, const std::string &advice);

/// The path of `ar`.
std::string findArchiver();

/// The path of `dot`.
std::string findGraphviz();

} // namespace ssmc
