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

OBJECTS := $(shell $(PYTHON) $(SCRIPTS)/trim.py $(SOURCE) $(HEAD_SIZES))
ifneq ($(.SHELLSTATUS),0)
$(error this source's kernels are not laid out as trim.py expects)
endif

.DELETE_ON_ERROR:
.PHONY: install

install: _C.abi3.so
	$(PYTHON) $(SCRIPTS)/install.py $(SOURCE) $< $(PREFIX)

_C.abi3.so: $(OBJECTS)
	$(CXX) -shared -fopenmp $^ $(LDLIBS) -o $@

%.o: $(CPU)/%.cpp
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

bindings.o: bindings.cpp
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

-include $(OBJECTS:.o=.d)
