// The CUDA runtime and driver of a mock GPU, as far as PyTorch and ssmc's command call them.
//
// Device memory is host memory, and work is done when it is issued. But the device admits that as
// late as a real one may: an event is not ready, and a copy to pinned memory does not arrive, until
// the host has waited for it. Waits are counted, and are errors while a graph is being captured.
//
// Handles are pointers and enumerations are ints, so this needs none of NVIDIA's headers.
#define _POSIX_C_SOURCE 200809L // NOLINT(*-reserved-*)
#include <pthread.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

// NOLINTBEGIN(clang-analyzer-security.insecureAPI.*): sizes are the caller's, as in the real calls

enum { Success = 0, OutOfMemory = 2, NotInitialised = 3, NotReady = 600, CaptureForbids = 900 };
enum Space { Pageable, Pinned, Device }; // As cudaMemoryType numbers them.

typedef struct Block {
  char *start;
  size_t bytes;
  enum Space space;
  struct Block *next;
} Block;

typedef struct Delivery {
  void *to;
  size_t bytes;
  long tick;
  struct Delivery *next;
  char content[];
} Delivery;

typedef struct {
  long tick;
  struct timespec time;
} Event;

static const size_t memory_bytes = (size_t)16 << 30;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static Block *blocks;
static Delivery *deliveries, **last_delivery = &deliveries;
static long issued, finished;
static void *capturing;
static unsigned long long captures;

/// For tests: how often the host has waited for all of a stream's work, and for an event.
long mock_stream_waits, mock_event_waits;

static int capability(void) {
  const char *chosen = getenv("SSMC_EMULATOR_ARCH");
  return chosen ? (int)strtol(chosen, NULL, 10) : 90;
}

// Memory

int mock_space_of(const void *p) {
  enum Space space = Pageable;
  pthread_mutex_lock(&lock);
  for (const Block *block = blocks; block; block = block->next)
    if ((uintptr_t)p - (uintptr_t)block->start < block->bytes)
      space = block->space;
  pthread_mutex_unlock(&lock);
  return space;
}

static int allocate(void **out, size_t bytes, enum Space space) {
  if (bytes > memory_bytes || posix_memalign(out, 512, bytes))
    return OutOfMemory;
  memset(*out, 0xff, bytes); // A NaN in every floating-point type.
  Block *block = malloc(sizeof *block);
  pthread_mutex_lock(&lock);
  *block = (Block){*out, bytes, space, blocks};
  blocks = block;
  pthread_mutex_unlock(&lock);
  return Success;
}

static void finish_until(long tick) {
  pthread_mutex_lock(&lock);
  finished = tick > finished ? tick : finished;
  while (deliveries && deliveries->tick <= finished) {
    Delivery *first = deliveries;
    memcpy(first->to, first->content, first->bytes);
    deliveries = first->next;
    last_delivery = deliveries ? last_delivery : &deliveries;
    free(first);
  }
  pthread_mutex_unlock(&lock);
}

int cudaMalloc(void **out, size_t bytes) { return allocate(out, bytes, Device); }
int cudaHostAlloc(void **out, size_t bytes, unsigned flags) { return allocate(out, bytes, Pinned); }

int cudaFree(void *p) {
  finish_until(issued);
  pthread_mutex_lock(&lock);
  for (Block **link = &blocks; *link; link = &(*link)->next)
    if ((*link)->start == p) {
      Block *block = *link;
      *link = block->next;
      free(block);
      break;
    }
  pthread_mutex_unlock(&lock);
  free(p);
  return Success;
}
int cudaFreeHost(void *p) { return cudaFree(p); }

int cudaMemGetInfo(size_t *available, size_t *total) {
  *available = *total = memory_bytes;
  return Success;
}

int cudaPointerGetAttributes(void *attributes, const void *p) {
  const int type_and_device[] = {mock_space_of(p), 0};
  memcpy(attributes, type_and_device, sizeof type_and_device);
  return Success;
}

