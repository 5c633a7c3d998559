// One Linux binary serves mlx[cpu] and mlx[cuda], and builds with no CUDA toolkit. So all that is
// CUDA's is looked up at run time, in libmlx and in the libraries that it has loaded. MLX's
// public precompiled_cuda_kernel would hash the cubin at each launch, and allows no donation, no
// scratch memory and only one launch for a node.
#include <dlfcn.h>

#include <array>
#include <atomic>
#include <future>
#include <limits>
#include <map>
#include <memory>
#include <mutex>
#include <regex>
#include <stdexcept>
#include <tuple>
#include <unordered_map>
#include <utility>
#include <vector>

#include "cpu/kernel.h"
#include "gpu/disk_cache.h"
#include "host/gpu.h"
#include "host/releases.h"
#include "mlx/device.h"
#include "mlx/ops.h"
#include "mlx/primitives.h"

namespace strided::gpu {
namespace {

// An H100 holds 8 of our threadgroups on each of its 132 multiprocessors.
constexpr int kGroupsForEachMultiprocessor = 8;

// Asking for so many on a multiprocessor lets a thread have 64 registers. CUDA's compiler otherwise
// aims for 32, and gets there by waiting for one load before it issues the next.
constexpr int kResidentGroups = 4;
// A kernel that spills more is quicker with twice the registers (benchmarks/steps.py, H100).
constexpr int kMaxSpilledBytes = 128;

constexpr int kStaticSharedBytes = 48 << 10;

// As in the CUDA driver's API, and in mlx/backend/cuda/allocator.h.
enum DeviceAttribute : uint8_t { kMultiprocessors = 16, kMajor = 75, kMinor = 76 };
struct Dim3 {
  unsigned x, y, z;
};
struct CudaBuffer {
  std::byte* data;
};

void* find_symbol(const char* name) {
  static void* const library = [] {
    Dl_info info{};
    dladdr(reinterpret_cast<void*>(&mx::default_device), &info);
    return dlopen(info.dli_fname, RTLD_NOW | RTLD_NOLOAD);
  }();
  void* const symbol = dlsym(library, name);
  if (symbol == nullptr) {
    throw std::runtime_error("[mlx_strided] MLX's CUDA build must provide " + std::string(name) +
                             ", got none.");
  }
  return symbol;
}

// Takes the type of the function pointer that it initialises.
struct Find {
  const char* name;
  template <typename Function>
  operator Function*() const {
    return reinterpret_cast<Function*>(find_symbol(name));
  }
};

struct Api {
  int (*create_program)(void**, const char*, const char*, int, const void*,
                        const void*) = Find{"nvrtcCreateProgram"};
  int (*version)(int*, int*) = Find{"nvrtcVersion"};
  int (*compile_program)(void*, int, const char* const*) = Find{"nvrtcCompileProgram"};
  int (*log_size)(void*, size_t*) = Find{"nvrtcGetProgramLogSize"};
  int (*log)(void*, char*) = Find{"nvrtcGetProgramLog"};
  int (*cubin_size)(void*, size_t*) = Find{"nvrtcGetCUBINSize"};
  int (*cubin)(void*, char*) = Find{"nvrtcGetCUBIN"};
  int (*destroy_program)(void**) = Find{"nvrtcDestroyProgram"};
  int (*attribute)(int*, int, int) = Find{"cuDeviceGetAttribute"};
  int (*load_module)(void**, const void*) = Find{"cuModuleLoadData"};
  int (*unload_module)(void*) = Find{"cuModuleUnload"};
  int (*module_function)(void**, void*, const char*) = Find{"cuModuleGetFunction"};
  // mlx::core::cu::get_command_encoder, and the encoder's methods.
  void* (*encoder)(mx::Stream) = Find{"_ZN3mlx4core2cu19get_command_encoderENS0_6StreamE"};
  void (*set_input)(void*, const mx::array&) = Find{
      "_ZN3mlx4core2cu14CommandEncoder15set_input_arrayERKNS0_5arrayE"};
  void (*set_output)(void*, const mx::array&) = Find{
      "_ZN3mlx4core2cu14CommandEncoder16set_output_arrayERKNS0_5arrayE"};
  void (*add_kernel)(void*, void*, Dim3, Dim3, Dim3, unsigned, void**) = Find{
      "_ZN3mlx4core2cu14CommandEncoder19add_kernel_node_rawEP9CUfunc_st4dim3S5_S5_jPPv"};
  void (*when_done)(void*, std::function<void()>) = Find{
      "_ZN3mlx4core2cu14CommandEncoder21add_completed_handlerESt8functionIFvvEE"};
  void (*commit)(void*) = Find{"_ZN3mlx4core2cu14CommandEncoder6commitEv"};
};

const Api& api() {
  static const Api instance;
  return instance;
}

// What only a pipeline that is not permanent needs.
struct MarkerApi {
  int (*create_graph)(void**, unsigned) = Find{"cuGraphCreate"};
  int (*destroy_graph)(void*) = Find{"cuGraphDestroy"};
  int (*create_object)(void**, void*, void (*)(void*), unsigned,
                       unsigned) = Find{"cuUserObjectCreate"};
  int (*release_object)(void*, unsigned) = Find{"cuUserObjectRelease"};
  int (*retain_object)(void*, void*, unsigned, unsigned) = Find{"cuGraphRetainUserObject"};
  void (*add_graph)(void*,
                    void*) = Find{"_ZN3mlx4core2cu14CommandEncoder14add_graph_nodeEP10CUgraph_st"};
};

const MarkerApi& marker_api() {
  static const MarkerApi instance;
  return instance;
}

void check(int status, const char* call) {
  if (status != 0) {
    throw std::runtime_error("[mlx_strided] " + std::string(call) + " must succeed, got error " +
                             std::to_string(status) + ".");
  }
}

int attribute(DeviceAttribute which, const mx::Stream& stream) {
  int value = 0;
  check(api().attribute(&value, which, stream.device.index), "cuDeviceGetAttribute");
  return value;
}

struct Binary {
  std::string cubin;
  int spilled_bytes;  // that a thread stores because it has too few registers
};

Binary run_nvrtc(const std::string& source, std::vector<const char*> options, int resident_groups) {
  const std::string bound = "-DRESIDENT_GROUPS=" + std::to_string(resident_groups);
  options.insert(options.end(), {bound.c_str(), "--ptxas-options=-v"});
  void* program = nullptr;
  check(api().create_program(&program, source.c_str(), "strided.cu", 0, nullptr, nullptr),
        "nvrtcCreateProgram");
  const bool compiled =
      api().compile_program(program, static_cast<int>(options.size()), options.data()) == 0;
  const auto read = [&](auto size_of, auto copy) {
    size_t size = 0;
    size_of(program, &size);
    std::string bytes(size, '\0');
    copy(program, bytes.data());
    return bytes;
  };
  const std::string log = read(api().log_size, api().log);
  Binary binary{compiled ? read(api().cubin_size, api().cubin) : "", 0};
  api().destroy_program(&program);
  if (!compiled) throw std::runtime_error(log);
  static const auto* spills = new std::regex(R"((\d+) bytes spill stores)");
  for (std::sregex_iterator each(log.begin(), log.end(), *spills), end; each != end; ++each)
    binary.spilled_bytes += std::stoi((*each)[1]);
  return binary;
}

std::string compile(const std::string& source, const mx::Stream& stream) {
  const std::string architecture = "--gpu-architecture=sm_" +
                                   std::to_string(attribute(kMajor, stream)) +
                                   std::to_string(attribute(kMinor, stream));
  const std::vector options{architecture.c_str(), "--std=c++17", "-default-device", "--fmad=false",
                            "--minimal"};
  int major = 0;
  int minor = 0;
  check(api().version(&major, &minor), "nvrtcVersion");
  std::string key = "NVRTC " + std::to_string(major) + "." + std::to_string(minor);
  for (const char* option : options) (key += " ") += option;
  (key += "\n") += source;
  if (std::optional<std::string> cubin = disk_cache().read(key)) return std::move(*cubin);

  Binary binary = run_nvrtc(source, options, kResidentGroups);
  if (binary.spilled_bytes > kMaxSpilledBytes)
    binary = run_nvrtc(source, options, kResidentGroups / 2);
  disk_cache().write(key, binary.cubin);
  return std::move(binary.cubin);
}

// Each holds its binary, or its error.
std::vector<std::future<std::string>> compile_side_by_side(std::span<const Source> sources,
                                                           const mx::Stream& stream) {
  std::vector<std::packaged_task<std::string()>> tasks;
  std::vector<std::future<std::string>> cubins;
  for (const Source& source : sources)
    cubins.push_back(tasks.emplace_back([&] { return compile(source.text, stream); }).get_future());
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t i = next++; i < tasks.size(); i = next++) tasks[i]();
  };
  std::vector<std::future<void>> helpers;
  while (helpers.size() + 1 < std::min<size_t>(tasks.size(), cpu::thread_count()))
    helpers.push_back(std::async(std::launch::async | std::launch::deferred, work));
  work();
  helpers.clear();  // waits for them
  return cubins;
}

