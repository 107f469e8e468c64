name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read}
jobs:
  wheel:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
        with: {persist-credentials: false}
      - name: Check that the tag is the crate's version
        run: grep -Fx "version = \"${GITHUB_REF_NAME#v}\"" Cargo.toml
      # It builds against an old C library, so that the binary also runs on hosts and in pods.
      - uses: PyO3/maturin-action@v1
        with: {manylinux: 2_28, args: --release --out dist}
      - name: Try the wheel
        run: |
          python3 -m venv "$RUNNER_TEMP/venv"
          "$RUNNER_TEMP/venv/bin/pip" install --no-index dist/*.whl
          cd "$RUNNER_TEMP"
          venv/bin/reprolab check patched-mixed-load
      - uses: actions/upload-artifact@v4
        with: {name: "wheel-${{ matrix.runner }}", path: dist}
  release:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions: {contents: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - env: {GH_TOKEN: "${{ github.token }}"}
        run: gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" --generate-notes
  pypi:
    # Set this variable once the name is registered, with this workflow as its trusted publisher.
    if: vars.PUBLISH_TO_PYPI == 'true'
    needs: wheel
    runs-on: ubuntu-24.04
    environment: pypi
    permissions: {id-token: write}
    steps:
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - uses: pypa/gh-action-pypi-publish@release/v1