int cudaMemcpyAsync(void *to, const void *from, size_t bytes, int kind, void *stream) {
  if (capturing && (mock_space_of(to) == Pageable || mock_space_of(from) == Pageable))
    return CaptureForbids;
  if (mock_space_of(to) != Pinned) {
    memmove(to, from, bytes);
    return Success;
  }
  Delivery *delivery = malloc(sizeof *delivery + bytes);
  pthread_mutex_lock(&lock);
  *delivery = (Delivery){to, bytes, ++issued, NULL};
  memcpy(delivery->content, from, bytes);
  *last_delivery = delivery;
  last_delivery = &delivery->next;
  pthread_mutex_unlock(&lock);
  return Success;
}

int cudaMemsetAsync(void *to, int value, size_t bytes, void *stream) {
  memset(to, value, bytes);
  return Success;
}

// Streams and events

int cudaStreamSynchronize(void *stream) {
  if (capturing)
    return CaptureForbids;
  ++mock_stream_waits;
  finish_until(issued);
  return Success;
}
int cudaDeviceSynchronize(void) { return cudaStreamSynchronize(NULL); }
int cudaStreamQuery(void *stream) { return finished < issued ? NotReady : Success; }

int cudaStreamCreateWithPriority(void **stream, unsigned flags, int priority) {
  *stream = aligned_alloc(64, 64);
  return Success;
}

int cudaDeviceGetStreamPriorityRange(int *least, int *greatest) {
  *least = 0;
  *greatest = -3;
  return Success;
}

int cudaEventCreateWithFlags(Event **event, unsigned flags) {
  *event = calloc(1, sizeof **event);
  return Success;
}

int cudaEventDestroy(Event *event) {
  free(event);
  return Success;
}

int cudaEventRecord(Event *event, void *stream) {
  pthread_mutex_lock(&lock);
  event->tick = ++issued;
  pthread_mutex_unlock(&lock);
  clock_gettime(CLOCK_MONOTONIC, &event->time);
  return Success;
}
int cudaEventRecordWithFlags(Event *event, void *stream, unsigned flags) {
  return cudaEventRecord(event, stream);
}

int cudaEventQuery(const Event *event) {
  return capturing ? CaptureForbids : event->tick > finished ? NotReady : Success;
}

int cudaEventSynchronize(const Event *event) {
  if (capturing)
    return CaptureForbids;
  ++mock_event_waits;
  finish_until(event->tick);
  return Success;
}

int cudaEventElapsedTime(float *milliseconds, const Event *start, const Event *end) {
  *milliseconds = (float)(end->time.tv_sec - start->time.tv_sec) * 1e3F +
                  (float)(end->time.tv_nsec - start->time.tv_nsec) * 1e-6F;
  return cudaEventQuery(end);
}

// Graphs. These only mark a capture; mock_graphs.py records and replays its work.

int cudaStreamBeginCapture(void *stream, int mode) {
  capturing = stream;
  ++captures;
  return Success;
}

int cudaStreamEndCapture(void *stream, void **graph) {
  capturing = NULL;
  *graph = &captures;
  return Success;
}

int cudaStreamIsCapturing(void *stream, int *status) {
  *status = capturing && capturing == stream;
  return Success;
}

int cudaStreamGetCaptureInfo(void *stream, int *status, unsigned long long *id, void **graph) {
  if (id)
    *id = captures;
  if (graph)
    *graph = &captures;
  return cudaStreamIsCapturing(stream, status);
}

int cudaGraphGetNodes(void *graph, void **nodes, size_t *count) {
  *count = 1;
  return Success;
}

int cudaGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags) {
  *executable = graph;
  return Success;
}

// The driver's own graphs. A graph is the stream that it was captured on, and mock_graphs.py gives
// the functions that replay and forget one.

void (*mock_replay)(void *graph), (*mock_forget)(void *graph);

