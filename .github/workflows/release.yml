name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml
    with:
      tests: test-full

  dist:
    strategy:
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 15
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95.0 --profile minimal && rustup default 1.95.0
      - run: make dist
      - name: The source of the glibc that is linked in, as its licence asks
        run: |
          sudo sed -i 's/^Types: deb$/Types: deb deb-src/' /etc/apt/sources.list.d/ubuntu.sources
          sudo apt-get update
          mkdir glibc && cd glibc
          apt-get source --download-only "glibc=$(dpkg-query --show --showformat '${source:Version}' libc6-dev)"
          tar --create --file "../dist/glibc-source-$(uname -m).tar" .
      - name: The tag names the version that was built
        run: test "$(target/static/tfleash self --version)" = "tfleash ${GITHUB_REF_NAME#v}"
      - uses: actions/upload-artifact@v4
        with:
          name: dist-${{ matrix.os }}
          path: dist/
          if-no-files-found: error

  # In a job of its own, so that this action has no right to sign or publish.
  sbom:
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: anchore/sbom-action@v0
        with:
          file: Cargo.lock
          format: spdx-json
          output-file: tfleash.spdx.json
          upload-artifact: false
          upload-release-assets: false
      - uses: actions/upload-artifact@v4
        with:
          name: sbom
          path: tfleash.spdx.json
          if-no-files-found: error

  # Nothing is attested unless the tests have passed.
  publish:
    needs: [ci, dist, sbom]
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    permissions:
      contents: write
      id-token: write
      attestations: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: dist-*
          merge-multiple: true
          path: dist
      - uses: actions/download-artifact@v4
        with:
          name: sbom
          path: sbom
      - uses: actions/attest@v4
        with:
          subject-path: dist/tfleash-*.tar.gz
      - uses: actions/attest@v4
        with:
          subject-path: dist/tfleash-*.tar.gz
          sbom-path: sbom/tfleash.spdx.json
      - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes dist/* sbom/tfleash.spdx.json
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
