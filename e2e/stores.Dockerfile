# MinIO, PostgreSQL and curl for the tests, from conda-forge.
FROM mambaorg/micromamba:2
RUN micromamba install --yes --name base --channel conda-forge minio-server=2025.01.20.14.49.07 'postgresql=18.*' 'curl=8.*'
ENV PATH=/opt/conda/bin:/usr/bin:/bin
