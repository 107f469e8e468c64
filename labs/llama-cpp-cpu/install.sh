#!/bin/sh
# Lays a build out like the conda package. `cmake --install` would need every tool to be built.
set -eu
source=$1 build=$2 prefix=$3
mkdir -p "$prefix/bin" "$prefix/lib" "$prefix/include"
cp "$build/bin/llama-server" "$prefix/bin/"
# The build folder is shared, so take only the libraries that this source still makes.
# Sources of 2024 leave them beside their code, and later ones in bin/.
ninja -C "$build" -t targets all | sed -n 's|^\([^:]*/lib[^:/]*\.so[^:/]*\):.*|\1|p' | while read -r library; do
    if [ -e "$build/$library" ]; then cp -P "$build/$library" "$prefix/lib/"; fi
done
cp "$source"/include/*.h "$source"/ggml/include/*.h "$prefix/include/"