// What the last call of compile_ahead made, by device and text. A wrong guess stays until the next.
auto& compiled_ahead() {
  static auto* cubins = new std::map<std::pair<int, std::string>, std::future<std::string>>;
  return *cubins;
}

void compile_ahead_on(const mx::Stream& stream, std::span<const Source> sources) {
  compiled_ahead().clear();
  const Source* source = sources.data();
  for (std::future<std::string>& cubin : compile_side_by_side(sources, stream))
    compiled_ahead()[{stream.device.index, source++->text}] = std::move(cubin);
}

constinit std::atomic<int64_t> freed = 0;

struct Unload {
  void operator()(void* module) const { freed += api().unload_module(module) == 0 ? 1 : 0; }
};
using Module = std::unique_ptr<void, Unload>;

// Handles that were let go on threads that may not call CUDA, by device.
class Discarded {
 public:
  void add(int device, void* handle) {
    const std::lock_guard lock(mutex_);
    handles_[device].push_back(handle);
  }

  std::vector<void*> take(int device) {
    const std::lock_guard lock(mutex_);
    return std::exchange(handles_[device], {});
  }

 private:
  std::mutex mutex_;
  std::map<int, std::vector<void*>> handles_;
};

Discarded& discarded_markers = *new Discarded;
Discarded& discarded_modules = *new Discarded;

