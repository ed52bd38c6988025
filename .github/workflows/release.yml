name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read
  packages: write

defaults:
  run:
    shell: bash

env:
  GH_TOKEN: ${{ github.token }}

jobs:
  # Each architecture is built on its own kind of machine, as Rust is slow under emulation.
  image:
    strategy:
      matrix:
        include:
          - {architecture: amd64, runner: ubuntu-24.04}
          - {architecture: arm64, runner: ubuntu-24.04-arm}
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - name: Build, check the version, and push
        run: |
          version=${GITHUB_REF_NAME#v}
          image=ghcr.io/${GITHUB_REPOSITORY,,}:$version-${{ matrix.architecture }}
          docker build --tag "$image" --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" .
          diff <(docker run --rm "$image" --version) <(echo "nebula-mesh $version")
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker push "$image"

  chart:
    needs: image
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    steps:
      - uses: actions/checkout@v4
      - uses: azure/setup-helm@v4
        with:
          version: v4.2.0
      - name: Join the images under one tag, and push a chart that names it
        run: |
          version=${GITHUB_REF_NAME#v}
          repository=ghcr.io/${GITHUB_REPOSITORY,,}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          docker buildx imagetools create --tag "$repository:$version" "$repository:$version"-{amd64,arm64}
          sed -i "s|^  repository: nebula-mesh$|  repository: $repository|" charts/nebula-mesh/values.yaml
          helm package charts/nebula-mesh --version "$version" --app-version "$version"
          helm template "nebula-mesh-$version.tgz" | grep "image: $repository:$version"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm push "nebula-mesh-$version.tgz" "oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
