name: release
on:
  push: {tags: ["v*"]}
permissions: {contents: read, packages: write}
jobs:
  publish:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: azure/setup-helm@v4
      - name: Check that the tag is the version, and test it
        run: |
          grep -qx "appVersion: ${GITHUB_REF_NAME#v}" charts/redrive/Chart.yaml
          make e2e
      - name: Publish the image that was tested, and a chart that names it
        env:
          TOKEN: ${{ github.token }}
        run: |
          registry=ghcr.io/${GITHUB_REPOSITORY_OWNER,,}
          version=${GITHUB_REF_NAME#v}
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker tag redrive:e2e "$registry/redrive:$version"
          docker push "$registry/redrive:$version"
          sed -i "s|repository: redrive$|repository: $registry/redrive|" charts/redrive/values.yaml
          helm package charts/redrive --version "$version"
          helm push "redrive-$version.tgz" "oci://$registry/charts"
