// The command line. CLI11 is slow to compile, so only this file includes it.
#include "tools/driver/cache/CacheFolder.h"
#include "tools/driver/toolchain/Toolchain.h"
#include "tools/driver/tune/TuningFile.h"
#include "tools/ssmc/Commands.h"

#include "llvm/ADT/StringExtras.h"
#include "llvm/Support/ErrorHandling.h"
#include "llvm/Support/JSON.h"
#include "llvm/Support/Signals.h"
#include "llvm/Support/Threading.h"

#include <CLI/CLI.hpp>

#include <iostream>

namespace ssmc {
namespace {

/// An option that takes a value, for which `placeholder` stands in the help.
template <class T>
CLI::Option *addValue(CLI::App &app, const char *name, const std::string &placeholder, T &value,
                      const char *help) {
  return app.add_option(name, value, help)->type_name(placeholder);
}

CLI::Option *addChoice(CLI::App &app, const char *name, const std::vector<std::string> &choices,
                       std::string &value, const char *help) {
  return addValue(app, name, llvm::join(choices, "|"), value, help)
      ->check(CLI::IsMember(choices).description(""));
}

/// Reads "batch=4,length=100".
std::map<std::string, int64_t> parseSizes(const std::string &text) {
  std::map<std::string, int64_t> sizes;
  for (const llvm::StringRef item : llvm::split(text, ',')) {
    const auto [name, number] = item.split('=');
    int64_t value = 0;
    if (name.trim().empty() || number.trim().getAsInteger(10, value))
      throw CLI::ValidationError("--sizes", "give names and integers, as in batch=4,length=100");
    if (!sizes.try_emplace(name.trim().str(), value).second)
      throw CLI::ValidationError("--sizes", "a size is given twice");
  }
  return sizes;
}

class CommandLine {
public:
  CommandLine() {
    app.name("ssmc");
    app.description("Compiles a PyTorch model's graph to fused CPU or CUDA code, forward and "
                    "backward.\nWrite the graph with ssmc.export(model, (x,), \"model.json\").\n");
    app.footer("`ssmc COMMAND --help` gives a command's options and examples.\n\n"
               "Environment:\n"
               "  SSMC_CACHE     The kernel cache (default: ~/.cache/ssmc)\n"
               "  SSMC_CACHE_MB  Its greatest size (default: 2048)\n"
               "  SSMC_CXX       The C++ compiler (default: c++)\n"
               "  SSMC_JOBS      How many compilers run at once (default: one for each core)\n"
               "  SSMC_NVCC      The CUDA compiler (default: nvcc)\n"
               "  SSMC_TUNE      The seconds for timing algorithms, or off (default: 20)");
    app.set_version_flag("--version", "ssmc " SSMC_VERSION, "Print the version and exit");
    app.add_flag("--list-ops", listOps, "Print the ops that ssmc can compile, and exit");
    app.add_flag("--cmake-dir", cmakeDir, "Print the folder of ssmc's CMake package, and exit");
    addValue(app, "--nvcc-command", "ARCH", nvccArch,
             "Print nvcc and the options that kernels get, one to a line, and exit");
    addValue(app, "--cxx-command", "ARCH", cxxArch, "The same for the C++ compiler and CPU kernels")
        ->excludes("--nvcc-command");
    // These two serve the Python package, and are left out of the help.
    app.add_option("--load-recordings", loadKey)->group("");
    app.add_option("--store-recordings", storeKey)->group("");
    app.require_subcommand(0, 1);
    options.threads = llvm::hardware_concurrency().compute_thread_count();
    addCompile();
    addRun();
    addCheck();
    addBench();
    addExplain();
    addTune();
    addTrial();
  }

