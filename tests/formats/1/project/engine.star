pinned_tools("tools", conda = ["zlib"])

default = fetch(
    name = "data",
    url = "file:///srv/engine-fixture/data.txt",
    sha256 = "bc75b0466a102ec43c86fad37ef94bc0d936f1a7f51579e8b277b37365e2cf64",
)
