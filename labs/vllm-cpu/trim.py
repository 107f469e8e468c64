"""Write the generated inputs of the trimmed kernel build here, and print its objects' names."""

import argparse
import re
import runpy
from pathlib import Path

# The Makefile leaves out the kernels of oneDNN, quantised experts, MLA and state-space models.
OMITTED = re.compile(
    "dnn|int8_quant|int_moe|moe.*int8|mla|gated_delta|gating|mamba|conv1d|selective_state"
)
OMITTED_FILES = re.compile("dnn|mla|mamba|sgl-kernels|torch_bindings")
REGISTRATION = re.compile(r'ops\.(?:def|impl)\(\s*"(?P<name>\w+).*?\);\n', re.DOTALL)


def bindings(cpu: Path, has_experts: bool) -> str:
    """Return torch_bindings.cpp without the omitted operators."""

    def keep_if_built(registration: re.Match[str]) -> str:
        name = registration["name"]
        return (
            "" if OMITTED.search(name) or ("moe" in name and not has_experts) else registration[0]
        )

    return REGISTRATION.sub(keep_if_built, (cpu / "torch_bindings.cpp").read_text())


def attention_dispatch(cpu: Path, head_sizes: list[int]) -> str:
    """Return vLLM's dispatch header for these head sizes; each one costs compile time."""
    generator = runpy.run_path(str(cpu / "generate_cpu_attn_dispatch.py"))
    generator["HEAD_DIMS_32"][:] = [size for size in head_sizes if size % 32 == 0]
    generator["HEAD_DIMS_16"][:] = [size for size in head_sizes if size % 32 != 0]
    return str(generator["generate_header_file"]())


def objects(source: Path) -> list[str]:
    """Return those of vLLM's own list for AVX2 that are not omitted."""
    recipe = (source / "cmake/cpu_extension.cmake").read_text()
    listed = re.findall(r"set\(VLLM_EXT_SRC_AVX2\s(.*?)\)", recipe, re.DOTALL)[0]
    names = re.findall(r'"csrc/cpu/(\S+)\.cpp"', listed)
    # Attention takes the longest, so it starts first.
    names.sort(key=lambda name: name != "cpu_attn")
    return [f"{name}.o" for name in names if not OMITTED_FILES.search(name)] + ["bindings.o"]


def write_if_changed(path: Path, text: str) -> None:
    """An unchanged file keeps its time, so that make rebuilds nothing."""
    if not path.exists() or path.read_text() != text:
        path.write_text(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("head_sizes", type=int, nargs="+")
    args = parser.parse_args()
    cpu = args.source / "csrc/cpu"
    built = objects(args.source)
    write_if_changed(Path("bindings.cpp"), bindings(cpu, "cpu_fused_moe.o" in built))
    dispatch = attention_dispatch(cpu, args.head_sizes)
    write_if_changed(Path("cpu_attn_dispatch_generated.h"), dispatch)
    print(*built)


if __name__ == "__main__":
    main()
