name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yaml

  publish:
    needs: ci
    runs-on: ubuntu-24.04
    permissions:
      contents: write
      packages: write
    env:
      GH_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 24
      - uses: azure/setup-helm@v4
      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - name: Check the tag, and log in
        run: |
          version=$(node -p 'require("./package.json").version')
          if [ "$GITHUB_REF_NAME" != "v$version" ]; then
            echo "The tag is $GITHUB_REF_NAME, but package.json says $version." >&2
            exit 1
          fi
          echo "VERSION=$version" >>"$GITHUB_ENV"
          echo "HOME_REPOSITORY=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}" >>"$GITHUB_ENV"
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$GH_TOKEN"
      - name: Images
        run: |
          for target in cladding cladding-python {node,python,binary}-{env,builder}; do
            docker buildx build --platform linux/amd64,linux/arm64 --target "$target" --push \
              --tag "$HOME_REPOSITORY/$target:$VERSION" .
          done
      - name: Charts
        run: |
          for chart in cladding cladding-propagation; do
            sed -i "s|^repository: .*|repository: $HOME_REPOSITORY|" "charts/$chart/values.yaml"
            helm package "charts/$chart" --destination "$RUNNER_TEMP"
            helm push "$RUNNER_TEMP/$chart-$VERSION.tgz" "oci://$HOME_REPOSITORY/charts"
          done
      - name: The command line
        run: |
          gh release create "$GITHUB_REF_NAME" --generate-notes "$(npm pack --silent)"