  int execute(int argc, char **argv) {
    try {
      app.parse(argc, argv);
    } catch (const CLI::ParseError &error) {
      return app.exit(error) == 0 ? 0 : usageStatus;
    }
    if (listOps)
      return printLines(supportedOps());
    if (cmakeDir)
      return printLines({installedPath("lib/cmake/ssmc")});
    if (const std::string arch = nvccArch + cxxArch; !arch.empty())
      return printLines(
          Toolchain(cxxArch.empty() ? Target::Cuda : Target::Cpu, arch).programCommand());
    if (!loadKey.empty()) {
      std::cout << CacheFolder::use(CacheFolder().recordingsFile(loadKey)).value_or("");
      return 0;
    }
    if (!storeKey.empty()) {
      const CacheFolder folder;
      folder.offer(readFile("/dev/stdin"), folder.recordingsFile(storeKey));
      return 0;
    }
    if (!command) {
      std::cerr << app.help();
      return usageStatus;
    }
    if (target == "cuda") {
      options.arch = cudaArchitecture(options.arch);
      options.compile.target =
          Target(Target::Cuda, std::stoi(options.arch.substr(3)), options.arch == "sm_90a");
    }
    options.compile.fuse = !noFuse;
    options.compile.backward =
        command == runCommand ? backward : !noBackward && options.compile.stream == 0;
    options.compile.fusedProducts = products == "fused";
    if (products != "library" && products != "fused" && options.compile.algorithm.empty())
      options.compile.algorithm = products;
    options.compile.repeatChecks = !noRepeatedChecks;
    if (!options.tuning.empty()) {
      options.compile.tuning =
          parseTuning(readFile(options.tuning), options.tuning, options.compile.target);
      options.compile.listsProblems = true;
    }
    command(options);
    return 0;
  }

private:
  using Command = void (*)(const Options &);

  static constexpr int usageStatus = 2;

  static int printLines(const std::vector<std::string> &lines) {
    std::cout << llvm::join(lines, "\n") << "\n";
    return 0;
  }

  CLI::App &addCommand(const char *name, Command action, const char *summary, const char *footer) {
    CLI::App &sub = *app.add_subcommand(name, summary);
    sub.footer(footer)->callback([this, action] { command = action; });
    CLI::Option *graphs =
        action == compileCommand
            ? sub.add_option("graphs", options.graphs,
                             "Graphs from ssmc.export: the library's entry points")
            : sub.add_option_function<std::string>(
                  "graph", [this](const std::string &path) { options.graphs = {path}; },
                  "A graph from ssmc.export");
    graphs->type_name("FILE")->required();
    addChoice(sub, "--target", {"cpu", "cuda"}, target, "Where the code runs (default: cpu)");
    sub.add_flag("--no-fuse", noFuse, "Turn every fusion off");
    sub.add_option_function<std::string>(
           "--sizes", [this](const std::string &text) { options.compile.sizes = parseSizes(text); },
           action == compileCommand ? "The values of symbolic sizes. A library then takes no others"
                                    : "The values of symbolic sizes (default: as in the inputs)")
        ->type_name("NAME=N,...");
    addValue(sub, "--derivative", "N", options.compile.derivative,
             "Take the Nth derivative as the model: 1 makes backward a double backward")
        ->check(CLI::Range(0, 8).description(""));
    sub.add_flag(
        "--no-repeat-checks", noRepeatedChecks,
        "Leave the model's own checks out of a derivative, if they have been made already");
    addChoice(sub, "--convolution", {"fft", "tensor-fft", "chunked"}, options.compile.algorithm,
              "Use this algorithm wherever it applies (default: the cheapest)")
        ->envname("SSMC_CONVOLUTION");
    addChoice(sub, "--products", {"library", "fused", "fused-64x64", "hopper", "hopper-128x256"},
              products,
              "CUDA, half precision: cuBLASLt, ssmc's own with any epilogue, or sm_90a's kernels")
        ->envname("SSMC_PRODUCTS");
    if (action != tuneCommand)
      addValue(sub, "--tuning", "FILE", options.tuning, "Choose algorithms as `ssmc tune` found");
    addValue(sub, "--arch", "ARCH", options.arch,
             action == compileCommand || action == explainCommand
                 ? "CUDA: sm_75 or later (default: this machine's GPU, else sm_80). CPU: a "
                   "-march value (default: portable, which suits any x86-64 processor)"
                 : "As for compile, but one that runs here (default: this machine's own)");
    if (action == compileCommand || action == explainCommand || action == runCommand ||
        action == tuneCommand) {
      addValue(sub, "--stream", "N", options.compile.stream,
               "Take up to N steps of a causal model at a time, and carry its state")
          ->check(CLI::Range(int64_t{1}, int64_t{1} << 30).description(""))
          ->excludes("--derivative");
      addValue(sub, "--hops", "N", options.compile.hops,
               "The hops in the block that is run, explained or planned (default: the most)")
          ->check(CLI::Range(int64_t{1}, int64_t{1} << 30).description(""))
          ->needs("--stream");
    }
    if (action != runCommand)
      sub.add_flag("--no-backward", noBackward, "Leave out backward, and save nothing for it");
    return sub;
  }

