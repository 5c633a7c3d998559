// The kernels that are kept on disk, under damage, a size limit and several writers.
#include <unistd.h>

#include <fstream>
#include <future>

#include "gpu/disk_cache.h"
#include "harness.h"

namespace strided::test {
namespace {

namespace fs = std::filesystem;
using gpu::DiskCache;

const std::string kBinary("a\0b\nc", 5);

void check_damage(const DiskCache& cache) {
  require(!cache.read("key"), "an empty cache has nothing");
  cache.write("key", kBinary);
  require(cache.read("key") == kBinary && !cache.read("other"), "a key gives its own binary");
  const fs::path file = fs::directory_iterator(cache.folder)->path();
  const auto bytes = static_cast<int>(fs::file_size(file));
  for (int byte = 0; byte < bytes; ++byte) {
    cache.write("key", kBinary);
    std::fstream(file, std::ios::in | std::ios::out | std::ios::binary).seekp(byte).put('?');
    require(!cache.read("key"), "a changed byte is noticed");
    cache.write("key", kBinary);
    fs::resize_file(file, byte);
    require(!cache.read("key"), "a short file is noticed");
  }
  const DiskCache unusable{file / "folder"};
  unusable.write("key", kBinary);
  require(!unusable.read("key"), "a folder that cannot be made keeps nothing");
}

void check_limit(const DiskCache& cache) {
  const std::string binary(cache.max_bytes / 3, 'x');
  cache.write("used", binary);
  cache.write("unused", binary);
  std::ofstream(cache.folder / "notes.txt") << binary;
  for (const fs::directory_entry& file : fs::directory_iterator(cache.folder))
    fs::last_write_time(file, file.last_write_time() - std::chrono::hours(1));
  require(cache.read("used").has_value(), "two binaries fit");
  cache.write("new", binary);
  require(cache.read("used") && cache.read("new") && !cache.read("unused"), "the oldest goes");
  require(fs::exists(cache.folder / "notes.txt"), "other files stay");
}

void check_small_writes(const DiskCache& cache) {
  for (int key = 0; key < 300; ++key) {
    cache.write(std::to_string(key), kBinary);
    uintmax_t bytes = 0;
    for (const fs::directory_entry& file : fs::directory_iterator(cache.folder))
      bytes += file.file_size();
    require(bytes <= cache.max_bytes, "the limit holds between two listings");
  }
}

void check_writers(const DiskCache& cache) {
  const std::string binary(50'000, 'x');
  const auto write_and_read = [&] {
    for (int round = 0; round < 50; ++round) {
      cache.write("key", binary);
      require(cache.read("key") == binary, "a reader sees a whole file");
    }
  };
  std::future<void> other = std::async(std::launch::async, write_and_read);
  write_and_read();
  other.get();
}

}  // namespace

void test_disk_cache(const Options& /*options*/) {
  const fs::path folder = fs::temp_directory_path() / ("strided-" + std::to_string(getpid()));
  check_damage({folder / "damage"});
  check_limit({folder / "limit", 3000});
  check_small_writes({folder / "small", 3000});
  check_writers({folder / "writers"});
  fs::remove_all(folder);
}

}  // namespace strided::test
