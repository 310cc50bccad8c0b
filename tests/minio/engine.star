# MinIO, the S3 server of the tests.

default = derivation(
    name = "minio",
    tools = pinned_tools("minio-server", conda = ["minio-server"]),
    script = 'cp "$(command -v minio)" $out',
)
