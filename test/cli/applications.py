"""Ways to build a program on a generated library that show what the library must not do."""

from cli.command import CONSUMER, ROOT, tool

_WRAPPED = ["posix_memalign", "pthread_mutex_lock", "__cxa_guard_acquire", "GOMP_parallel"]
#: Options that make a program count allocations and locks.
REALTIME = [CONSUMER / "realtime.cpp", *(f"-Wl,--wrap={name}" for name in _WRAPPED)]


def build_with_sanitizers(cli, name, program, sanitizers, *options):
    """Builds `app` from the source of `program`, of the library of NAME.json and of the runtime."""
    folder = cli.folder
    cli("compile", f"{name}.json", "-o", "out", "--source-only", *options)
    runtime = (path for path in (ROOT / "runtime").rglob("*.cpp") if not path.match("Plan*"))
    # As one file, the headers are read once.
    (folder / "all.cpp").write_text(
        "".join(
            f'#include "{path}"\n#undef SSMC_KERNEL\n#undef SSMC_NAMESPACE\n'
            for path in (folder / "out/src/kernels").iterdir()
        )
    )
    (folder / "runtime.cpp").write_text("".join(f'#include "{path}"\n' for path in runtime))
    flags = [f"-fsanitize={sanitizers}", "-fno-sanitize-recover=all", "-fopenmp-simd", "-w"]
    includes = [f"-I{ROOT / path}" for path in (".", "kernels", "runtime/include")]
    sources = ["all.cpp", "runtime.cpp", f"out/src/{name}.cpp", program]
    common = ["-std=c++20", "-Iout/include", "-o", "app"]
    tool("clang++-22", *common, *flags, *includes, *sources, folder=folder)
