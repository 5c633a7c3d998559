name: Wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

jobs:
  build:
    strategy:
      fail-fast: false
      matrix:
        os: [macos-15, ubuntu-24.04]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v5
      - run: pipx run cibuildwheel==4.4.0 --config-file .github/cibuildwheel.toml
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ runner.os }}
          path: wheelhouse/*.whl

  test:
    needs: build
    strategy:
      fail-fast: false
      matrix:
        # The macOS version sets the Metal language version: 3.2 on macOS 15, and 4.0 on macOS 26.
        include:
          - { os: macos-15, python: "3.10" }
          - { os: macos-26, python: "3.13" }
          - { os: ubuntu-24.04, python: "3.12" }
    runs-on: ${{ matrix.os }}
    timeout-minutes: 90
    steps:
      # Without the package's folder, only the wheel can be imported.
      - uses: actions/checkout@v5
      - run: rm -r mlx_strided
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - uses: actions/download-artifact@v5
        with:
          name: wheels-${{ runner.os }}
          path: wheelhouse
      - name: Install the wheel
        env:
          VERSION: ${{ matrix.python }}
        run: pip install "$(echo wheelhouse/*-cp"${VERSION/./}"-*.whl)[cpu,test]"
      - run: python -m mlx_strided check
      - run: python -m pytest -n auto
        if: ${{ !cancelled() }}