// MLX caches executable graphs, which name their functions long after they have run, and tells no
// one when it updates or drops them. So the module goes to a CUDA user object in an empty graph,
// the marker, which each dispatch adds to MLX's graph. CUDA destroys the object once no graph,
// executable or launch has it.
std::shared_ptr<void> marker_that_owns(Module module, int device) {
  constexpr unsigned kNoDestructorSync = 1;
  struct Owned {
    Module module;
    int device;
  };
  const auto discard = [](void* pointer) {
    const std::unique_ptr<Owned> owned(static_cast<Owned*>(pointer));
    discarded_modules.add(owned->device, owned->module.release());
  };
  const MarkerApi& cuda = marker_api();
  void* graph = nullptr;
  check(cuda.create_graph(&graph, 0), "cuGraphCreate");
  std::shared_ptr<void> marker(graph,
                               [device](void* unused) { discarded_markers.add(device, unused); });
  auto owned = std::make_unique<Owned>(Owned{std::move(module), device});
  void* object = nullptr;
  check(cuda.create_object(&object, owned.get(), discard, 1, kNoDestructorSync),
        "cuUserObjectCreate");
  std::ignore = owned.release();
  const int status = cuda.retain_object(graph, object, 1, 0);
  cuda.release_object(object, 1);
  check(status, "cuGraphRetainUserObject");
  return marker;
}

void free_discarded(int device) {
  for (void* marker : discarded_markers.take(device)) marker_api().destroy_graph(marker);
  for (void* module : discarded_modules.take(device)) Unload()(module);
}

// Only this thread has the context that loads them. None is loaded unless all have compiled.
std::vector<Pipeline> build(std::span<const Source> sources, bool permanent,
                            const mx::Stream& stream) {
  if (sources.empty()) return {};
  free_discarded(stream.device.index);
  std::vector<Source> rest;
  for (const Source& source : sources) {
    if (!compiled_ahead().contains({stream.device.index, source.text})) rest.push_back(source);
  }
  auto fresh = compile_side_by_side(rest, stream);
  auto next_fresh = fresh.begin();
  std::vector<std::string> cubins;
  for (const Source& source : sources) {
    auto ready = compiled_ahead().extract({stream.device.index, source.text});
    cubins.push_back((ready ? ready.mapped() : *next_fresh++).get());
  }
  std::vector<Module> modules;
  std::vector<Pipeline> pipelines;
  for (const std::string& cubin : cubins) {
    void* module = nullptr;
    check(api().load_module(&module, cubin.data()), "cuModuleLoadData");
    modules.emplace_back(module);
    void* function = nullptr;
    check(api().module_function(&function, module, sources[pipelines.size()].name.c_str()),
          "cuModuleGetFunction");
    pipelines.push_back({function, DeviceLimits{}.max_threads});  // its launch bounds promise that
  }
  for (size_t i = 0; i < modules.size(); ++i) {
    if (permanent) {
      std::ignore = modules[i].release();
    } else {
      pipelines[i].owner = marker_that_owns(std::move(modules[i]), stream.device.index);
    }
  }
  return pipelines;
}

}  // namespace