  CLI::Option *addThreads(CLI::App &sub) {
    return addValue(sub, "--threads", "N", options.threads, "CPU threads (default: every core)")
        ->check(CLI::Range(1, 4096).description(""));
  }

  void addExecutionOptions(CLI::App &sub) {
    addValue(sub, "--inputs", "FILE", options.inputs,
             "Safetensors that replace, by name, those beside the graph");
    addThreads(sub);
    addValue(sub, "--seed", "N", options.seed, "The seed of random ops and cotangents (default: 0)")
        ->check(CLI::Range(int64_t{0}, (int64_t{1} << 53) - 1).description(""));
  }

  void addCompile() {
    CLI::App &sub = addCommand(
        "compile", compileCommand, "Write source, a C header, libraries and a CMake package",
        "Examples:\n"
        "  ssmc compile model.json -o out\n"
        "  ssmc compile model.json -o out --target cuda --arch sm_90     # needs no GPU\n"
        "  ssmc compile model.json -o out --target cuda --source-only    # nor nvcc\n"
        "  ssmc compile model.json -o out --add-stream 64                # also block by block\n"
        "  ssmc compile train.json infer.json -o out --name speech       # shared weights");
    CLI::Option *output = addValue(sub, "-o,--output", "DIR", options.output,
                                   "A new or empty folder, or an earlier output");
    addValue(sub, "--name", "NAME", options.name, "The library's name (default: the first graph's)")
        ->needs(output);
    sub.add_flag("--add-double-backward", options.addDoubleBackward,
                 "Also GRAPH_gradient_forward, which gives the gradients, and its backward")
        ->needs(output)
        ->excludes("--no-backward", "--stream");
    addValue(sub, "--add-stream", "[FILE=]N", options.addedStreams,
             "Also GRAPH_streamN_forward, for each graph or the named one; may be repeated")
        ->allow_extra_args(false)
        ->needs(output)
        ->excludes("--derivative");
    sub.add_flag("--source-only", options.sourceOnly,
                 "Run no compiler; the CMake package builds the libraries");
    addValue(sub, "--plan", "FILE", options.plan,
             "Fill the kernel cache and write a plan, as Python does")
        ->excludes(output);
    sub.add_flag("--progress", options.progress, "Print \"DONE TOTAL\" as each kernel is compiled");
  }

  void addRun() {
    CLI::App &sub = addCommand(
        "run", runCommand, "Run a graph on tensors from safetensors files",
        "Results are named OUTPUT, update.INPUT and gradient.INPUT.\n\n"
        "Examples:\n"
        "  ssmc run model.json                   # on model.safetensors\n"
        "  ssmc run model.json --inputs batch.safetensors --backward -o results.safetensors");
    addExecutionOptions(sub);
    sub.add_flag("--backward", backward,
                 "Also run backward, on cotangent.OUTPUT from --inputs or else on ones");
    sub.add_flag("--interpret", options.interpret,
                 "Compile nothing: run the float64 interpreter, and round its results");
    addValue(sub, "-o,--output", "FILE", options.output, "Write the results as safetensors");
  }

  void addCheck() {
    addExecutionOptions(addCommand(
        "check", checkCommand, "Compare the compiled code with the float64 interpreter",
        "A result passes if its relative L2 error is at most twice that of rounding every op,\n"
        "or 1e-5 (1e-10 for float64). Integers and bool must be exact.\n\n"
        "Examples:\n"
        "  ssmc check model.json\n"
        "  ssmc check model.json --target cuda --no-fuse"));
  }

