// A child process, with pipes to its stdin and stdout.
#pragma once

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace emulator {

class Child {
 public:
  explicit Child(std::vector<std::string> command) : errors_(std::tmpfile()) {
    std::array<int, 2> to{};
    std::array<int, 2> from{};
    if (errors_ == nullptr || pipe2(to.data(), O_CLOEXEC) != 0 ||
        pipe2(from.data(), O_CLOEXEC) != 0) {
      throw std::runtime_error("[emulator] Out of file descriptors.");
    }
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, to[0], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, from[1], STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, fileno(errors_), STDERR_FILENO);
    std::vector<char*> words;
    for (std::string& word : command) words.push_back(word.data());
    words.push_back(nullptr);
    const int error = posix_spawnp(&pid_, words[0], &actions, nullptr, words.data(), environ);
    posix_spawn_file_actions_destroy(&actions);
    close(to[0]);
    close(from[1]);
    if (error != 0) throw std::runtime_error("[emulator] Cannot start " + command[0] + ".");
    input_ = fdopen(to[1], "w");
    output_ = fdopen(from[0], "r");
  }

  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;

  ~Child() {
    std::fclose(output_);
    std::fclose(errors_);
  }

  // A write to a child that has died is dropped; the next read reports it.
  void write(const void* data, size_t bytes) { std::fwrite(data, 1, bytes, input_); }

  bool read(void* data, size_t bytes) {
    std::fflush(input_);
    return std::fread(data, 1, bytes, output_) == bytes;
  }

  // Returns the rest of stdout, or throws `context` and stderr if the child failed.
  std::string finish(const std::string& context) {
    std::fclose(input_);
    std::string output = rest_of(output_);
    int status = 0;
    waitpid(pid_, &status, 0);
    if (status == 0) return output;
    std::rewind(errors_);
    throw std::runtime_error(context + "\n" + rest_of(errors_));
  }

 private:
  static std::string rest_of(FILE* file) {
    std::string text;
    for (int c = 0; (c = std::fgetc(file)) != EOF;) text += static_cast<char>(c);
    return text;
  }

  pid_t pid_ = 0;
  FILE* input_ = nullptr;
  FILE* output_ = nullptr;
  FILE* errors_;
};

}  // namespace emulator
