// native_tests [--seed N] [--effort PERCENT] [TEST...]
//
// Runs the tests, or those named, in a child process for each instruction set that the machine has.
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <map>

#include "cpu/kernel.h"
#include "harness.h"

namespace strided::test {
namespace {

const std::map<std::string, void (*)(const Options&)> kTests{
    {"loops", test_random_loops},  {"large", test_large_loops},     {"ops", test_every_op},
    {"ulp", test_ulp_bound},       {"sums", test_long_sums},        {"pool", test_pool},
    {"fork", test_fork},           {"merged", test_merged_steps},   {"tuning", test_autotuning},
    {"caches", test_small_caches}, {"plans", test_candidate_plans}, {"disk", test_disk_cache},
};

bool run_tests(const std::vector<std::string>& names, const Options& options) {
  bool passed = true;
  for (const auto& [name, test] : kTests) {
    if (!names.empty() && std::ranges::count(names, name) == 0) continue;
    std::string outcome = "ok";
    try {
      test(options);
    } catch (const std::exception& error) {
      outcome = std::string("FAILED: ") + error.what();
      passed = false;
    }
    std::printf("%-8s %-5s %s\n", cpu::instruction_set().c_str(), name.c_str(), outcome.c_str());
    std::fflush(stdout);
  }
  return passed;
}

int run_all(const std::vector<std::string>& arguments) {
  Options options;
  std::vector<std::string> names;
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (arguments[i] == "--seed") {
      options.seed = std::stoull(arguments.at(++i));
    } else if (arguments[i] == "--effort") {
      options.effort = std::stoi(arguments.at(++i));
    } else {
      require(kTests.contains(arguments[i]), "no test is named " + arguments[i]);
      names.push_back(arguments[i]);
    }
  }
  if (cpu::instruction_sets().size() == 1) return run_tests(names, options) ? 0 : 1;
  int failures = 0;
  for (const std::string& set : cpu::instruction_sets()) {
    if (fork() == 0) {
      cpu::set_instruction_set(set);
      return run_tests(names, options) ? 0 : 1;
    }
    int status = 1;
    wait(&status);
    if (WIFSIGNALED(status))
      std::printf("%-8s ended by signal %d\n", set.c_str(), WTERMSIG(status));
    std::fflush(stdout);
    failures += status != 0 ? 1 : 0;
  }
  return failures;
}

}  // namespace
}  // namespace strided::test

int main(int count, char** arguments) {
  try {
    return strided::test::run_all({arguments + 1, arguments + count});
  } catch (const std::exception& error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
  }
}