Device device_of(const mx::Stream& stream) {
  const int64_t busy_groups =
      int64_t{attribute(kMultiprocessors, stream)} * kGroupsForEachMultiprocessor;
  const bool copies_asynchronously = attribute(kMajor, stream) >= 8;
  const DeviceLimits limits{.threadgroup_bytes = kStaticSharedBytes,
                            .held_bytes = copies_asynchronously ? 0 : DeviceLimits{}.held_bytes,
                            .reads_ahead = true,
                            .adds_chunks = attribute(kMajor, stream) >= 9,
                            .max_buffers = std::tuple_size_v<decltype(BufferTable::buffers)>,
                            .busy_groups = busy_groups,
                            .command_buffer_work = std::numeric_limits<int64_t>::max()};
  return {stream.device.index, kCuda, limits,
          [stream](std::span<const Source> sources, bool permanent) {
            return build(sources, permanent, stream);
          },
          [stream](std::span<const Source> sources) { compile_ahead_on(stream, sources); }};
}

int64_t pipelines_freed() { return freed; }

// MLX exports no allocator for device memory. Its unary ops, though, allocate their output first
// and launch nothing if their input is empty.
void allocate(mx::array& array, const mx::Stream& stream) {
  struct Allocator {
    std::shared_ptr<mx::Primitive> op;
    std::vector<mx::array> inputs;
  };
  thread_local std::unordered_map<int, Allocator> allocators;
  Allocator& allocator = allocators[stream.index];
  if (!allocator.op) {
    mx::array empty({0}, mx::float32, nullptr, {});
    empty.set_data(mx::allocator::malloc(0), 0, {1}, {false, false, false});
    allocator = {mx::negative(empty, stream).primitive_ptr(), {empty}};
  }
  // The op takes its stream from the output's primitive, which scratch memory lacks.
  if (!array.has_primitive()) array.primitive_ptr() = allocator.op;
  static_cast<mx::UnaryPrimitive&>(*allocator.op).eval_gpu(allocator.inputs, array);
}

// MLX copies the memory of other libraries into buffers of its own.
int64_t skew_of(const mx::array&) { return 0; }

void keep_alive(const mx::array& array, const mx::Stream& stream) {
  api().when_done(api().encoder(stream), [data = array.data_shared_ptr()] {});
}

void encode(const Dispatch& dispatch, const mx::Stream& stream) {
  const Api& cuda = api();
  void* const encoder = cuda.encoder(stream);
  BufferTable table;  // CUDA copies the parameters
  size_t count = 0;
  for (const auto& [array, offset_bytes, written] : dispatch.bindings) {
    (written ? cuda.set_output : cuda.set_input)(encoder, *array);
    table.buffers[count++] = static_cast<CudaBuffer*>(array->buffer().ptr())->data + offset_bytes;
  }
  std::array<void*, 32> parameters{};
  size_t slot = 0;
  if (dispatch.batch == nullptr) {
    for (; slot < count; ++slot) parameters[slot] = &table.buffers[slot];
  } else {
    table.set_places(*dispatch.batch);
    parameters[slot++] = &table;
  }
  parameters[slot] = const_cast<std::byte*>(dispatch.arguments.data());
  const GridPart& part = dispatch.part;
  cuda.add_kernel(encoder, dispatch.pipeline.handle, {part.groups[0], part.groups[1], part.members},
                  {part.threads[0], part.threads[1], 1}, {1, 1, 1}, 0, parameters.data());
  if (const std::shared_ptr<void>& marker = dispatch.pipeline.owner) {
    marker_api().add_graph(encoder, marker.get());
    cuda.when_done(encoder, [marker] {});  // with MLX_USE_CUDA_GRAPHS=0, no graph has the kernel
  }
}

// As MLX's own commits do, it counts towards the work that the host may be ahead by.
void submit(const mx::Stream& stream) {
  void* const encoder = api().encoder(stream);
  api().when_done(encoder, [task = std::make_shared<ActiveTask>(stream)] { task->done(); });
  api().commit(encoder);
}

}  // namespace strided::gpu
