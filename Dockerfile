ARG BUILD_IMAGE=rust:1.95-trixie
ARG RUNTIME_IMAGE=gcr.io/distroless/cc-debian13:nonroot

FROM ${BUILD_IMAGE} AS build
WORKDIR /src
# The dependencies are a layer of their own, which only a change of these two files rebuilds.
COPY Cargo.toml Cargo.lock ./
RUN mkdir src && echo 'fn main() {}' >src/main.rs && cargo build --locked --release --bin redrive --target-dir /target
COPY src src
RUN touch src/main.rs && cargo build --locked --release --bin redrive --target-dir /target

FROM ${RUNTIME_IMAGE}
COPY --from=build /target/release/redrive /usr/local/bin/redrive
USER 65532:65532
EXPOSE 8080 9090
ENTRYPOINT ["/usr/local/bin/redrive"]
CMD ["operator"]