  void addBench() {
    CLI::App &sub = addCommand("bench", benchCommand, "Time each launch and each source line",
                               "Examples:\n"
                               "  ssmc bench model.json\n"
                               "  ssmc bench model.json --no-fuse --threads 1");
    addExecutionOptions(sub);
    addValue(sub, "--seconds", "S", options.seconds, "How long to measure (default: 1)")
        ->check(CLI::Range(0.0, 3600.0).description(""));
  }

  void addExplain() {
    CLI::App &sub = addCommand(
        "explain", explainCommand, "Print hazards, fusions, launches and memory",
        "Without --time it compiles no kernel, and needs neither a compiler nor a GPU.\n\n"
        "Examples:\n"
        "  ssmc explain model.json\n"
        "  ssmc explain model.json --time\n"
        "  ssmc explain model.json --target cuda\n"
        "  ssmc explain model.json --draw fusion.svg");
    addValue(sub, "--inputs", "FILE", options.inputs,
             "Safetensors whose shapes give the values of symbolic sizes");
    addValue(sub, "--draw", "FILE", options.drawing,
             "Draw the launches before and after fusion: .svg, .png, .pdf or .dot");
    CLI::Option *time = sub.add_flag(
        "--time", options.time, "Also time each source line, and say what would make it faster");
    addThreads(sub)->needs(time);
    // The Python package explains its plans, which follow the trials in the cache.
    sub.add_flag("--as-planned", options.asPlanned)->group("");
  }

  void addTune() {
    CLI::App &sub =
        addCommand("tune", tuneCommand, "Compare and time algorithms on this machine",
                   "Examples:\n"
                   "  ssmc tune model.json --target cuda -o tuning.json\n"
                   "  ssmc compile model.json --target cuda --tuning tuning.json -o out");
    addValue(sub, "-o,--output", "FILE", options.output, "Write the results, for --tuning");
  }

  /// The tuner runs this itself, and it is left out of the help.
  void addTrial() {
    CLI::App &sub = *app.add_subcommand("trial")->group("");
    sub.callback([this] { command = trialCommand; });
    sub.add_option_function<std::string>(
           "sample", [this](const std::string &path) { options.graphs = {path}; })
        ->required();
    sub.add_option("algorithms", options.algorithms)->required();
    sub.add_option("--target", target);
    sub.add_option("--arch", options.arch);
    sub.add_flag("--time", options.time);
  }

  CLI::App app;
  Options options;
  Command command = nullptr;
  std::string target, products, nvccArch, cxxArch, loadKey, storeKey;
  bool listOps = false, cmakeDir = false;
  bool noFuse = false, backward = false, noBackward = false, noRepeatedChecks = false;
};

/// LLVM and MLIR are built without exceptions, so nothing can be unwound through them.
[[noreturn]] void runOutOfMemory() {
  std::cerr << "ssmc: error: out of memory\n";
  llvm::sys::RunInterruptHandlers(); // Removes temporary files.
  std::_Exit(1);
}

} // namespace
} // namespace ssmc

int main(int argc, char **argv) {
  std::set_new_handler(ssmc::runOutOfMemory);
  llvm::install_bad_alloc_error_handler([](void *, const char *, bool) { ssmc::runOutOfMemory(); });
  try {
    const int status = ssmc::CommandLine().execute(argc, argv);
    if (!std::cout.flush())
      throw ssmc::Failure("ssmc", "cannot write to standard output");
    return status;
  } catch (const ssmc::Failure &failure) {
    // A message can quote part of a file that is not text.
    std::cerr << llvm::json::fixUTF8(llvm::StringRef(failure.what()).rtrim()) << "\n";
  } catch (const std::bad_alloc &) {
    ssmc::runOutOfMemory();
  } catch (const std::exception &error) {
    std::cerr << "ssmc: error: " << error.what() << "\n";
  }
  return 1;
}