int cuStreamCreate(void **stream, unsigned flags) {
  return cudaStreamCreateWithPriority(stream, flags, 0);
}

int cuStreamBeginCapture_v2(void *stream, int mode) {
  return stream && !capturing ? cudaStreamBeginCapture(stream, mode) : CaptureForbids;
}

int cuStreamEndCapture(void *stream, void **graph) {
  capturing = NULL;
  *graph = stream;
  return Success;
}

int cuGraphGetNodes(void *graph, void **nodes, size_t *count) {
  return cudaGraphGetNodes(graph, nodes, count);
}

int cuGraphInstantiateWithFlags(void **executable, void *graph, unsigned long long flags) {
  return cudaGraphInstantiateWithFlags(executable, graph, flags);
}

int cuGraphLaunch(void *executable, void *stream) {
  mock_replay(executable);
  return Success;
}

int cuGraphExecDestroy(void *executable) {
  mock_forget(executable);
  return Success;
}

void *mock_capturing(void) { return capturing; }

// The device

/// As a real one, it is lost to a process that is forked after its first use.
int cuInit(void) {
  static pid_t owner;
  owner = owner ? owner : getpid();
  return owner == getpid() ? Success : NotInitialised;
}

int cudaGetDeviceCount(int *count) {
  *count = 1;
  return cuInit();
}

/// The start of CUDA 13's cudaDeviceProp.
typedef struct {
  char name[256], uuid[16], luid[8];
  unsigned luid_mask;
  size_t memory, shared_memory;
  int registers, warp_size;
  size_t pitch;
  int block_threads, block_limits[3], grid_limits[3];
  size_t constant_memory;
  int major, minor;
  size_t texture_alignment, texture_pitch_alignment;
  int multiprocessors;
} Properties;

int cudaGetDeviceProperties(Properties *out, int device) {
  *out = (Properties){.name = "mock GPU",
                      .memory = memory_bytes,
                      .warp_size = 32,
                      .block_threads = 1024,
                      .major = capability() / 10,
                      .minor = capability() % 10,
                      .multiprocessors = 4};
  return Success;
}

int cudaDeviceGetAttribute(int *value, int attribute, int device) {
  enum { Major = 75, Minor = 76 };
  *value = attribute == Major ? capability() / 10 : attribute == Minor ? capability() % 10 : 1;
  return Success;
}
int cuDeviceGetAttribute(int *value, int attribute, int device) {
  return cudaDeviceGetAttribute(value, attribute, device);
}

int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) {
  *flags = 0;
  *active = 1;
  return Success;
}

int cuCtxGetCurrent(void **context) {
  *context = &lock;
  return Success;
}

const char *cudaGetErrorString(int error) {
  return error == CaptureForbids ? "operation not permitted when stream is capturing"
         : error == OutOfMemory  ? "out of memory"
                                 : "the mock GPU lacks a call that PyTorch has made";
}

// NOLINTEND(clang-analyzer-security.insecureAPI.*)

#define GIVES(name, number)                                                                        \
  int name(int *out) {                                                                             \
    *out = number;                                                                                 \
    return Success;                                                                                \
  }
GIVES(cudaGetDevice, 0)
GIVES(cuDeviceGet, 0)
GIVES(cudaDriverGetVersion, 13000)
GIVES(cuDriverGetVersion, 13000)

#define SUCCEEDS(name)                                                                             \
  int name(void) { return Success; }
SUCCEEDS(cudaSetDevice)
SUCCEEDS(cudaGetLastError)
SUCCEEDS(cudaPeekAtLastError)
SUCCEEDS(cudaStreamWaitEvent)
SUCCEEDS(cudaThreadExchangeStreamCaptureMode)
SUCCEEDS(cudaGraphLaunch)
SUCCEEDS(cudaGraphDestroy)
SUCCEEDS(cudaGraphExecDestroy)
SUCCEEDS(cuGraphDestroy)
SUCCEEDS(cuStreamDestroy_v2)
