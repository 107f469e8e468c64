# Builds vLLM's own CPU kernels for AVX2, and installs them with the Python package in PREFIX.
# vLLM's CMake build is not used, because it clones oneDNN and compiles every kernel three times.
# Run it in the build folder with SCRIPTS (this folder), SOURCE, TOOLS, PREFIX and HEAD_SIZES set.

PYTHON := $(TOOLS)/bin/python
CXX := $(TOOLS)/bin/x86_64-conda-linux-gnu-g++
CPU := $(SOURCE)/csrc/cpu

CXXFLAGS := -std=c++20 -O2 -fPIC -fopenmp -mavx2 -mf16c -w -MMD -MP
CPPFLAGS := -DVLLM_CPU_EXTENSION -DVLLM_NUMA_DISABLED -DPy_LIMITED_API=3 \
	-I. -I$(CPU) -I$(SOURCE)/csrc -isystem $(TOOLS)/include \
	-isystem $(TOOLS)/include/torch/csrc/api/include -isystem $(wildcard $(TOOLS)/include/python3.*)
LDLIBS := -L$(TOOLS)/lib -Wl,-rpath,$(TOOLS)/lib -ltorch -ltorch_cpu -lc10

OBJECTS := cpu_attn.o bindings.o activation.o layernorm.o pos_encoding.o spec_decode_utils.o utils.o

.DELETE_ON_ERROR:
.PHONY: install always

install: _C.abi3.so
	$(PYTHON) $(SCRIPTS)/install.py $(SOURCE) $< $(PREFIX)

_C.abi3.so: $(OBJECTS)
	$(CXX) -shared -fopenmp $^ $(LDLIBS) -o $@

%.o: $(CPU)/%.cpp
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

bindings.o: bindings.cpp
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

cpu_attn.o: cpu_attn_dispatch_generated.h

# trim.py leaves an unchanged file alone, so running it every time rebuilds nothing.
bindings.cpp cpu_attn_dispatch_generated.h &: always
	$(PYTHON) $(SCRIPTS)/trim.py $(CPU) $(HEAD_SIZES)

-include $(OBJECTS:.o=.d)
