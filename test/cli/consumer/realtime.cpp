// Counts what an audio callback may not do. Link it with --wrap for each function that has
// `__real_`.
#include <cstddef>
#include <cstdint>

extern thread_local int hindrances;

// NOLINTBEGIN(*-reserved-identifier, *-identifier-naming)
#define COUNTED(result, name, real, parameters, ...)                                               \
  extern "C" result real parameters;                                                               \
  extern "C" result name parameters {                                                              \
    ++hindrances;                                                                                  \
    return real(__VA_ARGS__);                                                                      \
  }
#define WRAPPED(result, name, ...) COUNTED(result, __wrap_##name, __real_##name, __VA_ARGS__)

COUNTED(void *, malloc, __libc_malloc, (size_t bytes), bytes)
COUNTED(void *, calloc, __libc_calloc, (size_t count, size_t bytes), count, bytes)
COUNTED(void *, aligned_alloc, __libc_memalign, (size_t to, size_t bytes), to, bytes)
WRAPPED(int, posix_memalign, (void **out, size_t to, size_t bytes), out, to, bytes)
WRAPPED(int, pthread_mutex_lock, (void *mutex), mutex)
WRAPPED(int, __cxa_guard_acquire, (int64_t *guard), guard)
WRAPPED(void, GOMP_parallel, (void *work, void *data, unsigned count, unsigned flags), work, data,
        count, flags)
// NOLINTEND(*-reserved-identifier, *-identifier-naming)
