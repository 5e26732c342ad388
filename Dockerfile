ARG BUILD_IMAGE=rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
# `dev` builds a slower program, in a third of the time.
ARG PROFILE=release
# Packed relocations keep 3 MiB out of memory. They need glibc 2.36 or later.
ARG RUSTFLAGS="-C link-arg=-Wl,-z,pack-relative-relocs -C strip=symbols"
ENV CARGO_INCREMENTAL=0
WORKDIR /src
# The dependencies are a layer of their own, which only a change of these two files rebuilds.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && echo 'fn main() {}' >src/main.rs && cargo build --locked --profile "$PROFILE" --bin redrive --target-dir /target
COPY src src
RUN touch src/main.rs && cargo build --locked --profile "$PROFILE" --bin redrive --target-dir /target && cp /target/*/redrive /redrive

FROM ${RUNTIME_IMAGE}
COPY --from=build /redrive /usr/local/bin/redrive
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/redrive"]
CMD ["operator"]
