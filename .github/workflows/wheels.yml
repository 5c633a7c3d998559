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
        os: [macos-15, ubuntu-24.04, ubuntu-24.04-arm]
        mlx: ["0.32.4", "0.32.5", "0.33.0"]
    runs-on: ${{ matrix.os }}
    env:
      MLX_STRIDED_MLX: ${{ matrix.mlx }}
      # The build tag is all that tells the wheels of two releases apart by name.
      SKBUILD_WHEEL_BUILD_TAG: ${{ matrix.mlx }}
      CIBW_SKIP: ${{ matrix.mlx == '0.33.0' && 'cp310-*' || '' }}
    steps:
      - uses: actions/checkout@v5
      - run: pipx run cibuildwheel==4.4.0 --config-file .github/cibuildwheel.toml
      - uses: actions/upload-artifact@v4
        with:
          name: wheels-${{ runner.os }}-${{ runner.arch }}-mlx-${{ matrix.mlx }}
          path: wheelhouse/*.whl

  test:
    needs: build
    # One release's failed build must not hide the others' tests.
    if: ${{ !cancelled() }}
    strategy:
      fail-fast: false
      matrix:
        # The macOS version sets the Metal language version: 3.2 on macOS 15, and 4.0 on macOS 26.
        os: [macos-15, macos-26, ubuntu-24.04, ubuntu-24.04-arm]
        mlx: ["0.32.4", "0.32.5", "0.33.0"]
        include:
          - { mlx: "0.32.4", python: "3.10" }
          - { mlx: "0.32.5", python: "3.12" }
          - { mlx: "0.33.0", python: "3.14" }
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
          name: wheels-${{ runner.os }}-${{ runner.arch }}-mlx-${{ matrix.mlx }}
          path: wheelhouse
      - name: Install the wheel
        env:
          VERSION: ${{ matrix.python }}
        run: pip install "$(echo wheelhouse/*-cp"${VERSION/./}"-*.whl)[cpu,test]"
      - run: python -m mlx_strided check
      - run: python -m pytest -n auto
        if: ${{ !cancelled() }}
